"""Record a gradient computation as a flat list of torch operators, and replay it: a CUDA graph's idea, on the CPU.

The matrix products push all else out of the caches, so the Python of modules, distributions and autograd is slow
between them. A replay runs the same operators on the same weights without any of it.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch as th
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.hooks import RemovableHandle

from sb3_gauss.networks.kernels import has_gradient_hooks

EAGER_CALLS = 10  # with unchanged settings, before a recording is worth its cost

#: Takes tensors (in tuples and dicts), sets ``.grad`` of some parameters, and returns named scalars.
Gradients = Callable[[Any], dict[str, th.Tensor]]


class Recorder(TorchDispatchMode):
    """Runs each operator, and writes it as a line of Python. Weights and buffers enter by reference."""

    def __init__(self, inputs: Sequence[th.Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.faithful = True  # a replay would do what this run did
        self._names: dict[int, str] = {}
        self._alive: list[th.Tensor] = []  # so that no id or address is used twice
        self._new_storages: set[int] = set()
        self.arguments = [self._define(tensor, is_new=True) for tensor in inputs]

    def _define(self, tensor: Any, is_new: bool) -> str:
        if not isinstance(tensor, th.Tensor):
            self.faithful &= tensor is None  # a number that was read from a tensor could steer the Python code
            return "_"
        self._alive.append(tensor)
        if is_new:
            self._new_storages.add(tensor.untyped_storage().data_ptr())
        self._names[id(tensor)] = name = f"t{len(self._alive)}"
        return name

    def expression(self, value: Any) -> str:
        """Return how the replay refers to ``value``."""
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.expression, value))}]"
        if isinstance(value, th.Tensor):
            if id(value) in self._names:
                return self._names[id(value)]
            self.faithful &= value.untyped_storage().data_ptr() not in self._new_storages  # an alias that was not seen
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        arguments = ", ".join([*map(self.expression, args), *(f"{k}={self.expression(v)}" for k, v in kwargs.items())])
        if func is th.ops.aten.detach.default:  # a replay has no graph to detach from
            self._alive.append(result)
            self._names[id(result)] = arguments
            return result
        several, is_new = isinstance(result, list | tuple), not (func.is_view or func._schema.is_mutable)
        targets = ", ".join(self._define(tensor, is_new) for tensor in (result if several else [result]))
        self.lines.append(f"{targets}{',' * several} = {self.expression(func._op)}({arguments})")
        return result

    def compile(self, outputs: Sequence[Any]) -> Callable[..., Any] | None:
        """Return a function from the inputs to ``outputs``, or None if it would not be faithful."""
        lines = [*self.lines, f"return {self.expression(outputs)}"]
        last_use = {name: i for i, line in enumerate(lines) for name in re.findall(r"\bt\d+\b", line)}
        for name, i in last_use.items():  # freed early, a tensor's memory is used again while it is in cache
            lines[i] += f"; del {name}"
        exec("\n    ".join([f"def replay({', '.join(self.arguments)}):", *lines]), self.constants)
        return self.constants["replay"] if self.faithful else None


class Captured:
    """Calls ``function``, and replays it instead once its settings have stayed the same for a while.

    It is never replayed while one of ``modules`` or of the parameters has a hook: that Python must run each time.
    """

    def __init__(self, function: Gradients, modules: Sequence[nn.Module] = ()) -> None:
        self.function = function
        self._modules = modules
        self._settings: Any = None
        self._calls = 0
        self._replay: Callable[..., Any] | None = None
        self._names: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_settings": None, "_replay": None}  # a copy must not compute with our weights

    def __call__(self, inputs: Any, parameters: Sequence[th.Tensor], settings: Hashable) -> dict[str, th.Tensor]:
        """Set the gradients and return the statistics. ``settings`` has the Python values that ``function`` reads."""
        tensors = _leaves(inputs)
        wanted = [parameter.requires_grad and id(parameter) for parameter in parameters]
        hooks_ever_added = RemovableHandle.next_id
        if (current := (settings, tensors[0].shape, tensors[0].dtype, wanted, hooks_ever_added)) != self._settings:
            self._settings, self._calls, self._replay = current, 0, None
        self._calls += 1

        if self._replay is not None:
            with th.no_grad():
                gradients, values = self._replay(*tensors)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            return dict(zip(self._names, values, strict=True))
        if self._calls != EAGER_CALLS or _has_hooks(self._modules, parameters):
            return self.function(inputs)
        with Recorder(tensors) as recorder:
            stats = self.function(inputs)
        self._names = list(stats)
        self._replay = recorder.compile([[parameter.grad for parameter in parameters], list(stats.values())])
        return stats


def _leaves(inputs: Any) -> list[th.Tensor]:
    if isinstance(inputs, th.Tensor):
        return [inputs]
    return [leaf for part in (inputs.values() if isinstance(inputs, dict) else inputs) for leaf in _leaves(part)]


def _has_hooks(modules: Sequence[nn.Module], parameters: Sequence[th.Tensor]) -> bool:
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    on_one = any(getattr(module, kind) for module in modules for kind in kinds)
    on_all = any(getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    return on_one or on_all or has_gradient_hooks(parameters)
