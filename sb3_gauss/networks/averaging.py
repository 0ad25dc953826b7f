"""Keep a network at a moving average of its trained weights, which evens out the noise of the gradient steps."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

from sb3_gauss.networks.batch_norm import BatchNorm

MAX_SPAN = 10_000  # updates


def _weights(network: nn.Module) -> list[th.Tensor]:
    """Return the tensors that training changes: the parameters that are not frozen, and the batch norms' statistics."""
    found = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return found + [x for norm in network.modules() if isinstance(norm, BatchNorm) for x in norm.buffers()]


@th.no_grad()
def _read(weights: list[th.Tensor]) -> th.Tensor:
    return th.cat([weight.ravel() for weight in weights])


@th.no_grad()
def _write(weights: list[th.Tensor], vector: th.Tensor) -> None:
    for weight, part in zip(weights, vector.split([weight.numel() for weight in weights]), strict=True):
        weight.copy_(part.view_as(weight))


class WeightAverage:
    """Lets a network hold its trained weights while it explores or learns, and their average at all other times.

    So whatever reads the network, such as ``predict`` or an export, gets the average. If other code changes the
    network, the trained weights change by as much. If that change is larger than their distance from the average, as
    when weights are loaded, the average starts again from the network as it is.
    """

    def __init__(self, device: th.device) -> None:
        self.count = th.zeros((), dtype=th.long)  # the number of updates since the average started
        self.average, self.trained = th.zeros(0, device=device), th.zeros(0, device=device)

    @contextmanager
    def trained_weights(self, network: nn.Module, share: float, update: bool = False) -> Iterator[None]:
        """Give ``network`` its trained weights until the block ends.

        :param share: the span of the average, as a share of the updates so far. With 0, the network is left alone
        :param update: whether the block trains the network, so that the result has to be added to the average
        """
        if not (weights := _weights(network) if share else []):
            self.count.zero_()
            yield
            return
        average = _read(weights)
        if (trained := self._trained_behind(average)) is None:
            self.count.zero_()
        else:
            _write(weights, trained)
        try:
            yield
        finally:
            if update:
                self.count += 1
                span = min(max(share * self.count.item(), 1), MAX_SPAN)
                self.trained = _read(weights)
                self.average = average = average.lerp(self.trained, 1 / span)
            _write(weights, average)

    def _trained_behind(self, average: th.Tensor) -> th.Tensor | None:
        """Return the trained weights of a network that holds ``average``, or None if it has to start again."""
        if not self.count or average.shape != self.average.shape:  # a layer may have been added or frozen
            return None
        if th.equal(average, self.average):
            return self.trained
        change = average - self.average
        return self.trained + change if change.norm() < th.dist(self.trained, self.average) else None
