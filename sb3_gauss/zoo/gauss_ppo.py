"""``gauss_ppo`` and ``gauss_ppo_lstm``: stock algorithms on which every policy name means ours.

They add no state, so ``PPO.load`` and ``RecurrentPPO.load`` open their archives.
"""

from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss import GaussPolicy, RecurrentGaussPolicy


class GaussPPO(PPO):
    """PPO with ``GaussPolicy``."""

    policy_aliases = dict.fromkeys(PPO.policy_aliases, GaussPolicy)

    def _setup_model(self) -> None:
        _require(self, GaussPolicy, stock="ppo")
        super()._setup_model()


class RecurrentGaussPPO(RecurrentPPO):
    """RecurrentPPO with ``RecurrentGaussPolicy``."""

    policy_aliases = dict.fromkeys(RecurrentPPO.policy_aliases, RecurrentGaussPolicy)

    def _setup_model(self) -> None:
        _require(self, RecurrentGaussPolicy, stock="ppo_lstm")
        super()._setup_model()


def _require(model: BaseAlgorithm, policy: type, stock: str) -> None:
    if not issubclass(model.policy_class, policy):
        name = model.policy_class.__name__
        raise ValueError(f"gauss_{stock} always uses {policy.__name__}, not {name}. For that, use the algo {stock}.")
