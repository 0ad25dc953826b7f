"""The hand-over from imitation to RL: the actor waits while the critic is fitted, and then gathers speed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch as th

# The actor waits for so many steps of the critic. On-policy, values spread only once for each rollout, so it also waits
# for some of those.
OFF_POLICY_STEPS = 1000
ON_POLICY_STEPS, ROLLOUTS = 500, 5
RAMP = 4.0  # how long the actor's rate then takes to rise, in multiples of the wait
# A clone knows few states, and the noise of ordinary PPO updates soon takes it out of them. So our PPO limits the KL of
# each update, and doubles that limit at an interval of environment steps until it no longer matters.
FIRST_KL, LAST_KL, KL_DOUBLING = 5e-4, 0.05, 40_000


@dataclass
class HandOver:
    """What RL has done since the policy was cloned. It is saved with the policy."""

    critic_steps: int = 0
    rollouts: int | None = None  # None off-policy
    first_step: int = 0  # of an on-policy clock, when the policy was cloned


def check_raw_observations(model: Any) -> None:
    """Refuse to clone, or to train a clone, behind other statistics than the policy's own."""
    if getattr(model.get_vec_normalize_env(), "norm_obs", False):
        raise ValueError(
            "VecNormalize normalises the observations, and its moving statistics would undo the clone. "
            "Give it norm_obs=False: the policy normalises its own."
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


def kl_limit(policy: Any) -> float | None:
    """Return the largest KL that an update of our PPO may have, or None."""
    if policy.hand_over is None:
        return None
    doublings = (policy.clock.steps - policy.hand_over.first_step) / KL_DOUBLING
    return FIRST_KL * 2**doublings if doublings < math.log2(LAST_KL / FIRST_KL) else None


def mark_actor(policy: Any) -> Callable[[float], None]:
    """Return a function that keeps only a share of how an on-policy actor has moved since this or its last call."""
    critic = set(policy.critic_parameters())
    weights = [(p, p.detach().clone()) for p in policy.parameters() if p not in critic]

    @th.no_grad()
    def keep(share: float) -> None:
        for parameter, before in weights:
            parameter.copy_(before.lerp_(parameter, share))

    return keep


def restrain_actor(policy: Any) -> None:
    """Count a rollout, and apply the factor to its update. SB3's algorithms have one rate for actor and critic.

    After each step of the optimizer, the actor's move is scaled down. That covers TRPO too, which moves the actor
    without the optimizer before it steps the critic.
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
