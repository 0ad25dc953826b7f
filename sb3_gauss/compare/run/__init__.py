"""Do the runs of a study: ``plan`` -> ``preflight`` -> ``execute`` -> ``executors`` -> ``worker`` -> ``training``."""
