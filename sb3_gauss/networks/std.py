"""Map a network's raw output to a std that has an initial value, bounds and a schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.modes import is_traced, may_branch_on


class Parameterization(NamedTuple):
    """Maps a raw output to the ratio ``std / base`` and back. ``base`` is the std at a raw output of 0."""

    to_ratio: Callable[[th.Tensor, th.Tensor], th.Tensor]
    to_raw: Callable[[th.Tensor, th.Tensor], th.Tensor]


def _inverse_softplus(y: th.Tensor) -> th.Tensor:
    return y + th.log(-th.expm1(-y))


def _softplus_ratio(raw: th.Tensor, base: th.Tensor) -> th.Tensor:
    offset = _inverse_softplus(base)
    return F.softplus(raw + offset) / F.softplus(offset)


PARAMETERIZATIONS = {
    "log_std": Parameterization(lambda raw, base: raw.exp(), lambda ratio, base: ratio.log()),
    "log_var": Parameterization(lambda raw, base: (0.5 * raw).exp(), lambda ratio, base: 2 * ratio.log()),
    "softplus": Parameterization(
        _softplus_ratio, lambda ratio, base: _inverse_softplus(ratio * base) - _inverse_softplus(base)
    ),
}


@dataclass(frozen=True)
class StdOptions:
    """The parsed std options. The arrays hold one value per dimension of the distribution."""

    source: str
    parameterization: str
    init: np.ndarray
    low: np.ndarray
    high: np.ndarray
    final_factor: float = 1.0
    schedule_steps: int = 1
    # Multiplies the raw output. Adam's steps do not depend on the gradient's size, so this scales how fast the std
    # learns.
    rate: float = 1.0


class InwardClamp(th.autograd.Function):
    """A clamp that, beyond a limit, still passes a gradient whose descent leads back inside.

    Second derivatives are those of a plain clamp: TRPO's conjugate gradients need a linear, symmetric Fisher matrix.
    """

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
        clamped = x.clamp(low, high)
        ctx.excess = (x - clamped).sign()
        ctx.second_order = False
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, None, None]:
        if is_traced():  # a compiled step takes first derivatives only
            return grad * (ctx.excess * grad >= 0), None, None
        plain, ctx.second_order = ctx.second_order or grad.requires_grad, False
        grad = grad * (ctx.excess == 0 if plain else ctx.excess * grad >= 0)
        if grad.requires_grad:
            # A second derivative comes back through this gradient, and then through this method once more.
            grad.register_hook(lambda _: setattr(ctx, "second_order", True))
        return grad, None, None


class BoundedStd(nn.Module):
    """Maps a raw output to ``factor * base * to_ratio(rate * raw)``, within the bounds."""

    def __init__(self, options: StdOptions) -> None:
        super().__init__()
        self.options = options
        self.base = nn.Buffer(th.tensor(options.init, dtype=th.float32))  # std_init, until set_std changes it
        self.factor = nn.Buffer(th.ones(()))  # the schedule's current factor
        # The rest is not saved, so that a model can be loaded with other bounds.
        self.low = nn.Buffer(th.tensor(options.low, dtype=th.float32), persistent=False)
        self.high = nn.Buffer(th.tensor(options.high, dtype=th.float32), persistent=False)
        self.start, self.raw_low, self.raw_high = (nn.Buffer(self.base.clone(), persistent=False) for _ in range(3))
        self.register_load_state_dict_post_hook(BoundedStd.refresh)
        self.refresh()

    def refresh(self, *_: Any) -> None:
        """Recompute the buffers that depend on ``base`` and ``factor``, after one of those has changed."""
        for positive in (self.base, self.factor):  # an evolution strategy may have added noise to the state dict
            positive.abs_().clamp_(min=1e-15)
        self.start.copy_(self.base * self.factor)
        self.raw_low.copy_(self.to_raw(self.low))
        self.raw_high.copy_(self.to_raw(self.high))

    def to_raw(self, std: th.Tensor) -> th.Tensor:
        """Return the raw output that gives ``std``."""
        return PARAMETERIZATIONS[self.options.parameterization].to_raw(std / self.start, self.base) / self.options.rate

    def _to_std(self, raw: th.Tensor) -> th.Tensor:
        options = self.options
        raw = raw if options.rate == 1 else raw.mul(options.rate)
        return PARAMETERIZATIONS[options.parameterization].to_ratio(raw, self.base) * self.start

    def advance(self, steps: int) -> None:
        """Set the schedule's factor to its value after ``steps`` environment steps."""
        if self.options.final_factor != 1:
            progress = min(steps / self.options.schedule_steps, 1.0)
            self.factor.fill_(1 + (self.options.final_factor - 1) * progress)
            self.refresh()

    def restart(self, std: np.ndarray) -> None:
        """Make a raw output of 0 stand for ``std`` at the schedule's present factor."""
        self.base.copy_(self.base.new_tensor(std) / self.factor)
        self.refresh()

    def forward(self, raw: th.Tensor) -> th.Tensor:
        # Use a plain clamp if no gradient is needed, or under TorchScript, which cannot save an autograd Function.
        if not (raw.requires_grad and th.is_grad_enabled()) or th.jit.is_tracing():
            return self._to_std(raw).clamp_(self.low, self.high)
        # On the CPU it is cheap to check whether any std is out of bounds, and to skip the clamp if none is.
        if may_branch_on(raw):
            std = self._to_std(raw)
            if th.equal(std, std.detach().clamp(self.low, self.high)):
                return std
        std = self._to_std(InwardClamp.apply(raw, self.raw_low, self.raw_high))
        # Rounding can leave the std one float outside a bound. Correct the value, and keep the gradient.
        value = std.detach()
        return value.clamp(self.low, self.high) + (std - value)
