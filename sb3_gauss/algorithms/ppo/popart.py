"""Let a critic learn standardised returns while it predicts in the reward's units (PopArt, van Hasselt et al. 2016)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn


@contextmanager
def standardized(layer: Any, mean: float, std: float) -> Iterator[None]:
    """Rescale a critic's output layer to predict ``(value - mean) / std`` until the block ends.

    The optimizer then works in standardised units, while all other code sees a plain network in the reward's units.
    """
    if not all(isinstance(getattr(layer, name, None), nn.Parameter) for name in ("weight", "bias")):
        raise ValueError("normalize_returns needs value_net to end in a plain Linear. Pass normalize_returns=False.")
    with th.no_grad():
        layer.weight.div_(std)
        layer.bias.sub_(mean).div_(std)
    try:
        yield
    finally:
        with th.no_grad():
            layer.weight.mul_(std)
            layer.bias.mul_(std).add_(mean)
