"""VIREL, variational inference for reinforcement learning (Fellows et al. 2019; arXiv 1811.01132)."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.checks import check_number
from sb3_gauss.policies.stochastic import VIRELPolicy

_RESIDUAL_RATE = 1 / 16  # the weight of each new batch in the running mean of the squared TD error
_RAW_RESIDUAL_SCALE = 0.012  # the authors' setting for Walker2d


class VIREL(OffPolicyActorCritic):
    """VIREL: the actor has an entropy bonus, as in SAC, but the critic estimates the return without that bonus.

    It takes the arguments of :class:`OffPolicyActorCritic` besides these.

    :param temperature: the weight of the bonus. "residual" makes it follow the critic's squared TD error, so that
        exploration fades as the critic converges
    :param residual_scale: the residual temperature is this times that error, in the reward's units. None stands for
        ``1 / (critic.scale * D)`` with D action dimensions, so that those units do not matter, or for 0.012 if rewards
        are not normalised
    :param policy_delay: the number of critic updates for each update of the actor and the target critic
    """

    policy: VIRELPolicy
    name = "VIREL"
    default_policy = VIRELPolicy
    auto_tau = 0.08  # above SAC's, because the target critic is updated only together with the actor

    def __init__(
        self,
        *args: Any,
        temperature: float | str = "residual",
        residual_scale: float | None = None,
        policy_delay: int = 2,
        **kwargs: Any,
    ) -> None:
        self.temperature = temperature
        self.residual_scale = residual_scale
        self.policy_delay = policy_delay
        super().__init__(*args, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        if not isinstance(self.temperature, str):
            self.temperature = check_number("temperature", self.temperature, 0)
        elif self.temperature != "residual":
            raise ValueError(f"temperature={self.temperature!r} is not valid. Use a number, or 'residual'.")
        if self.residual_scale is not None:
            self.residual_scale = check_number("residual_scale", self.residual_scale, 0, above=True)
            if self.temperature != "residual":
                raise ValueError(f"residual_scale has no meaning with temperature={self.temperature!r}. Remove one.")

    def uses_reward_units(self) -> bool:
        return self.temperature != "residual" or self.residual_scale is not None or super().uses_reward_units()

    def next_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        return self.actor(next_obs)  # a sample, and no entropy bonus

    def after_critic_step(self, stats: Stats) -> None:
        error, residual = (stats["td_error"] / self.critic.scale).square(), self.policy.residual
        running = th.where(residual > 0, residual.lerp(error, _RESIDUAL_RATE), error)
        residual.copy_(th.where(running.isfinite() & self.applied, running, residual))

    def _temperature(self) -> th.Tensor:
        """Return the temperature, in the reward's units."""
        residual, scale = self.policy.residual, self.critic.scale  # the residual is in units of the scale, squared
        if not isinstance(self.temperature, str):
            return th.full_like(residual, self.temperature)
        if self.residual_scale is None and self.normalizes_rewards:
            return self.policy.residual_share * residual * scale
        return (self.residual_scale or _RAW_RESIDUAL_SCALE) * scale * residual * scale

    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        temperature = self._temperature()
        mean, std, shape = self.actor.outputs(obs)
        actions, log_prob = self.actor.head.distribution(mean, std, shape).rsample_with_log_prob()
        entropy = -log_prob.mean()
        loss = -(self.critic.q1_forward(obs, actions).mean() + temperature * entropy) / self.critic.scale
        return loss, {"temperature": temperature, "entropy": entropy, "std": std.mean()}
