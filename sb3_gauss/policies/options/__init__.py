"""Parse and check the options in ``policy_kwargs``."""
