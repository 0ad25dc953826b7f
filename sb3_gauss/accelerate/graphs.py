"""The direct graphs of one function of a model: one for each layout of its inputs, traced again when it has changed."""

import importlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch as th

from sb3_gauss.accelerate.watch import Watch

VERSIONS = 4  # of a function. After so many, it counts as one that keeps changing
_CALLS_PER_TRACE = 2000  # beyond those, tracing again must be this rare to be worth its second


def flatten(inputs: Any, tensors: list[th.Tensor]) -> Hashable:
    """Append the tensors in nested tuples and dicts to ``tensors``, and return a description of all else about them."""
    if isinstance(inputs, th.Tensor):
        tensors.append(inputs.contiguous())
        return inputs.shape, inputs.dtype
    if isinstance(inputs, dict):
        return tuple([(key, flatten(part, tensors)) for key, part in inputs.items()])
    if isinstance(inputs, tuple):
        return tuple([part if part is None else flatten(part, tensors) for part in inputs])
    return inputs


def _unflatten(like: Any, tensors: Iterator[th.Tensor]) -> Any:
    if isinstance(like, dict):
        return {key: _unflatten(part, tensors) for key, part in like.items()}
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(_unflatten(part, tensors) for part in like)
    return next(tensors) if isinstance(like, th.Tensor) else like


class Graphs:
    """Runs a function as a direct graph for as long as that is safe. :attr:`usable` says whether it is.

    :param announce: is called before anything is compiled
    """

    def __init__(self, announce: Callable[[], None]) -> None:
        self.usable = False
        self._announce = announce
        self._definition: object = None
        self._watch: Watch | None = None
        self._by_layout: dict[Hashable, tuple[Any, Any]] = {}
        self._keys: set[str] = set()
        self._n_calls = self._n_watches = self._n_versions = 0
        self._is_new_version = False

    def is_stale(self, definition: object, classes: bool = True) -> bool:
        """Tell whether the function's ``definition``, or something that it reads, has changed since :meth:`start`."""
        if self._n_watches > VERSIONS + self._n_calls / _CALLS_PER_TRACE:
            self.usable = False  # for good. torch's guards know which changes matter
            return False
        return self._watch is None or definition != self._definition or self._watch.has_changed(classes)

    def start(self, definition: object, watch: Watch) -> None:
        """Forget the graphs. New ones hold until ``watch`` sees a change."""
        self._definition, self._watch = definition, watch
        self.usable, self._is_new_version = watch.is_plain, False
        self._n_watches += 1
        self._by_layout.clear()

    def run(
        self, function: Callable[[Any], tuple[Any, list[Any]]], inputs: Any
    ) -> tuple[Any, Sequence[th.Tensor]] | None:
        """Return ``function(inputs)``, or None if it has no direct graph.

        :param function: returns a constant, such as the names of its results, and a list of tensors
        """
        tensors: list[th.Tensor] = []
        layout = flatten(inputs, tensors)
        found = self._by_layout.get(layout) or self._trace(function, inputs, tensors, layout)
        self._n_calls += 1
        return found and (found[0], found[1](tensors))

    def _trace(self, function: Callable[..., Any], inputs: Any, tensors: list[th.Tensor], layout: Hashable) -> Any:
        constants = []

        def flat_function(*flat: th.Tensor) -> list[th.Tensor]:
            constant, outputs = function(_unflatten(inputs, iter(flat)))
            constants.append(constant)
            return [output.detach().clone(memory_format=th.contiguous_format) for output in outputs]

        direct = importlib.import_module("sb3_gauss.accelerate.direct")  # lazily, because that takes seconds
        try:
            graph = direct.Graph(flat_function, tensors, self._announce)
        except Exception:  # the guarded path either copes, or meets the error again and explains it
            if __import__("os").environ.get("DEBUG"):
                raise
            self.usable = False
            return None
        if graph.key not in self._keys and not self._is_new_version:
            self._n_versions, self._is_new_version = self._n_versions + 1, True
        self._keys.add(graph.key)
        self._by_layout[layout] = constants[0], graph
        return self._by_layout[layout]

    @property
    def keeps_changing(self) -> bool:
        """Whether so many changes have each needed new code that compiling again is not worth it."""
        return self._n_versions >= VERSIONS
