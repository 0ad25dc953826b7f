"""The report of a folder: ``results`` -> ``statistics`` -> ``tables`` and ``plots`` -> ``write``."""
