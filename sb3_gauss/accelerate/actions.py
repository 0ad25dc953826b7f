"""Compute a rollout's actions with a graph. On a single observation, torch's guards would cost all that it saves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch as th

from sb3_gauss.accelerate.graphs import Graphs
from sb3_gauss.accelerate.obstacles import obstacle
from sb3_gauss.accelerate.watch import Watch


class Acting:
    """Calls a method that maps observations to a list of tensors, without gradients.

    :param method: it is bound to the model, and sets the mode of the networks itself
    :param unread: returns the parts of the model that the method does not depend on
    """

    def __init__(self, method: Any, unread: Callable[[], Iterable[object]]) -> None:
        self._method, self._unread = method, unread
        self._graphs: Graphs | None = None
        self._doubted = self._classes_doubted = False

    def __getstate__(self) -> dict[str, Any]:  # a graph cannot be pickled
        return {**vars(self), "_graphs": None}

    def use_graph(self, announce: Callable[[], None] | None) -> None:
        """Use a graph from now on, whenever there can be one. ``announce`` is as for :class:`Graphs`."""
        if self._graphs is None:
            self._graphs = Graphs(announce)
        self.doubt()

    def compile_if_possible(self, device: th.device, announce: Callable[[], None]) -> None:
        """Use a compiled graph from now on, if this machine can build one."""
        if self._graphs or (device.type == "cpu" and not obstacle(device)):
            self.use_graph(announce)

    def use_python(self) -> None:
        """Call the method itself from now on."""
        self._graphs = None

    def doubt(self, classes: bool = True) -> None:
        """Note that a user's code has run. The next call checks the graph against the model.

        :param classes: whether to look for a method that was replaced on a class too, which doubles the check's time
        """
        self._doubted, self._classes_doubted = True, self._classes_doubted or classes

    def __call__(self, inputs: Any) -> Sequence[th.Tensor]:
        graphs = self._graphs
        if graphs is not None:
            if self._doubted and graphs.is_stale(None, self._classes_doubted) and not graphs.keeps_changing:
                graphs.start(None, Watch([self._method], (), self._unread()))
            self._doubted = self._classes_doubted = False
            if graphs.usable and (result := graphs.run(self._without_gradients, inputs)):
                return result[1]
        return self._without_gradients(inputs)[1]

    def _without_gradients(self, inputs: Any) -> tuple[None, list[th.Tensor]]:
        with th.no_grad():
            return None, self._method(inputs)
