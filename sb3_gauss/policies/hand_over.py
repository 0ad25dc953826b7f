"""The hand-over from imitation to reinforcement learning (RL).

A cloned actor is frozen while the critic is fitted. Its learning rate then rises linearly to the full value.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch as th

# The actor is frozen for this many gradient steps of the critic. On-policy, the value targets are renewed only once per
# rollout, so it also stays frozen for a minimum number of rollouts.
OFF_POLICY_STEPS = 1000
ON_POLICY_STEPS, ROLLOUTS = 500, 5
RAMP = 4.0  # how long the actor's learning rate then takes to rise, in multiples of the time that it was frozen
# A cloned policy acts well only near the demonstrated states, and the noise of ordinary PPO updates soon moves it away
# from them. So sb3_gauss.PPO limits the KL divergence of each update to FIRST_KL. The limit doubles every KL_DOUBLING
# environment steps, and is lifted when it reaches LAST_KL.
FIRST_KL, LAST_KL, KL_DOUBLING = 5e-4, 0.05, 40_000


@dataclass
class HandOver:
    """The progress of RL since the policy was cloned. It is saved with the policy."""

    critic_steps: int = 0
    rollouts: int | None = None  # None for an off-policy algorithm
    first_step: int = 0  # the step count of an on-policy model when its policy was cloned


def check_raw_observations(model: Any) -> None:
    """Refuse to clone a policy, or to train a cloned one, if ``VecNormalize`` normalises its observations."""
    if getattr(model.get_vec_normalize_env(), "norm_obs", False):
        raise ValueError(
            "VecNormalize normalises the observations, and its moving statistics would undo the clone. "
            "Give it norm_obs=False: the policy normalises observations itself."
        )


def actor_rate(policy: Any) -> float:
    """Return the factor on the actor's learning rate, from 0 to 1. It is 1 for a policy that was never cloned."""
    if (done := policy.hand_over) is None:
        return 1.0
    if done.rollouts is None:
        waited = done.critic_steps / OFF_POLICY_STEPS
    else:
        waited = min(done.critic_steps / ON_POLICY_STEPS, done.rollouts / ROLLOUTS)
    return min(max(waited - 1, 0.0) / RAMP, 1.0)


@contextmanager
def at_actor_rate(policy: Any) -> Iterator[None]:
    """Apply :func:`actor_rate` to the optimizer of an off-policy actor, until the block ends."""
    groups = policy.actor.optimizer.param_groups
    rates, factor = [group["lr"] for group in groups], actor_rate(policy)
    for group, rate in zip(groups, rates, strict=True):
        group["lr"] = factor * rate
    try:
        yield
    finally:
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate


def kl_limit(policy: Any) -> float | None:
    """Return the largest KL divergence that an update of ``sb3_gauss.PPO`` may have, or None if there is no limit."""
    if policy.hand_over is None:
        return None
    doublings = (policy.clock.steps - policy.hand_over.first_step) / KL_DOUBLING
    return FIRST_KL * 2**doublings if doublings < math.log2(LAST_KL / FIRST_KL) else None


def mark_actor(policy: Any) -> Callable[[float], None]:
    """Record the weights of an on-policy actor, and return a function that scales down their change.

    The function keeps the given share of the change since the weights were recorded, and then records them again.
    """
    critic = set(policy.critic_parameters())
    weights = [(p, p.detach().clone()) for p in policy.parameters() if p not in critic]

    @th.no_grad()
    def keep(share: float) -> None:
        for parameter, before in weights:
            parameter.copy_(before.lerp_(parameter, share))

    return keep


def restrain_actor(policy: Any) -> None:
    """Count a rollout, and apply :func:`actor_rate` to the update that one of SB3's algorithms makes from it.

    These have one learning rate for the actor and the critic, so a hook scales down the actor's change after each step
    of the optimizer. That also covers TRPO, which moves the actor without the optimizer before it updates the critic.
    """
    hand_over = policy.hand_over
    hand_over.rollouts += 1
    if (rate := actor_rate(policy)) == 1:
        return
    keep = mark_actor(policy)

    def after_step(*_: Any) -> None:
        hand_over.critic_steps += 1
        keep(rate)

    vars(policy.optimizer)["restraint"] = policy.optimizer.register_step_post_hook(after_step)


def release_actor(policy: Any) -> None:
    """Undo :func:`restrain_actor`."""
    if (restraint := vars(policy.optimizer).pop("restraint", None)) is not None:
        restraint.remove()
