"""Batch normalisation whose running statistics survive a bad batch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch as th
from torch import nn
from torch.nn import functional as F


class BatchNorm(nn.Module):
    """``nn.BatchNorm1d`` for ``[B, F]``, with no integer counter. Statistics that are not finite are not tracked.

    It uses a batch's statistics only within :func:`batch_statistics`. Train mode alone does not make it, so that a
    user's call on a single row cannot spoil them.
    """

    momentum, eps = 0.01, 1e-3
    uses_batch = 0  # or the thread for which it does. Another may be predicting meanwhile

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(th.ones(width)), nn.Parameter(th.zeros(width))
        self.running_mean, self.running_var = nn.Buffer(th.zeros(width)), nn.Buffer(th.ones(width))
        self.register_load_state_dict_post_hook(_keep_variance_positive)

    def forward(self, x: th.Tensor) -> th.Tensor:
        x = x.to(self.weight.dtype)  # under autocast
        if not (self.uses_batch and (th.compiler.is_dynamo_compiling() or self.uses_batch == threading.get_ident())):
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        rows = x.shape[0]
        mean = x.sum(0) / rows
        centred = x - mean
        var = centred.square().sum(0) / rows
        with th.no_grad():
            for running, new in ((self.running_mean, mean), (self.running_var, var * (rows / max(rows - 1, 1)))):
                running.copy_(th.where(var.isfinite(), running.lerp(new, self.momentum), running))
        return th.addcmul(self.bias, centred, self.weight * (var + self.eps).rsqrt())


def _keep_variance_positive(layer: BatchNorm, _: object) -> None:
    layer.running_var.abs_()  # an evolution strategy may have added noise to the whole state dict


def batch_norms(network: nn.Module) -> list[BatchNorm]:
    """Return the layers of this kind in ``network``."""
    return [module for module in network.modules() if isinstance(module, BatchNorm)]


@contextmanager
def batch_statistics(layers: list[BatchNorm]) -> Iterator[None]:
    """Make ``layers`` use and track each batch's statistics until the block ends."""
    for layer in layers:
        layer.uses_batch = threading.get_ident()
    try:
        yield
    finally:
        for layer in layers:
            del layer.uses_batch


@th.no_grad()
def track_statistics(layers: list[BatchNorm], forward: Callable[[], object]) -> None:
    """Let ``layers`` track the batch of ``forward``, and change their weights so that they compute what they did."""
    before = [(layer.running_mean.clone(), layer.weight / (layer.running_var + layer.eps).sqrt()) for layer in layers]
    with batch_statistics(layers):
        forward()
    for layer, (mean, gain) in zip(layers, before, strict=True):
        layer.bias.addcmul_(gain, layer.running_mean - mean)
        layer.weight.copy_(gain * (layer.running_var + layer.eps).sqrt())
