"""Continuous-control policies and algorithms for Stable-Baselines3."""

from sb3_gauss.algorithms.base import OffPolicyActorCritic
from sb3_gauss.algorithms.d2td3 import D2TD3
from sb3_gauss.algorithms.diagnostics import DiagnosticsCallback
from sb3_gauss.algorithms.loading import load
from sb3_gauss.algorithms.mpo import MPO
from sb3_gauss.algorithms.nastd3 import NASTD3
from sb3_gauss.algorithms.ppo import PPO
from sb3_gauss.algorithms.sac import SAC
from sb3_gauss.algorithms.std3 import STD3
from sb3_gauss.algorithms.vector_env import VectorEnvAdapter
from sb3_gauss.algorithms.virel import VIREL
from sb3_gauss.convert.from_stock import from_stock
from sb3_gauss.export import export_policy
from sb3_gauss.finite import NonFiniteError
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.policies.recurrent import RecurrentGaussPolicy

__all__ = [
    "D2TD3",
    "MPO",
    "NASTD3",
    "PPO",
    "SAC",
    "STD3",
    "VIREL",
    "DiagnosticsCallback",
    "GaussPolicy",
    "NonFiniteError",
    "OffPolicyActorCritic",
    "RecurrentGaussPolicy",
    "VectorEnvAdapter",
    "export_policy",
    "from_stock",
    "load",
]
