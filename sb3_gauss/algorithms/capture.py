"""Record a computation as a flat list of torch operators, and replay it: a CUDA graph's idea, on the CPU.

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

#: Takes tensors (in tuples and dicts), may set ``.grad`` of some parameters, and returns named tensors.
Computation = Callable[[Any], dict[str, th.Tensor]]


def is_available() -> bool:
    """Tell whether this version of torch has the private names that recording and replaying use."""
    needed = [
        (th._C, "_AutoDispatchBelowADInplaceOrView"),
        (RemovableHandle, "next_id"),
        (nn.modules.module, "_global_backward_pre_hooks"),
        *((th.ops.aten.detach.default, name) for name in ("_op", "_schema", "is_view")),
    ]
    return all(hasattr(owner, name) for owner, name in needed)


class Recorder(TorchDispatchMode):
    """Runs each operator, and writes it as a line of Python. Weights and buffers enter by reference."""

    def __init__(self, inputs: Sequence[th.Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.viewed: list[th.Tensor] = []  # the weights and buffers of which `constants` holds a view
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

    def _alias(self, tensor: th.Tensor, name: str) -> None:
        self._alive.append(tensor)
        self._names[id(tensor)] = name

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
        several = isinstance(result, list | tuple)
        results = result if several else [result]
        arguments = [*map(self.expression, _numbers_as_tensors(func, args, result))]
        arguments += (f"{key}={self.expression(value)}" for key, value in kwargs.items())

        if func is th.ops.aten.detach.default:  # a replay has no graph to detach from
            self._alias(result, arguments[0])
        elif func.is_view and arguments[0] in self.constants:  # as a weight's transpose: make it once
            self.viewed.append(self.constants[arguments[0]])
            views = func(args[0].detach(), *args[1:], **kwargs)  # of our own: autograd goes on to use the results
            for tensor, view in zip(results, views if several else [views], strict=True):
                self._alias(tensor, self.expression(view))
        else:
            is_new = not (func.is_view or func._schema.is_mutable)
            targets = ", ".join(self._define(tensor, is_new) for tensor in results)
            self.lines.append(f"{targets}{',' * several} = {self.expression(func._op)}({', '.join(arguments)})")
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
    """Calls a computation, and replays it instead once its settings have stayed the same for a while.

    It is never replayed while one of ``modules`` or of the parameters has a hook: that Python must run each time.
    """

    def __init__(self, modules: Sequence[nn.Module] = ()) -> None:
        self._modules = modules
        self._settings: Any = None
        self._calls = 0
        self._replay: Callable[..., Any] | None = None
        self._names: list[str] = []
        self._viewed: list[th.Tensor] = []
        self._addresses: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_settings": None, "_replay": None, "_viewed": []}  # a copy has weights of its own

    def __call__(
        self, function: Computation, inputs: Any, parameters: Sequence[th.Tensor], settings: Hashable
    ) -> dict[str, th.Tensor]:
        """Do what ``function(inputs)`` does. ``settings`` has the Python values that it reads."""
        tensors = _leaves(inputs)
        wanted = [parameter.requires_grad and id(parameter) for parameter in parameters]
        hooks_ever_added = RemovableHandle.next_id
        current = settings, [(tensor.shape, tensor.dtype) for tensor in tensors], wanted, hooks_ever_added
        moved = list(map(th.Tensor.data_ptr, self._viewed)) != self._addresses  # as by `weight.data = ...`
        if moved or current != self._settings:
            self._settings, self._calls, self._replay, self._viewed, self._addresses = current, 0, None, [], []
        self._calls += 1

        if self._replay is not None:
            with th._C._AutoDispatchBelowADInplaceOrView():
                gradients, values = self._replay(*tensors)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            return dict(zip(self._names, values, strict=True))
        if self._calls != EAGER_CALLS or _has_hooks(self._modules, parameters):
            return function(inputs)
        with Recorder(tensors) as recorder:
            stats = function(inputs)
        self._names, self._viewed = list(stats), recorder.viewed
        self._addresses = list(map(th.Tensor.data_ptr, self._viewed))
        self._replay = recorder.compile([[parameter.grad for parameter in parameters], list(stats.values())])
        return stats


def _numbers_as_tensors(func: Any, args: Sequence[Any], result: Any) -> Sequence[Any]:
    """In ``2 * x``, torch makes a float64 tensor of the 2 and casts it, which takes longer than the product."""
    if not (isinstance(result, th.Tensor) and result.dtype == th.float32):
        return args
    takes_tensor = (isinstance(argument.type, th.TensorType) for argument in func._schema.arguments)
    return [
        th.tensor(value, dtype=th.float32) if wanted and isinstance(value, int | float) else value
        for value, wanted in zip(args, takes_tensor, strict=False)
    ]


def _leaves(inputs: Any) -> list[th.Tensor]:
    if isinstance(inputs, th.Tensor):
        return [inputs]
    parts = [inputs[key] for key in sorted(inputs)] if isinstance(inputs, dict) else inputs
    return [leaf for part in parts for leaf in _leaves(part)]


def _has_hooks(modules: Sequence[nn.Module], parameters: Sequence[th.Tensor]) -> bool:
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    on_one = any(getattr(module, kind) for module in modules for kind in kinds)
    on_all = any(getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    return on_one or on_all or has_gradient_hooks(parameters)
