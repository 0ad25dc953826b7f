"""From a network's raw output to a std that has a start, bounds and a schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F


class Parameterization(NamedTuple):
    """What the raw output means: ``std = to_std(raw + offset)``, the offset being ``to_raw`` of the first std."""

    to_std: Callable[[th.Tensor], th.Tensor]
    to_raw: Callable[[th.Tensor], th.Tensor]


PARAMETERIZATIONS = {
    "log_std": Parameterization(th.exp, th.log),
    "log_var": Parameterization(lambda raw: th.exp(0.5 * raw), lambda std: 2 * std.log()),
    "softplus": Parameterization(F.softplus, lambda std: std + th.log(-th.expm1(-std))),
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
    """A clamp that, beyond a limit, still passes a gradient whose descent leads back inside."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
        clamped = x.clamp(low, high)
        ctx.excess = (x - clamped).sign_()
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, None, None]:
        # A graph of the gradient is for second derivatives (TRPO's Fisher matrix), which must be linear and symmetric.
        passes = ctx.excess == 0 if th.is_grad_enabled() else ctx.excess * grad >= 0
        return grad * passes, None, None


class BoundedStd(nn.Module):
    """Maps a raw output to ``factor * to_std(raw + offset)``, within the bounds. A raw 0 gives ``factor * base``."""

    base: th.Tensor  # std_init, until set_std changes it
    factor: th.Tensor  # the schedule's
    low: th.Tensor
    high: th.Tensor
    derived: th.Tensor  # what forward needs, computed from the others

    def __init__(self, options: StdOptions) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("base", th.tensor(options.init, dtype=th.float32))
        self.register_buffer("factor", th.ones(()))
        # Not saved, so that a model can be loaded with other bounds.
        self.register_buffer("low", th.tensor(options.low, dtype=th.float32), persistent=False)
        self.register_buffer("high", th.tensor(options.high, dtype=th.float32), persistent=False)
        self.register_buffer("derived", th.empty(5, len(options.init)), persistent=False)
        self.refresh()

    def refresh(self) -> None:
        """Recompute ``derived`` after a change of ``base`` or ``factor``."""
        to_std, to_raw = PARAMETERIZATIONS[self.options.parameterization]
        offset = to_raw(self.base)
        lowest, highest = to_raw(self.low / self.factor), to_raw(self.high / self.factor)
        th.stack([offset, lowest, highest, to_std(offset), self.base * self.factor], out=self.derived)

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
        offset, lowest, highest, unit, start = self.derived.unbind()
        raw = raw + offset
        raw = InwardClamp.apply(raw, lowest, highest) if raw.requires_grad else raw.clamp(lowest, highest)
        # Dividing by `unit` cancels the rounding of to_std(to_raw(base)); the last clamp removes that at the bounds.
        std = PARAMETERIZATIONS[self.options.parameterization].to_std(raw) / unit * start
        if not std.requires_grad:
            return std.clamp(self.low, self.high)
        std.detach().clamp_(self.low, self.high)
        return std
