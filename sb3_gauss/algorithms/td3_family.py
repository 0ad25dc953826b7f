"""TD3 (Fujimoto et al. 2018), as the base of the three algorithms that smooth it in other ways."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_gauss.algorithms.loop import ActorCriticLoop, Stats
from sb3_gauss.checks import check_number


class TD3Family(ActorCriticLoop):
    """A deterministic actor that climbs Q_1, and twin critics. A subclass perturbs the actor in training.

    :param policy_delay: critic updates for each update of the actor and the targets
    :param target_policy_noise: the std of TD3's noise on the target action
    :param target_noise_clip: the limit of that noise
    :param exploration_std: the std of the noise on the normalised action, unless ``action_noise`` is given
    """

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        *args: Any,
        policy_delay: int = 2,
        target_policy_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        exploration_std: float = 0.1,
        **kwargs: Any,
    ) -> None:
        self.policy_delay = policy_delay
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
        self.exploration_std = exploration_std
        super().__init__(policy, env, *args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in ("target_policy_noise", "target_noise_clip", "exploration_std"):
            check_number(name, getattr(self, name), 0)

    @abstractmethod
    def _training_actions(self, obs: PyTorchObs) -> th.Tensor:
        """Return the actions through which the actor learns."""

    def _target_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        """Return the actions at which the target critics are read."""
        return self.actor_target(next_obs)

    def _next_value(self, next_obs: PyTorchObs) -> th.Tensor:
        # V' = min_i Q'_i(s, a')
        actions = self._target_actions(next_obs)
        if self.target_policy_noise > 0:
            noise = th.empty_like(actions).normal_(0, self.target_policy_noise)
            actions = (actions + noise.clamp_(-self.target_noise_clip, self.target_noise_clip)).clamp_(-1, 1)
        return self.critic_target.value(next_obs, actions)

    def _actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        return -self.critic.q1_forward(obs, self._training_actions(obs)).mean(), {}

    def _default_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.normal(0, self.exploration_std, shape)
