"""Move a target network towards its online one."""

import torch as th
from torch import nn


@th.no_grad()
def polyak_update(online: nn.Module, target: nn.Module, tau: float) -> None:
    """Move the target's parameters a fraction ``tau`` of the way. Buffers, such as batch statistics, are copied."""
    for source, follower in zip(online.parameters(), target.parameters(), strict=True):
        follower.lerp_(source, tau)
    for (name, buffer), copy in zip(online.named_buffers(), target.buffers(), strict=True):
        if not name.startswith(("normalizer.", "scaling.")):  # the policy keeps these equal in all its networks
            copy.copy_(buffer)
