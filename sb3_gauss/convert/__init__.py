"""Turn a stock SB3 model into one with a policy of ours."""
