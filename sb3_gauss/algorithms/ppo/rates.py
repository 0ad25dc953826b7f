"""Give the actor and the critic, which share one optimizer in SB3, their own learning rates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sb3_gauss.policies.on_policy import GaussPolicy

# The largest factor by which adaptive_kl changes the actor's learning rate in one update, and in total.
_RATE_STEP, _RATE_RANGE = 1.5, 100.0


@contextmanager
def split_groups(policy: GaussPolicy, actor_factor: float, critic_rate: float | None) -> Iterator[int]:
    """Split the optimizer's parameter groups into the actor's and then the critic's, each with its own rate.

    Yield the number of the actor's trainable parameters. The original groups are restored after the block, so that
    SB3's PPO can load the saved optimizer.
    """
    optimizer = policy.optimizer
    groups, critic = optimizer.param_groups, set(policy.critic_parameters())

    def side(is_critic: bool) -> Iterator[dict[str, Any]]:
        for group in groups:
            parameters = [parameter for parameter in group["params"] if (parameter in critic) == is_critic]
            own_rate = group["lr"] if critic_rate is None else critic_rate
            if parameters:
                yield {**group, "params": parameters, "lr": own_rate if is_critic else actor_factor * group["lr"]}

    optimizer.param_groups = [*side(is_critic=False), *side(is_critic=True)]
    try:
        yield sum(p.requires_grad and p not in critic for group in groups for p in group["params"])
    finally:
        for group in groups:  # some optimizers keep state in their groups, such as a step count
            own = set(group["params"])
            stepped = next((split for split in optimizer.param_groups if split["params"][0] in own), group)
            group.update(stepped, params=group["params"], lr=group["lr"])
        optimizer.param_groups = groups


def adapted_factor(factor: float, kl: float, wanted: float) -> float:
    """Return the factor on the actor's learning rate, after an update with this KL divergence."""
    step = np.clip(math.sqrt(wanted / kl), 1 / _RATE_STEP, _RATE_STEP) if kl > 0 and wanted else 1.0
    return float(np.clip(factor * step, 1 / _RATE_RANGE, _RATE_RANGE))
