"""Turn a config into plain data that is the same in every process, to store it and to notice when it changes."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_ABSENT = "(not set)"


def fingerprint(value: Any, depth: int = 12) -> Any:
    """Return ``value`` as JSON data: a class by its name, another object by its class and its attributes."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Enum) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if depth == 0:  # objects can refer to each other in a circle
        return _name(type(value))
    inner = functools.partial(fingerprint, depth=depth - 1)
    if isinstance(value, Mapping):
        return {str(key): inner(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple | set | frozenset):
        return [inner(item) for item in (value if isinstance(value, list | tuple) else sorted(value, key=str))]
    if isinstance(value, FunctionType) and "<" in value.__qualname__:  # a lambda or a closure: the name says little
        constants = [c for c in value.__code__.co_consts if not isinstance(c, CodeType)]
        return {_name(value): inner([*constants, *(cell.cell_contents for cell in value.__closure__ or ())])}
    if isinstance(value, functools.partial):
        return {_name(value.func): inner([value.args, value.keywords])}
    if hasattr(value, "__qualname__"):
        return _name(value)
    return {_name(type(value)): inner(vars(value))} if hasattr(value, "__dict__") else repr(value).split(" at 0x")[0]


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def without(mapping: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return ``mapping`` less the keys in ``names``."""
    return {name: value for name, value in mapping.items() if name not in names}


def differences(*pairs: tuple[Any, Any]) -> str:
    """Say in words where each ``(old, new)`` pair of fingerprints differs, each change once. Empty if none does."""
    return "; ".join(dict.fromkeys(change for old, new in pairs for change in _changes(old, new)))


def _changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif old != new:
        yield f"{path} was {old}, and is now {new}"
