"""Compute a rollout's actions with a graph. On a single observation, torch's guards would cost all that it saves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch as th

from sb3_gauss.accelerate.graphs import Graphs
from sb3_gauss.accelerate.obstacles import obstacle
from sb3_gauss.accelerate.watch import Watch


class Acting:
    """Calls a method that maps observations to a list of tensors, without gradients.

    :param method: it is bound to the model
    :param unread: returns the parts of the model that the method does not depend on
    :param sets_mode: whether the method puts the networks in eval mode itself
    """

    def __init__(self, method: Any, unread: Callable[[], Iterable[object]], sets_mode: bool) -> None:
        self._method, self._unread, self._sets_mode = method, unread, sets_mode
        self._graphs: Graphs | None = None
        self._doubted = self._thorough = False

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

    def doubt(self, thorough: bool = True) -> None:
        """Note that a user's code has run. The next call checks the graph against the model.

        :param thorough: as for :meth:`Watch.has_changed`. It doubles the check's time
        """
        self._doubted, self._thorough = True, self._thorough or thorough

    def __call__(self, inputs: Any) -> Sequence[th.Tensor]:
        graphs = self._graphs
        if graphs is not None:
            if self._doubted:
                graphs.renew(None, self._watch, thorough=self._thorough)
            self._doubted = self._thorough = False
            if graphs.usable and (result := graphs.run(self._without_gradients, inputs)):
                return result[1]
        return self._without_gradients(inputs)[1]

    def _watch(self) -> Watch:
        return Watch([self._method], (), self._unread(), self._sets_mode)

    def _without_gradients(self, inputs: Any) -> tuple[None, list[th.Tensor]]:
        with th.no_grad():
            return None, self._method(inputs)
