"""Maximum a Posteriori Policy Optimisation (Abdolmaleki et al. 2018; arXiv 1806.06920 and 1812.02256)."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import update_learning_rate

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.arguments import EXTRACTORS
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.algorithms.off_policy.mpo_losses import (
    bound_penalty,
    e_step,
    sampled_likelihood_loss,
    trust_region_loss,
    weighted_likelihood_loss,
)
from sb3_gauss.arguments import fields_as_arguments
from sb3_gauss.checks import check_int, check_number
from sb3_gauss.networks.critic import Batch, NextActions
from sb3_gauss.networks.targets import polyak_update
from sb3_gauss.policies.stochastic import MPOPolicy

_CONTINUOUS_DEFAULTS = dict(n_action_samples=10, target_kl_mean=1e-2, target_kl_std=1e-5, target_kl_penalty=1e-3)
_DISCRETE_DEFAULTS = dict(target_kl_mean=2.5e-3)
# What "auto" stands for. Under the values above, the std shrinks early, and means drift out of bounds, where noise no
# longer explores.
_AUTO = dict(target_kl_std=3e-6, target_kl_penalty=5e-3)
# With normalised rewards, the temperature starts at softplus(-4) = 0.018 times the critic's scale. From the usual start
# of 1.3, it would take thousands of updates to fall that far.
_NORMALIZED_RAW_TEMPERATURE = -4.0


def _every_action(like: th.Tensor) -> th.Tensor:
    """Return each discrete action for each state, as ``[A, B, 1]``. ``like`` is ``[A, B]``."""
    return th.arange(like.shape[0], device=like.device).reshape(-1, 1, 1).expand(*like.shape, 1)


@fields_as_arguments
class MPO(OffPolicyActorCritic):
    """MPO: weight the target actor's actions by their value, then fit the actor to them within a trust region.

    It takes Box or Discrete actions, and the arguments of :class:`OffPolicyActorCritic` besides these.

    :param n_action_samples: the number of actions that the E-step samples in each state (default 10; Box only)
    :param target_kl: the KL target of the E-step
    :param target_kl_mean: the KL target of the mean, per dimension (default 0.01). With Discrete actions, it is that of
        the whole policy (default 0.0025)
    :param target_kl_std: the KL target of the std, per dimension (Box only). "auto" is 3e-6, and None is 1e-5
    :param target_kl_penalty: the KL target of the penalty on actions out of bounds (Box only). "auto" is 0.005,
        and None is the published 0.001
    :param dual_learning_rate: the learning rate of the temperatures and multipliers
    :param actor_target_interval: the number of critic updates between copies of the actor into the target actor,
        which is the centre of the trust region
    :param policy_delay: the number of critic updates for each update of the actor
    """

    name: ClassVar[str] = "MPO"
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(EXTRACTORS, MPOPolicy)
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Box, spaces.Discrete)
    added_arguments: ClassVar[dict[str, Any]] = dict(OffPolicyActorCritic.added_arguments, policy_delay=1)

    _: KW_ONLY
    n_action_samples: int | None = None
    target_kl: float = 0.1
    target_kl_mean: float | None = None
    target_kl_std: float | str | None = "auto"
    target_kl_penalty: float | str | None = "auto"
    dual_learning_rate: float = 1e-2
    actor_target_interval: int = 25
    policy_delay: int = 1

    @property
    def _is_discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, tuned in _AUTO.items():
            if getattr(self, name) == "auto":
                setattr(self, name, None if self._is_discrete else tuned)
        defaults = _DISCRETE_DEFAULTS if self._is_discrete else _CONTINUOUS_DEFAULTS
        for name in _CONTINUOUS_DEFAULTS:
            value = getattr(self, name)
            if name in defaults:
                setattr(self, name, check_number(name, defaults[name] if value is None else value, 0, above=True))
            elif value is not None:
                raise ValueError(f"{name}={value!r} has no meaning with Discrete actions. Remove it.")
        if not self._is_discrete:
            self.n_action_samples = check_int("n_action_samples", self.n_action_samples, 2)
        self.target_kl = check_number("target_kl", self.target_kl, 0, above=True)
        check_number("dual_learning_rate", self.dual_learning_rate, 0)
        self.actor_target_interval = check_int("actor_target_interval", self.actor_target_interval)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self._normalizes_rewards:
            self.policy.duals.raw.data[0] = _NORMALIZED_RAW_TEMPERATURE

    def _before_updates(self) -> None:
        super()._before_updates()
        update_learning_rate(self.policy.duals.optimizer, self.dual_learning_rate)

    def next_actions(self, next_obs: PyTorchObs) -> NextActions:
        # V' = E Q'(s, a) under the target actor
        if self._is_discrete:
            probs = self.actor_target.log_probs(next_obs).exp().t()  # [A, B]
            return NextActions(_every_action(probs), weights=probs.unsqueeze(-1))
        if self.critic.stacks_batches:  # a second action would double the batch of both the critic and its target
            return NextActions(self.actor_target(next_obs))
        mean, std, shape = self.actor_target.outputs(next_obs)
        noise = th.randn_like(mean)  # an antithetic pair, whose mean is exact where Q' is linear in the action
        actions = self.actor_target.head.distribution(mean, std, shape).sample(th.stack([noise, -noise]))
        return NextActions(actions.clamp(-1, 1))

    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        return self._discrete_loss(obs) if self._is_discrete else self._continuous_loss(obs)

    def _continuous_loss(self: Any, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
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

    def _discrete_loss(self: Any, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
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

    def _actor_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.actor.optimizer, self.policy.duals.optimizer]

    def _after_critic_step(self, stats: Stats) -> None:
        self.policy.update_critic_target(self._if_applied(self.tau))

    def _after_actor_step(self, stats: Stats) -> None:
        self.policy.duals.bound()

    def _update(self, batch: Batch) -> Stats:
        stats = super()._update(batch)
        if self._n_updates % self.actor_target_interval == 0:
            polyak_update(self.actor, self.actor_target, tau=self._if_applied(1.0))
        return stats

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "policy.duals.optimizer"], tensors
