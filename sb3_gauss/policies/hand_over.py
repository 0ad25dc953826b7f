"""The hand-over from imitation to reinforcement learning (RL).

A cloned actor is frozen while the critic is fitted. Its learning rate then rises linearly to the full value.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch as th
from stable_baselines3.common.vec_env import VecNormalize

# The actor is frozen for this many gradient steps of the critic. On-policy, the value targets are renewed only once per
# rollout, so it also stays frozen for a minimum number of rollouts.
OFF_POLICY_STEPS = 1000
ON_POLICY_STEPS, ROLLOUTS = 500, 5
RAMP = 4.0  # how long the actor's learning rate then takes to rise, in multiples of the time that it was frozen
# A cloned policy acts well only near the demonstrated states, and the noise of ordinary PPO updates soon moves it away
# from them. So sb3_gauss.PPO limits the KL divergence of each update to FIRST_KL. The limit doubles every KL_DOUBLING
# environment steps, and is lifted when it reaches LAST_KL.
FIRST_KL, LAST_KL, KL_DOUBLING = 5e-4, 0.05, 40_000


class NoHandOver:
    """What a policy has that was never cloned: nothing holds its actor back."""

    cloned = False

    @property
    def actor_rate(self) -> float:
        """The factor on the actor's learning rate, from 0 to 1."""
        return 1.0

    def kl_limit(self, steps: int) -> float | None:
        """Return the largest KL divergence of an update of ``sb3_gauss.PPO`` after ``steps``, if there is a limit."""
        return None

    def count(self, critic_steps: int = 0, rollouts: int = 0) -> None:
        """Record the progress of RL."""

    def check_observations(self, normalize: VecNormalize | None) -> None:
        """Refuse a ``VecNormalize`` that the policy cannot be trained under."""

    def slowing(self, optimizer: th.optim.Optimizer) -> AbstractContextManager[None]:
        """Return a context in which the optimizer of an off-policy actor has :attr:`actor_rate` times its rate."""
        return nullcontext()


@dataclass
class HandOver(NoHandOver):
    """The progress of RL since the policy was cloned. It is saved with the policy."""

    critic_steps: int = 0
    rollouts: int | None = None  # None for an off-policy algorithm
    first_step: int = 0  # the step count of an on-policy model when its policy was cloned
    cloned = True

    @property
    def actor_rate(self) -> float:
        if self.rollouts is None:
            waited = self.critic_steps / OFF_POLICY_STEPS
        else:
            waited = min(self.critic_steps / ON_POLICY_STEPS, self.rollouts / ROLLOUTS)
        return min(max(waited - 1, 0.0) / RAMP, 1.0)

    def kl_limit(self, steps: int) -> float | None:
        doublings = (steps - self.first_step) / KL_DOUBLING
        return FIRST_KL * 2**doublings if doublings < math.log2(LAST_KL / FIRST_KL) else None

    def count(self, critic_steps: int = 0, rollouts: int = 0) -> None:
        self.critic_steps += critic_steps
        if self.rollouts is not None:
            self.rollouts += rollouts

    def check_observations(self, normalize: VecNormalize | None) -> None:
        if normalize is not None and normalize.norm_obs:
            raise ValueError(
                "VecNormalize normalises the observations, and its moving statistics would undo the clone. "
                "Give it norm_obs=False: the policy normalises observations itself."
            )

    @contextmanager
    def slowing(self, optimizer: th.optim.Optimizer) -> Iterator[None]:
        rates = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] = self.actor_rate * group["lr"]
        try:
            yield
        finally:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate


class Tether:
    """Remembers some weights, in order to scale down their change."""

    def __init__(self, parameters: Iterable[th.Tensor]) -> None:
        self._pairs = [(parameter, parameter.detach().clone()) for parameter in parameters]

    @th.no_grad()
    def keep(self, share: float) -> None:
        """Keep this share of the change since the weights were remembered, and remember the result."""
        for parameter, before in self._pairs:
            parameter.copy_(before.lerp_(parameter, share))
