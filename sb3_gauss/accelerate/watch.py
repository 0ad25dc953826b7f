"""Tell whether a method of a model runs only code that we know, and whether anything that it reads has changed since.

A direct graph replays no Python. It would miss the side effects of a user's hook, and any attribute that is set or any
tensor that is swapped after it was traced. A :class:`Watch` is what makes it safe to call one.
"""

import copy
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

import torch as th
from stable_baselines3.common.distributions import Distribution
from torch import nn
from torch.nn.modules import module as torch_module

from sb3_gauss.accelerate.optimizer import is_plain_adam

_OUR_PACKAGES = {"sb3_gauss", "stable_baselines3", "torch", *sys.stdlib_module_names}
# The rest of torch includes pruning and parametrisations, which work by side effects.
_PLAIN_CLASSES = ("sb3_gauss.", "stable_baselines3.common.", "torch.nn.modules.", "builtins.")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_CONTENTS = ("_parameters", "_buffers", "_modules")
_gradient_settings = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


def is_plain(value: object) -> bool:
    """Tell whether calling ``value`` runs only code of this package, SB3 or torch. Data counts as plain."""
    value = getattr(value, "fget", None) if isinstance(value, property) else getattr(value, "__func__", value)
    if isinstance(value, FunctionType):  # a decorator, such as torch.no_grad, must not hide what it wraps
        package = value.__globals__.get("__name__", "").partition(".")[0]
        return package in _OUR_PACKAGES and is_plain(getattr(value, "__wrapped__", None))
    if isinstance(value, partial):
        return is_plain(value.func)
    return isinstance(value, type) or not callable(value) or _is_plain_class(type(value))


def _is_plain_class(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(_PLAIN_CLASSES)


def _global_state() -> tuple[object, ...]:
    """Return the settings of torch that change what a step computes, or that expect to see its operations."""
    hooked = (
        torch_module._has_any_global_hook() or th._C._len_torch_dispatch_stack() or th._C._len_torch_function_stack()
    )
    return bool(hooked or th.is_autocast_enabled("cpu") or th.is_anomaly_enabled()), th.get_num_threads()


def probe() -> None:
    """Read each private name of torch that a watch needs, so that one which has gone raises an ``AttributeError``."""
    layer = nn.Linear(1, 1, device="meta")
    _ = _global_state(), _gradient_settings(layer.weight), attrgetter(*_HOOKS, *_CONTENTS)(layer)
    is_plain_adam(th.optim.Adam(layer.parameters()))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _reachable(kind: type, functions: Iterable[Any]) -> set[str]:
    """Return every name that ``functions`` mention, or the methods and properties of ``kind`` that those lead to."""
    names: set[str] = set()
    queue = list(functions)
    while queue:
        function: Any = queue.pop()
        function = function.fget if isinstance(function, property) else getattr(function, "__func__", function)
        if hasattr(function, "__wrapped__"):
            queue.append(function.__wrapped__)
        elif isinstance(function, FunctionType):
            new = {function.__name__, *_names_in(function.__code__)} - names
            names |= new
            queue += [vars(base)[name] for base in kind.__mro__ for name in new if name in vars(base)]
    return names


class _Same:
    """Equals only the tensor that it holds. A tensor of one element would equal any other with its value."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: th.Tensor) -> None:
        self.tensor = tensor

    def __eq__(self, other: object) -> bool:
        return other is self.tensor


class Watch:
    """Copies of all the attributes that some methods of a model can read, to compare with the live ones.

    Python compares whole lists and dicts in C, and identical objects at no cost, so a check takes microseconds.

    :param methods: bound methods of one model
    :param optimizers: those that the methods step
    :param ignored: objects that the methods do not depend on
    :param sets_mode: whether the methods' caller sets train or eval mode, so that a change of mode is none
    """

    def __init__(
        self,
        methods: Sequence[Any],
        optimizers: Iterable[th.optim.Optimizer],
        ignored: Iterable[object],
        sets_mode: bool = True,
    ) -> None:
        self._globals, self._sets_mode = _global_state(), sets_mode
        #: Whether all the code that the methods can run is this package's, SB3's or torch's.
        self.is_plain = not self._globals[0]
        self._seen = set(map(id, ignored))
        self._empty: list[dict[Any, Any]] = []
        self._live: list[Any] = []
        self._copies: list[Any] = []
        self._classes: dict[type, dict[str, Any]] = {}
        self._tensors: list[th.Tensor] = []

        owner = self._owner = methods[0].__self__
        self._names = sorted(_reachable(type(owner), methods))
        self._attributes = [self._copy(value) for value in map(vars(owner).get, self._names)]
        for base in type(owner).__mro__:
            self._classes[base] = dict(vars(base))
            self._require(all(is_plain(vars(base).get(name)) for name in self._names))
        if isinstance(owner, nn.Module):
            self._watch(owner)
        self._optimizers = list(optimizers)
        self._require(all(map(is_plain_adam, self._optimizers)))
        self._trained = [p for each in self._optimizers for group in each.param_groups for p in group["params"]]
        self._optimizer_state = [self._copy(part) for part in self._read_optimizers()]
        self._settings = list(map(_gradient_settings, self._trained))
        hooks = [each for _, *both in self._settings for each in both if each is not None]
        self._require(not any(hooks))
        self._empty += [each for each in hooks if not each]  # as the removal of a hook leaves them
        self._addresses = list(map(th.Tensor.data_ptr, self._tensors))
        self._strides = list(map(th.Tensor.stride, self._tensors))
        self._memory = [tensor.detach() for tensor in self._tensors]  # so that no other tensor can get its address
        self._class_dicts = [vars(kind) for kind in self._classes], list(self._classes.values())

    def _require(self, condition: bool) -> None:
        self.is_plain &= condition

    def _read_optimizers(self) -> Iterator[Any]:
        for optimizer in self._optimizers:
            yield is_plain_adam(optimizer)
            yield optimizer.state
            for group in optimizer.param_groups:
                yield {**group, "lr": None}  # a graph takes the rate as an input

    def _copy(self, value: Any) -> Any:
        """Return something that equals ``value`` for as long as that is unchanged, and watch what it holds."""
        if isinstance(value, th.Tensor):
            self._require(type(value) in (th.Tensor, nn.Parameter))
            self._tensors.append(value)
            return _Same(value) if value.numel() == 1 else value
        if isinstance(value, dict) and not value:  # as most of a module's are
            self._empty.append(value)
            return value
        if isinstance(value, dict):
            copied = copy.copy(value)
            copied.update({key: self._copy(part) for key, part in value.items()})
            return copied
        if isinstance(value, list):
            return [self._copy(part) for part in value]
        is_ours = type(value).__module__.startswith("sb3_gauss.") and hasattr(value, "__dict__")
        if is_ours or isinstance(value, nn.Module | Distribution):
            self._watch(value)
        else:
            self._require(is_plain(value))
        return value

    def _watch(self, part: Any) -> None:
        if id(part) in self._seen:
            return
        self._seen.add(id(part))
        self._require(_is_plain_class(type(part)))
        for base in type(part).__mro__:
            if base not in self._classes:
                self._classes[base] = dict(vars(base))
                self._require(all(map(is_plain, vars(base).values())))
        copied = dict(vars(part))
        for name, value in copied.items():
            if not (name.startswith("_") and isinstance(value, dict)) or name in _HOOKS or name in _CONTENTS:
                copied[name] = self._copy(value)
        self._live.append(vars(part))
        self._copies.append(copied)

    def has_changed(self, thorough: bool = True) -> bool:
        """Tell whether anything differs from when the watch began, other than the values in tensors.

        :param thorough: whether to look for a method that was replaced on a class, or a transposed tensor, too
        """
        try:
            return not (self._parts_are_equal() and (not thorough or self._rest_is_equal()))
        except (RuntimeError, ValueError):  # a tensor or an array was compared with the one that replaced it
            return True

    def _parts_are_equal(self) -> bool:
        if self._copies != self._live:
            for copied, live in zip(self._copies, self._live, strict=True):
                if self._sets_mode and "training" in copied:
                    copied["training"] = live["training"]
            if self._copies != self._live:
                return False
        return (
            not any(self._empty)
            and self._attributes == list(map(vars(self._owner).get, self._names))
            and self._addresses == list(map(th.Tensor.data_ptr, self._tensors))
            and self._globals == _global_state()
            and (not self._optimizers or self._training_is_equal())
        )

    def _rest_is_equal(self) -> bool:
        live, copies = self._class_dicts
        return live == copies and self._strides == list(map(th.Tensor.stride, self._tensors))

    def _training_is_equal(self) -> bool:
        settings = list(map(_gradient_settings, self._trained))
        return self._settings == settings and self._optimizer_state == list(self._read_optimizers())
