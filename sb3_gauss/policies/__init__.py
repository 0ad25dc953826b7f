"""SB3 policy classes and their options. The public ones are exported by ``sb3_gauss``."""
