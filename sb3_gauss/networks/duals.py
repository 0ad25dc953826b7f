"""Learned Lagrange multipliers."""

import torch as th
from torch import nn
from torch.nn import functional as F

_MIN_RAW = -18.0  # below this, the softplus is so flat that a dual variable could not recover


class Duals(nn.Module):
    """Named groups of positive numbers, ``softplus(raw) + 1e-8``, with their own Adam optimizer.

    Each keyword names a group, and gives its initial raw values.
    """

    def __init__(self, **groups: list[float]) -> None:
        super().__init__()
        self.sizes = {name: len(values) for name, values in groups.items()}
        self.raw = nn.Parameter(th.tensor([value for values in groups.values() for value in values]))
        self.optimizer = th.optim.Adam(self.parameters(), fused=True)

    def forward(self) -> dict[str, th.Tensor]:
        return dict(zip(self.sizes, (F.softplus(self.raw) + 1e-8).split(list(self.sizes.values())), strict=True))

    @th.no_grad()
    def bound(self) -> None:
        """Clamp the raw values from below, so that their gradient does not vanish."""
        self.raw.clamp_(min=_MIN_RAW)
