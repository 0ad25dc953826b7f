"""Drive an unmodified RL Zoo. Importing this package imports the Zoo, which patches Gymnasium's ``TimeLimit``."""

from sb3_gauss.zoo.registry import register

__all__ = ["register"]
