"""Let the critic learn standardised returns under SB3's own algorithms, which never show the returns to a policy.

The critic stays a plain network in the reward's units, and SB3's loss stays as it is. The gradient of that loss is the
critic's error, and so reveals the returns. It is replaced by the gradient that a critic of ``returns / std`` would get,
and the optimizer steps on the output layer in those units. That is PopArt (van Hasselt et al. 2016).
"""

import math
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_gauss.networks.return_scale import ReturnScale

_MAX_BATCHES = 32  # of each update, from which the next one's scale is taken


class StockReturns:
    """Follows the scale of the returns from one update to the next."""

    def __init__(self) -> None:
        self.scale = ReturnScale()
        self._seen: list[tuple[np.ndarray, np.ndarray]] = []  # the returns and the values of this update's batches
        self._weights: list[nn.Parameter] = []
        self._unit = 1.0  # of the gradient that the next step will take

    def start_update(self, layer: nn.Module) -> None:
        """Renew the scale, for a critic that ends in ``layer``."""
        self._renew_scale()
        self._weights = [weight for weight in layer.parameters() if weight.requires_grad]

    def _renew_scale(self) -> None:
        if self._seen:
            self.scale, self._seen = self.scale.updated(*map(np.concatenate, zip(*self._seen, strict=True))), []

    def on_output(self, layer: nn.Module, args: tuple[th.Tensor], values: th.Tensor) -> th.Tensor:
        """Serve as a forward hook of the output layer."""
        return _StandardizedGradient.apply(args[0], layer.weight, layer.bias, values.detach(), self)

    def units(self, values: th.Tensor, gradient: th.Tensor) -> tuple[float, float]:
        """Take note of a batch. Return the std of the returns, and the root mean square of the critic's error."""
        errors = gradient.numel() * gradient.numpy(force=True).ravel()  # exact for SB3's vf_coef of 0.5
        error = math.sqrt(np.square(errors, dtype=np.float64).mean())
        if len(self._seen) < _MAX_BATCHES and math.isfinite(error):
            estimates = values.numpy(force=True).ravel()
            self._seen.append((estimates - errors, estimates))
        if not self.scale.std:
            self._renew_scale()
        self._unit = self.scale.std or 1.0
        return self._unit, error

    def before_step(self, *_: object) -> None:
        """Serve as a pre-hook of the optimizer."""
        for weight in self._weights:
            weight.detach().div_(self._unit)

    def after_step(self, *_: object) -> None:
        """Serve as a post-hook of the optimizer."""
        for weight in self._weights:
            weight.detach().mul_(self._unit)
        self._unit = 1.0


class _StandardizedGradient(th.autograd.Function):
    """Passes on the output of a linear layer. Its gradients are of order 1, whatever the reward's units.

    SB3 clips the actor's and the critic's gradients together, so a large one here would starve the actor. Therefore an
    error or a weight that exceeds the std, as after a first prize, takes its place.
    """

    @staticmethod
    def forward(ctx: Any, inputs: th.Tensor, weight: th.Tensor, _: th.Tensor, values: th.Tensor, owner: Any) -> Any:
        ctx.save_for_backward(inputs, weight)
        ctx.values, ctx.owner = values, owner
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        inputs, gradient = inputs.to(weight.dtype), gradient.to(weight.dtype)  # they differ under autocast
        std, error = ctx.owner.units(ctx.values.float(), gradient)
        gradient = gradient / max(std, error)
        return gradient * (weight / max(std, weight.norm().item())), gradient.T @ inputs, gradient.sum(0), None, None
