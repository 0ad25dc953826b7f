"""PPO and the off-policy algorithms. The public ones are exported by ``sb3_gauss``."""
