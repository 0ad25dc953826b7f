"""Keep a network at a moving average of its trained weights, which evens out the noise of the gradient steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

from sb3_gauss.networks.batch_norm import batch_norms

MAX_SPAN = 10_000  # updates


def _weights(network: nn.Module) -> list[th.Tensor]:
    """Return flat views of what training changes: the parameters that are not frozen, and batch norms' statistics."""
    found = [parameter.detach() for parameter in network.parameters() if parameter.requires_grad]
    norms = batch_norms(network)
    found += [norm.running_mean for norm in norms] + [norm.running_var for norm in norms]
    return [(x if x.is_contiguous() else x.permute(x.dim_order())).view(-1) for x in found]


def _write(weights: list[th.Tensor], vector: th.Tensor) -> None:
    th.split_with_sizes_copy(vector, [weight.numel() for weight in weights], out=weights)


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
    def trained_weights(self, network: nn.Module, share: float) -> Iterator[Callable[[], None]]:
        """Give ``network`` its trained weights until the block ends. Yield a function to call after an update of them.

        :param share: the span of the average, as a share of the updates so far. With 0, the network is left alone
        """
        if not (weights := _weights(network) if share else []):
            self.count.zero_()
            yield lambda: None
            return
        average = th.cat(weights)
        if (trained := self._trained_behind(average)) is None:
            self.count.zero_()
        else:
            _write(weights, trained)

        def add_to_average() -> None:
            self.count += 1
            span = min(max(share * self.count.item(), 1), MAX_SPAN)
            self.trained = th.cat(weights)
            self.average = average.lerp_(self.trained, 1 / span)

        try:
            yield add_to_average
        finally:
            _write(weights, average)

    def _trained_behind(self, average: th.Tensor) -> th.Tensor | None:
        """Return the trained weights of a network that holds ``average``, or None if it has to start again."""
        if not self.count or average.shape != self.average.shape:  # a layer may have been added or frozen
            return None
        if not (distance := th.dist(average, self.average).item()):
            return self.trained
        return self.trained + (average - self.average) if distance < th.dist(self.trained, self.average) else None
