"""Compare arms over environments and seeds: ``study`` -> ``plan`` -> ``execute`` -> ``folder`` -> ``report``."""
