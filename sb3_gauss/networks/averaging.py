"""A moving average of a network's trained weights, which evens out the noise of the gradient steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch as th
from torch import nn

from sb3_gauss.networks.modes import has_replaced_method

MAX_SPAN = 2_500  # updates. A longer average can blend two gaits into one that falls
Module = TypeVar("Module", bound=nn.Module)
Result = TypeVar("Result")


def _weights(network: nn.Module) -> list[th.Tensor]:
    """Return what training changes: the parameters that are not frozen, and the statistics of batch norms."""
    found = [parameter.detach() for parameter in network.parameters() if parameter.requires_grad]
    return found + [
        buffer for name, buffer in network.named_buffers() if name.endswith(("running_mean", "running_var"))
    ]


def _flat(weight: th.Tensor) -> th.Tensor:
    return (weight if weight.is_contiguous() else weight.permute(weight.dim_order())).view(-1)


def _read(weights: list[th.Tensor]) -> th.Tensor:
    return th.cat([_flat(weight) for weight in weights]) if weights else th.zeros(0)


def _write(weights: list[th.Tensor], vector: th.Tensor) -> None:
    th.split_with_sizes_copy(vector, [weight.numel() for weight in weights], out=[_flat(x) for x in weights])
    th.clear_autocast_cache()  # the cache holds copies of the earlier weights


def _twin(network: Module, replace: Callable[[th.Tensor], th.Tensor]) -> Module:
    """Return a network, in eval mode, that has other tensors and shares all else with ``network``, as its hooks."""
    twins: dict[int, nn.Module] = {}

    def convert(part: Any) -> Any:
        if isinstance(part, nn.Module):
            if id(part) not in twins:
                twin = twins[id(part)] = object.__new__(type(part))
                twin.__dict__.update({name: convert(value) for name, value in part.__dict__.items()}, training=False)
                twin.__dict__.pop("uses_batch", None)  # another thread may be in a step
            return twins[id(part)]
        if isinstance(part, dict) and any(isinstance(value, nn.Module | th.Tensor) for value in part.values()):
            return {name: convert(value) for name, value in part.items()}
        if type(part) in (list, tuple):
            return type(part)(map(convert, part))
        return replace(part) if isinstance(part, th.Tensor) else part

    return convert(network)


class WeightAverage:
    """Keeps a network's trained weights and their average.

    The network holds its trained weights while it is in :meth:`training`, and the average at all other times. During
    training, :meth:`averaged` gives a twin that reads the average, so no step has to exchange the two. If other code
    changes the network's weights, training and the average start again from those.
    """

    _exchanges = 0  # counts their starts and their ends
    _twin_made_at = -1  # that count when the cached twin was begun. Another thread may finish it after an exchange

    def __init__(self) -> None:
        self.count = th.zeros((), dtype=th.long)  # the number of updates since the average started
        self.average, self.trained = th.zeros(0), th.zeros(0)
        self._training = self._updating = False
        self._cached_twin: nn.Module | None = None
        self._flat: list[th.Tensor] = []  # views of the weights that are being updated
        self._share = 0.0

    @contextmanager
    def training(self, network: nn.Module, resume: bool = True) -> Iterator[None]:
        """Give ``network`` its trained weights until the block ends. Without ``resume``, go on from the average."""
        if self._training:
            yield
            return
        self.count = self.count.cpu()  # `load` puts it on the model's device, where reading it is slow
        self._exchange(network, self.average if resume else None, self.trained)
        try:
            yield
        finally:
            self.end_training(network)

    def end_training(self, network: nn.Module) -> None:
        """Give ``network`` the average, if it holds its trained weights."""
        self._exchanges += self._exchanges % 2  # a copy may have been made during one
        if self._training:
            self._exchange(network, self.trained, self.average)
        self._updating, self._cached_twin, self._flat = False, None, []

    def _exchange(self, network: nn.Module, expected: th.Tensor | None, new: th.Tensor) -> None:
        weights = _weights(network)
        self._exchanges += 1
        try:
            if self.count and expected is not None and th.equal(_read(weights), expected):
                _write(weights, new)
            else:
                self.count.zero_()
            self._training = not self._training
        finally:
            self._exchanges += 1

    def compute(self, network: Module, function: Callable[[Module], Result]) -> Result:
        """Return ``function`` of the averaged network. It is repeated if another thread's training begins or ends."""
        while True:
            before = self._exchanges
            with self.averaged(network) as averaged:
                result = function(averaged)
            if before == self._exchanges and before % 2 == 0:
                return result

    @contextmanager
    def updating(self, network: nn.Module, share: float, untouched: bool = False) -> Iterator[None]:
        """Let ``network`` be updated in the block, which calls :meth:`add_update` after each update.

        :param share: the span of the average, as a share of the updates so far. With 0, there is no average
        :param untouched: whether it is known that no other code has run since the last such block
        """
        if not (untouched and self._flat and share):
            self._flat = [_flat(weight) for weight in _weights(network)] if share else []
            present = _read(self._flat)
            if not present.is_cpu and (present.shape, present.device) == (self.trained.shape, self.trained.device):
                # The device counts, so that the host need not wait. After 0, the next update replaces the average.
                self.count, self.trained = self.count.to(present.device) * (present == self.trained).all(), present
            elif not (self._flat and self.count and th.equal(present, self.trained)):
                self.count.zero_()
                self.average, self.trained = present.clone(), present
        self._share, self._updating, self._cached_twin = share, True, None
        try:
            yield
        except BaseException:  # Ctrl-C may fall between a step and its add_update, and that is no change by other code
            self.trained = _read(self._flat)
            raise
        finally:
            self._updating, self._cached_twin = False, None

    def add_update(self, applied: th.Tensor, moved: bool = True) -> None:
        """Count an update, which was ``applied`` or not, and in which the network may have ``moved``."""
        if self._flat:
            self.trained = th.cat(self._flat) if moved else self.trained
            self.count += 1
            if self.count.is_cpu:  # Python's arithmetic is faster than torch's
                span = min(self._share * self.count.item(), MAX_SPAN)
                self.average.lerp_(self.trained, applied / span if span > 1 else 1.0)
            else:
                spans = (self._share * self.count).clamp(max=MAX_SPAN)
                self.average.lerp_(self.trained, (applied / spans).masked_fill(spans <= 1, 1))

    def _is_set_aside(self, network: nn.Module) -> bool:
        """Tell whether ``network`` holds its trained weights, and there is an average of just those."""
        if not (self._training and self.count):
            return False
        trained = self.trained
        # Another thread may begin an update, or finish one, while the weights are read.
        return th.equal(_read(_weights(network)), trained) or self._updating or self.trained is not trained

    def views(self, network: nn.Module) -> dict[int, th.Tensor]:
        """Return the average of each weight by the weight's address, unless ``network`` holds the average itself."""
        if not self._is_set_aside(network):
            return {}
        weights = _weights(network)
        parts = self.average.split([weight.numel() for weight in weights])
        return {x.data_ptr(): part.as_strided(x.shape, x.stride()) for x, part in zip(weights, parts, strict=True)}

    @contextmanager
    def averaged(self, network: Module) -> Iterator[Module]:
        """Yield a network that computes with the average: ``network`` itself, or during training its twin."""
        now = self._exchanges
        twin: Any = self._cached_twin if self._twin_made_at == now else None
        if not self._is_set_aside(network):
            yield network
        elif twin is not None:
            yield twin
        elif any(map(has_replaced_method, network.modules())):
            weights = _weights(network)
            present = _read(weights)
            try:
                _write(weights, self.average)
                yield network
            finally:
                _write(weights, present)
        else:
            views = self.views(network)
            twin = _twin(network, lambda tensor: views.get(tensor.data_ptr(), tensor))
            self._cached_twin, self._twin_made_at = twin, now
            yield twin

    def change_both(self, network: Module, change: Callable[[Module], None]) -> None:
        """Call ``change``, which edits a network in place, for the weights that it holds and for their average."""
        views = self.views(network)
        if views:  # a frozen weight is the same in both, and must change only once
            change(_twin(network, lambda tensor: views.get(tensor.data_ptr(), tensor.detach().clone())))
        change(network)
        if views or self._updating:
            self.trained = _read(_weights(network))
