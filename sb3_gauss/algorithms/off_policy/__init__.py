"""The base class of the off-policy algorithms, and then one file for each of them."""
