"""TD3 (Fujimoto et al. 2018), as the base of the three algorithms that smooth it in other ways."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.checks import check_number


class TD3Family(OffPolicyActorCritic):
    """A deterministic actor that maximises the first of two critics. A subclass perturbs the actor in training.

    :param policy_delay: the number of critic updates for each update of the actor and the target networks
    :param target_policy_noise: the std of TD3's noise on the target action
    :param target_noise_clip: the limit of that noise
    :param exploration_std: the std of the noise on the normalised action, unless ``action_noise`` is given
    """

    name = "TD3"
    auto_tau = 0.02  # twice the usual rate, because the target networks are updated only together with the actor

    def __init__(
        self,
        *args: Any,
        policy_delay: int = 2,
        target_policy_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        exploration_std: float = 0.15,
        **kwargs: Any,
    ) -> None:
        self.policy_delay = policy_delay
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
        self.exploration_std = exploration_std
        super().__init__(*args, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        for name in ("target_policy_noise", "target_noise_clip", "exploration_std"):
            setattr(self, name, check_number(name, getattr(self, name), 0))

    @abstractmethod
    def training_actions(self, obs: PyTorchObs) -> th.Tensor:
        """Return the actions through which the actor learns."""

    def target_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        """Return the target actor's actions."""
        return self.actor_target(next_obs)

    def next_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        actions = self.target_actions(next_obs)
        if self.target_policy_noise == 0:
            return actions
        noise = self.target_policy_noise * th.randn_like(actions)
        return (actions + noise.clamp(-self.target_noise_clip, self.target_noise_clip)).clamp(-1, 1)

    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        return -self.critic.q1_forward(obs, self.training_actions(obs)).mean() / self.critic.scale, {}

    def exploration_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.normal(0, self.exploration_std, shape)
