"""Move a target network towards its online one."""

import torch as th
from torch import nn


class Follower:
    """The tensors of an online network and of its target, listed once so that an update is two calls."""

    def __init__(self, online: nn.Module, target: nn.Module) -> None:
        self._online: list[th.Tensor] = list(online.parameters())
        self._target: list[th.Tensor] = list(target.parameters())
        self._online_buffers, self._target_buffers = list(online.buffers()), list(target.buffers())

    @th.no_grad()
    def follow(self, tau: float) -> None:
        """Move the target's parameters a fraction ``tau`` of the way. Buffers, as batch statistics, are copied."""
        if self._target:
            th._foreach_lerp_(self._target, self._online, tau)
        if self._target_buffers:
            th._foreach_copy_(self._target_buffers, self._online_buffers)
