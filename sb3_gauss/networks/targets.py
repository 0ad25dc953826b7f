"""Target networks follow their online networks."""

from typing import Any

import torch as th
from torch import nn


class Follower:
    """The tensors of an online network and of its target, listed once so that an update is two calls."""

    def __init__(self, online: nn.Module, target: nn.Module) -> None:
        self._parameters: Any = list(target.parameters()), list(online.parameters())
        self._buffers = list(target.buffers()), list(online.buffers())

    @th.no_grad()
    def follow(self, tau: float) -> None:
        """Move the target's parameters a fraction ``tau`` of the way. Buffers, as batch statistics, are copied."""
        th._foreach_lerp_(*self._parameters, tau)
        if self._buffers[0]:
            th._foreach_copy_(*self._buffers)
