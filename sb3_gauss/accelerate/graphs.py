"""The graphs of one function of a model: one for each layout of its inputs, traced again when the model has changed."""

import importlib
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch as th

from sb3_gauss.accelerate.settings import without_collector
from sb3_gauss.accelerate.watch import Watch

VERSIONS = 4  # of a function. After so many, it counts as one that keeps changing
_CALLS_PER_TRACE = 2000  # beyond those, tracing again must be this rare to be worth its second
#: Returns a constant, such as the names of its results, and a list of tensors.
Function = Callable[[Any], tuple[Any, list[th.Tensor]]]


def _flatten(inputs: Any, tensors: list[th.Tensor]) -> Hashable:
    """Append the tensors in nested tuples and dicts to ``tensors``, and return a description of all else about them."""
    if isinstance(inputs, th.Tensor):
        tensors.append(inputs.contiguous())
        return inputs.shape, inputs.dtype
    if isinstance(inputs, dict):
        return tuple([(key, _flatten(part, tensors)) for key, part in inputs.items()])
    if isinstance(inputs, tuple):
        return tuple([part if part is None else _flatten(part, tensors) for part in inputs])
    return inputs


def _unflatten(like: Any, tensors: Iterator[th.Tensor]) -> Any:
    if isinstance(like, dict):
        return {key: _unflatten(part, tensors) for key, part in like.items()}
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(_unflatten(part, tensors) for part in like)
    return next(tensors) if isinstance(like, th.Tensor) else like


def lazily(name: str) -> Any:
    """Return a module of this folder that is not imported with the package, because torch's compiler takes seconds."""
    return importlib.import_module(f"sb3_gauss.accelerate.{name}")


class Graphs:
    """Runs a function as a graph without guards for as long as that is safe. :attr:`usable` says whether it is.

    :param announce: is called before code is compiled. With None, no code is generated, and the graph is replayed
    """

    def __init__(self, announce: Callable[[], None] | None) -> None:
        self.usable = False
        self.keeps_changing = False  # whether it has needed new code so often that no more is compiled
        self._announce = announce
        self._definition: object = None
        self._watch: Watch | None = None
        self._by_layout: dict[Hashable, tuple[Any, Callable[..., Any]]] = {}
        self._seen: set[int] = set()  # the hash of each graph so far
        self._n_calls = self._n_watches = 0

    def renew(self, definition: object, watch: Callable[[], Watch], thorough: bool = True) -> None:
        """Forget the graphs if the function's ``definition``, or something that it reads, has changed.

        New ones then hold until a new ``watch()`` sees a change. While changes come too often for that, there are none.
        """
        self._n_calls += 1
        if self._watch and definition == self._definition and not self._watch.has_changed(thorough):
            return
        self._by_layout.clear()
        self._watch, self.usable = None, False
        if self._n_watches <= 2 * VERSIONS + self._n_calls / _CALLS_PER_TRACE:
            self._definition, self._watch = definition, watch()
            self.usable = self._watch.is_plain
            self._n_watches += 1

    def run(self, function: Function, inputs: Any) -> tuple[Any, Sequence[th.Tensor]] | None:
        """Return ``function(inputs)``, or None if it turns out to have no graph."""
        tensors: list[th.Tensor] = []
        layout = _flatten(inputs, tensors)
        self._n_calls += 1
        try:
            if layout not in self._by_layout:
                self._by_layout[layout] = self._build(function, inputs, tensors)
            constant, call = self._by_layout[layout]
            return constant, call(tensors)
        except Exception:  # the caller's next choice either copes, or meets the error again and explains it
            logging.getLogger(__name__).debug("A graph has failed.", exc_info=True)
            self.usable = False
            return None

    @without_collector()
    def _build(self, function: Function, inputs: Any, tensors: list[th.Tensor]) -> tuple[Any, Callable[..., Any]]:
        constants, examples = [], [th.empty(x.shape, dtype=x.dtype) for x in tensors]

        def flat_function(*flat: th.Tensor) -> list[th.Tensor]:
            constant, outputs = function(_unflatten(inputs, iter(flat)))
            constants.append(constant)
            if self._announce is None:
                return outputs
            return [output.detach().clone(memory_format=th.contiguous_format) for output in outputs]  # and no views

        graph, bound = lazily("tracing").trace(flat_function, examples)
        if self._announce is None:
            return constants[0], lazily("tracing").replay(graph, bound)
        self._seen.add(hash((str(graph), *(x.shape for x in examples))))
        self.keeps_changing = len(self._seen) > VERSIONS + 1  # PPO's last minibatch may need one of its own
        if self.keeps_changing:
            raise NotImplementedError("the function keeps changing")
        return constants[0], lazily("direct").generate(graph, examples, bound, self._announce)
