"""``train -optimize``: search spaces, the trials of an Optuna study, and the config of the best one."""
