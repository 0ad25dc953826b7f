"""Turn a config into plain data that is the same in every process, to store it and to notice when it changes."""

import dis
import functools
import hashlib
import math
import sys
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_ABSENT = "(not set)"
# Parts of a function that are compared only if both sides have them: release 0.1 stored neither, and bytecode differs
# between versions of Python.
_READS, _CODE = "(reads)", "(code for "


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
    if isinstance(value, FunctionType) and "<" in _name(value):  # a lambda, a closure, or defined in a config file
        constants = [c for c in value.__code__.co_consts if not isinstance(c, CodeType)]
        return {
            _name(value): inner([*constants, *(cell.cell_contents for cell in value.__closure__ or ())]),
            _READS: inner(_reads(value)),
            f"{_CODE}{sys.implementation.cache_tag})": _digest(value.__code__),
        }
    if isinstance(value, functools.partial):
        return {_name(value.func): inner([value.args, value.keywords])}
    if hasattr(value, "__qualname__"):
        return _name(value)
    return {_name(type(value)): inner(vars(value))} if hasattr(value, "__dict__") else repr(value).split(" at 0x")[0]


def _reads(function: FunctionType) -> dict[str, Any]:
    """Return a function's default arguments and the globals that it reads.

    For a global that is a module, only the numbers and strings that the function reads from it are included.
    """
    instructions = [instruction for code in _codes(function.__code__) for instruction in dis.get_instructions(code)]
    names = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    attributes = {i.argval for i in instructions if i.opname == "LOAD_ATTR"}
    reads = {name: function.__globals__[name] for name in names}
    for name, value in reads.items():
        if isinstance(value, ModuleType):
            reads[name] = {k: v for k in attributes if isinstance(v := vars(value).get(k), int | float | str)}
    return reads | {"default arguments": [function.__defaults__, function.__kwdefaults__]}


def _digest(code: CodeType) -> str:
    parts = [
        (part.co_code, part.co_names, fingerprint([c for c in part.co_consts if not isinstance(c, CodeType)]))
        for part in _codes(code)
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code``, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def without(mapping: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return ``mapping`` without the keys in ``names``."""
    return {name: value for name, value in mapping.items() if name not in names}


def differences(*pairs: tuple[Any, Any]) -> str:
    """Describe each distinct difference within the ``(old, new)`` pairs of fingerprints. Empty if there is none."""
    return "; ".join(dict.fromkeys(change for old, new in pairs for change in _changes(old, new)))


def _changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if (key in old and key in new) or not str(key).startswith((_READS, _CODE)):
                yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif not _same(old, new):
        yield f"{path} was {old}, and is now {new}"


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and not differences(*zip(old, new, strict=True))
    for name, function in ((old, new), (new, old)):  # release 0.1 stored a named function by its name only
        if isinstance(name, str) and isinstance(function, dict) and _READS in function:
            return name in function
    return old == new
