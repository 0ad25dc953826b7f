"""Continuous-control policies and algorithms for Stable-Baselines3."""

from sb3_gauss.algorithms.diagnostics import DiagnosticsCallback
from sb3_gauss.algorithms.loading import load
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.algorithms.off_policy.d2td3 import D2TD3
from sb3_gauss.algorithms.off_policy.mpo import MPO
from sb3_gauss.algorithms.off_policy.nastd3 import NASTD3
from sb3_gauss.algorithms.off_policy.sac import SAC
from sb3_gauss.algorithms.off_policy.std3 import STD3
from sb3_gauss.algorithms.off_policy.td3 import TD3
from sb3_gauss.algorithms.off_policy.virel import VIREL
from sb3_gauss.algorithms.ppo.ppo import PPO
from sb3_gauss.convert.from_stock import from_stock
from sb3_gauss.envs.vector_env import VectorEnvAdapter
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
    "TD3",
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
