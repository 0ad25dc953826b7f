"""Maximum a Posteriori Policy Optimisation (Abdolmaleki et al. 2018; arXiv 1806.06920 and 1812.02256)."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.algorithms.off_policy.mpo_losses import (
    bound_penalty,
    e_step,
    sampled_likelihood_loss,
    trust_region_loss,
    weighted_likelihood_loss,
)
from sb3_gauss.checks import check_int, check_number, is_auto
from sb3_gauss.networks.critic import NextActions
from sb3_gauss.networks.targets import Target
from sb3_gauss.policies.stochastic import MPOPolicy

# With a larger target for the std, it shrinks early. With the published 0.001 for the penalty, means drift out of
# bounds, where noise no longer explores.
_CONTINUOUS_DEFAULTS = dict(n_action_samples=10, target_kl_mean=1e-2, target_kl_std=3e-6, target_kl_penalty=5e-3)
_DISCRETE_DEFAULTS = dict(target_kl_mean=2.5e-3)
# With normalised rewards, the temperature starts at softplus(-4) = 0.018 times the critic's scale. From the usual start
# of 1.3, it would take thousands of updates to fall that far.
_NORMALIZED_RAW_TEMPERATURE = -4.0


def _every_action(like: th.Tensor) -> th.Tensor:
    """Return each discrete action for each state, as ``[A, B, 1]``. ``like`` is ``[A, B]``."""
    return th.arange(like.shape[0], device=like.device).reshape(-1, 1, 1).expand(*like.shape, 1)


class MPO(OffPolicyActorCritic):
    """MPO: weight the target actor's actions by their value, then fit the actor to them within a trust region.

    It takes Box or Discrete actions, and the arguments of :class:`OffPolicyActorCritic` besides these.

    :param n_action_samples: the number of actions that the E-step samples in each state (default 10; Box only)
    :param target_kl: the KL target of the E-step
    :param target_kl_mean: the KL target of the mean, per dimension (default 0.01). With Discrete actions, it is that of
        the whole policy (default 0.0025)
    :param target_kl_std: the KL target of the std, per dimension (default 3e-6; Box only)
    :param target_kl_penalty: the KL target of the penalty on actions out of bounds (default 0.005; Box only)
    :param dual_learning_rate: the learning rate of the temperatures and multipliers
    :param actor_target_interval: the number of critic updates between copies of the actor into the target actor,
        which is the centre of the trust region
    :param policy_delay: the number of critic updates for each update of the actor
    """

    policy: MPOPolicy
    name = "MPO"
    default_policy = MPOPolicy
    action_spaces = (spaces.Box, spaces.Discrete)

    def __init__(
        self,
        *args: Any,
        n_action_samples: int | None = None,
        target_kl: float = 0.1,
        target_kl_mean: float | None = None,
        target_kl_std: float | str | None = "auto",
        target_kl_penalty: float | str | None = "auto",
        dual_learning_rate: float = 1e-2,
        actor_target_interval: int = 25,
        policy_delay: int = 1,
        **kwargs: Any,
    ) -> None:
        self.n_action_samples: Any = n_action_samples
        self.target_kl = target_kl
        self.target_kl_mean: Any = target_kl_mean
        self.target_kl_std: Any = target_kl_std
        self.target_kl_penalty: Any = target_kl_penalty
        self.dual_learning_rate = dual_learning_rate
        self.actor_target_interval = actor_target_interval
        self.policy_delay = policy_delay
        super().__init__(*args, **kwargs)

    @property
    def _is_discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)

    def check_arguments(self) -> None:
        super().check_arguments()
        defaults = _DISCRETE_DEFAULTS if self._is_discrete else _CONTINUOUS_DEFAULTS
        for name in _CONTINUOUS_DEFAULTS:
            value = None if is_auto(name, getattr(self, name)) else getattr(self, name)
            if name in defaults:
                setattr(self, name, check_number(name, defaults[name] if value is None else value, 0, above=True))
            elif value is not None:
                raise ValueError(f"{name}={value!r} has no meaning with Discrete actions. Remove it.")
            else:
                setattr(self, name, None)
        if not self._is_discrete:
            self.n_action_samples = check_int("n_action_samples", self.n_action_samples, 2)
        self.target_kl = check_number("target_kl", self.target_kl, 0, above=True)
        check_number("dual_learning_rate", self.dual_learning_rate, 0)
        self.actor_target_interval = check_int("actor_target_interval", self.actor_target_interval)

    def build(self) -> None:
        if self.normalizes_rewards:
            self.policy.duals.raw.data[0] = _NORMALIZED_RAW_TEMPERATURE

    def extra_optimizers(self) -> dict[str, float | None]:
        return {"policy.duals.optimizer": self.dual_learning_rate}

    def targets(self) -> list[Target]:
        return [
            Target(self.critic, self.critic_target, self.tau, when="critic"),
            Target(self.actor, self.actor_target, 1.0, when=self.actor_target_interval),
        ]

    def next_actions(self, next_obs: PyTorchObs) -> NextActions:
        # V' = E Q'(s, a) under the target actor
        if self._is_discrete:
            probs = self.actor_target.log_probs(next_obs).exp().t()  # [A, B]
            return NextActions(_every_action(probs), weights=probs.unsqueeze(-1))
        return NextActions(self.actor_target(next_obs))

    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        return self._discrete_loss(obs) if self._is_discrete else self._continuous_loss(obs)

    def _continuous_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        duals, gaussian = self.policy.duals(), self.actor.head.distribution
        with th.no_grad():
            old_mean, *old_spread = self.actor_target.outputs(obs)
            old = gaussian(old_mean, *old_spread)
            actions = old.sample(th.randn(self.n_action_samples, *old_mean.shape, device=self.device))  # [N, B, D]
            values = self.critic_target.value(obs, actions.clamp(-1, 1)).squeeze(-1) / self.critic.scale  # [N, B]

        # E-step: more weight on actions of high value, and on those inside the bounds
        by_value = e_step(values, duals["temperature"], self.target_kl)
        by_bounds = e_step(bound_penalty(actions), duals["penalty"], self.target_kl_penalty)
        weights = by_value.weights + by_bounds.weights
        loss = by_value.loss + by_bounds.loss
        mean, *spread = self.actor.outputs(obs)
        stats = {
            "std": spread[0].mean(),
            "temperature": duals["temperature"][0] * self.critic.scale,
            "penalty_temperature": duals["penalty"][0],
            "kl_weights_ratio": by_value.kl / self.target_kl,
            "kl_penalty_ratio": by_bounds.kl / self.target_kl_penalty,
        }

        # M-step: fit the mean at the old spread, and the spread at the old mean, each in its own trust region
        for part, new, target_kl in (
            ("mean", gaussian(mean, *old_spread), self.target_kl_mean),
            ("std", gaussian(old_mean, *spread), self.target_kl_std),
        ):
            kl = old.distribution.kl(new.distribution).mean(0)  # [D]
            if new.covariance == "full":  # one constraint, with D times the target
                kl, target_kl = kl.sum(0, keepdim=True), target_kl * len(kl)
            loss = loss + sampled_likelihood_loss(new.log_prob(actions), weights, kl.sum())
            loss = loss + trust_region_loss(kl, duals[part], target_kl)
            stats |= {f"dual_{part}": duals[part].mean(), f"kl_{part}_ratio": kl.mean() / target_kl}
        return loss, stats

    def _discrete_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        duals = self.policy.duals()
        with th.no_grad():
            old_log_probs = self.actor_target.log_probs(obs).t()  # [A, B]
            values = self.critic_target.value(obs, _every_action(old_log_probs)).squeeze(-1) / self.critic.scale
        # The E-step sums over all actions, so it is exact.
        improved = e_step(values, duals["temperature"], self.target_kl, old_log_probs)
        log_probs = self.actor.log_probs(obs).t()
        kl = (old_log_probs.exp() * (old_log_probs - log_probs)).sum(0).mean()
        loss = improved.loss + weighted_likelihood_loss(log_probs, improved.weights)
        return loss + trust_region_loss(kl, duals["kl"], self.target_kl_mean), {
            "entropy": weighted_likelihood_loss(log_probs, log_probs.exp()),
            "temperature": duals["temperature"][0] * self.critic.scale,
            "dual_mean": duals["kl"][0],
            "kl_weights_ratio": improved.kl / self.target_kl,
            "kl_mean_ratio": kl / self.target_kl_mean,
        }

    def after_actor_step(self, stats: Stats) -> None:
        self.policy.duals.bound()
