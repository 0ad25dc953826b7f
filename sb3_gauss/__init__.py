"""Continuous-control policies and algorithms for Stable-Baselines3."""

from sb3_gauss.checks import NonFiniteError
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.policies.recurrent import RecurrentGaussPolicy

__all__ = ["GaussPolicy", "NonFiniteError", "RecurrentGaussPolicy"]
