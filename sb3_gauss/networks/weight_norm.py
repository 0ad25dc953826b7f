"""Weight normalisation by projection, which keeps the effective learning rate from falling as the weights grow."""

from collections.abc import Iterable

import torch as th
from torch import nn


@th.no_grad()
def project_weights(layers: Iterable[nn.Module], shrink_only: bool = False) -> None:
    """Scale each unit's incoming weights to norm 1, in every linear layer among ``layers``.

    A weight that is frozen, or computed by a parametrisation such as ``spectral_norm``, is left alone.

    :param shrink_only: whether to leave units whose norm is below 1 as they are
    """
    for layer in layers:
        for name, weight in layer.named_parameters(recurse=False) if isinstance(layer, nn.Linear) else ():
            if name == "weight" and weight.requires_grad:
                weight.mul_(weight.square().sum(1, keepdim=True).clamp(min=1 if shrink_only else 1e-24).rsqrt())
