"""Keep a network at a moving average of its trained weights, which evens out the noise of the gradient steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

MAX_SPAN = 10_000  # updates
#: To be called after each update, with a boolean tensor that tells whether the update was applied.
AddUpdate = Callable[[th.Tensor], None]


def _weights(network: nn.Module) -> list[th.Tensor]:
    """Return flat views of what training changes: the parameters that are not frozen, and batch norms' statistics."""
    found = [parameter.detach() for parameter in network.parameters() if parameter.requires_grad]
    found += [buffer for name, buffer in network.named_buffers() if name.endswith(("running_mean", "running_var"))]
    return [(x if x.is_contiguous() else x.permute(x.dim_order())).view(-1) for x in found]


def _write(weights: list[th.Tensor], vector: th.Tensor) -> None:
    th.split_with_sizes_copy(vector, [weight.numel() for weight in weights], out=weights)
    th.clear_autocast_cache()  # the cache holds copies of the earlier weights


class WeightAverage:
    """Lets a network hold its trained weights while it explores or learns, and their average at all other times.

    So whatever reads the network, such as ``predict`` or an export, gets the average. If other code changes the
    network's weights, training and the average start again from those.
    """

    def __init__(self, device: th.device) -> None:
        self.count = th.zeros((), dtype=th.long)  # the number of updates since the average started
        self.average, self.trained = th.zeros(0, device=device), th.zeros(0, device=device)
        self._swapped = False  # whether the average is set aside, while the network has its trained weights

    def restart(self) -> None:
        """Let training and the average start again from the weights that the network holds."""
        self.count.zero_()

    @contextmanager
    def trained_weights(self, network: nn.Module, share: float) -> Iterator[AddUpdate]:
        """Give ``network`` its trained weights until the block ends.

        :param share: the span of the average, as a share of the updates so far. With 0, the network is left alone
        """
        if not (weights := _weights(network) if share else []):
            self.restart()
            yield lambda applied: None
            return
        average = th.cat(weights)
        if not (self.count and th.equal(average, self.average)):
            self.restart()

        def add_update(applied: th.Tensor) -> None:
            self.count = self.count.cpu() + 1  # `load` puts it on the model's device, where reading it is slow
            span = min(share * self.count.item(), MAX_SPAN)
            self.average.lerp_(th.cat(weights), applied / span if span > 1 else 1.0)

        self.average, self._swapped = average, True
        try:
            if self.count:
                _write(weights, self.trained)
            yield add_update
        finally:
            self._swapped = False
            if self.count:
                self.trained = th.cat(weights)
                _write(weights, self.average)

    def change_both(self, network: nn.Module, change: Callable[[], None]) -> None:
        """Call ``change``, which edits ``network`` in place, for the weights that it holds and for their average."""
        if self._swapped and self.count:
            tensors = [tensor.detach() for tensor in (*network.parameters(), *network.buffers())]
            held = [tensor.clone() for tensor in tensors]  # with the frozen ones, which must change only once
            _write(weights := _weights(network), self.average)
            change()
            self.average = th.cat(weights)
            for tensor, value in zip(tensors, held, strict=True):
                tensor.copy_(value)
        change()
