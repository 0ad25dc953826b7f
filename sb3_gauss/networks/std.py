"""From a network's raw output to a std that has a start, bounds and a schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F


class Parameterization(NamedTuple):
    """What the raw output means, as the ratio of the std to ``base``, its value at a raw 0; and the inverse."""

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


class InwardClamp(th.autograd.Function):
    """A clamp that, beyond a limit, still passes a gradient whose descent leads back inside.

    Second derivatives are those of a plain clamp: TRPO's conjugate gradients need a linear, symmetric Fisher matrix.
    """

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
        clamped = x.clamp(low, high)
        ctx.excess = (x - clamped).sign_()
        ctx.second_order = False
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, None, None]:
        plain, ctx.second_order = ctx.second_order or grad.requires_grad, False
        grad = grad * (ctx.excess == 0 if plain else ctx.excess * grad >= 0)
        if grad.requires_grad:
            # A second derivative comes back through this gradient, and then through this method once more.
            grad.register_hook(lambda _: setattr(ctx, "second_order", True))
        return grad, None, None


class BoundedStd(nn.Module):
    """Maps a raw output to ``factor * base * to_ratio(raw)``, within the bounds."""

    base: th.Tensor  # std_init, until set_std changes it
    factor: th.Tensor  # the schedule's
    table: th.Tensor  # all that forward needs

    def __init__(self, options: StdOptions) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("base", th.tensor(options.init, dtype=th.float32))
        self.register_buffer("factor", th.ones(()))
        # Not saved, so that a model can be loaded with other bounds.
        table = np.stack([options.low, options.high, *[options.init] * 4])
        self.register_buffer("table", th.tensor(table, dtype=th.float32), persistent=False)
        self.refresh()

    def refresh(self) -> None:
        """Recompute the table after a change of ``base`` or ``factor``."""
        start = self.base * self.factor
        raw_bounds = PARAMETERIZATIONS[self.options.parameterization].to_raw(self.table[:2] / start, self.base)
        self.table[2:] = th.stack([*raw_bounds, start, self.base])

    @property
    def raw_bounds(self) -> th.Tensor:
        """The raw outputs at which the std meets its bounds, ``[2, D]``."""
        return self.table[2:4]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.refresh()

    def advance(self, steps: int) -> None:
        """Set the schedule's factor to its value after ``steps`` environment steps."""
        if self.options.final_factor != 1:
            progress = min(steps / self.options.schedule_steps, 1.0)
            self.factor.fill_(1 + (self.options.final_factor - 1) * progress)
            self.refresh()

    def restart(self, std: np.ndarray) -> None:
        """Make a raw 0 stand for ``std`` at the schedule's present factor."""
        self.base.copy_(self.base.new_tensor(std) / self.factor)
        self.refresh()

    def forward(self, raw: th.Tensor) -> th.Tensor:
        low, high, raw_low, raw_high, start, base = self.table.unbind()
        # TorchScript cannot save a custom Function.
        training = raw.requires_grad and th.is_grad_enabled() and not th.jit.is_tracing()
        raw = InwardClamp.apply(raw, raw_low, raw_high) if training else raw.clamp(raw_low, raw_high)
        std = PARAMETERIZATIONS[self.options.parameterization].to_ratio(raw, base) * start
        # Rounding can leave the std one float outside a bound. Mend the value and keep the gradient.
        (std.detach() if training else std).clamp_(low, high)
        return std
