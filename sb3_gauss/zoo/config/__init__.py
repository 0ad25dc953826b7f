"""Find, read, check and compare configs. A generated ``best_trial.py`` imports ``load_entry`` from here."""

from sb3_gauss.zoo.config.entries import load_entry

__all__ = ["load_entry"]
