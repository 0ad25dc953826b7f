"""Twin delayed DDPG (Fujimoto et al. 2018; arXiv 1802.09477), which STD3, D2TD3 and NASTD3 smooth in other ways."""

from typing import Any

import numpy as np
import torch as th
from gymnasium.vector import VectorEnv
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.algorithms.off_policy.collector import DEFAULT_WARM_UP
from sb3_gauss.checks import check_number
from sb3_gauss.networks.mlp import full_precision

_LARGEST_ACTION = 1 - 1e-6  # whose inverse tanh is finite


class TD3(OffPolicyActorCritic):
    """TD3: a deterministic actor maximises the first of two critics, whose targets take noisy actions.

    It takes the arguments of SB3's TD3 in their order, with other defaults, and those of :class:`OffPolicyActorCritic`.

    :param policy_delay: the number of critic updates for each update of the actor and the target networks
    :param target_policy_noise: the std of the noise on the target action. The three smoothed variants have 0
    :param target_noise_clip: the limit of that noise
    :param exploration_std: the std of the noise on the normalised action, unless ``action_noise`` is given
    :param saturation_coef: the weight of a penalty on the squared input of the actor's tanh. Without it, a young critic
        can drive an action so far into a bound that its gradient vanishes. It prevents that, but does not bring back an
        input that is already beyond 7
    """

    name = "TD3"
    auto_tau = 0.08  # above SAC's, because the target networks are updated only together with the actor

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | VectorEnv | str | None,
        learning_rate: float | Schedule = 2e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = DEFAULT_WARM_UP,
        batch_size: int = 128,
        tau: float | str = "auto",
        gamma: float | str = "auto",
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | str = "auto",
        policy_delay: int = 2,
        target_policy_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        exploration_std: float = 0.15,
        saturation_coef: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        self.policy_delay = policy_delay
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
        self.exploration_std = exploration_std
        self.saturation_coef = saturation_coef
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            action_noise,
            replay_buffer_class,
            replay_buffer_kwargs,
            optimize_memory_usage,
            n_steps,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
            **kwargs,
        )

    def check_arguments(self) -> None:
        super().check_arguments()
        for name in ("target_policy_noise", "target_noise_clip", "exploration_std", "saturation_coef"):
            setattr(self, name, check_number(name, getattr(self, name), 0))

    def training_actions(self, obs: PyTorchObs) -> th.Tensor:
        """Return the actions through which the actor learns. A smoothed variant perturbs them."""
        return self.actor(obs)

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
        actions = self.training_actions(obs)
        value = self.critic.q1_forward(obs, actions).mean() / self.critic.scale
        before_tanh = full_precision(actions).clamp(-_LARGEST_ACTION, _LARGEST_ACTION).atanh()
        return self.saturation_coef * before_tanh.square().mean() - value, {}

    def exploration_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.exploration_std * self.standard_noise(shape)
