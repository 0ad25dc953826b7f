"""Turn a config into plain data that is the same in every process, to store it and to notice when it changes."""

import ast
import functools
import hashlib
import inspect
import math
import tokenize
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

_ABSENT = "(not set)"
_TEXT = "(text of its config)"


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
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return [inner(item) for item in sorted(value, key=str)]
    if isinstance(value, FunctionType) and "<" in _name(value):  # a lambda, a closure, or defined in a config file
        return {_name(value): inner(_values_read(value)), _TEXT: _hash_of_text(value)}
    if isinstance(value, functools.partial):
        return {_name(value.func): inner([value.args, value.keywords])}
    if hasattr(value, "__qualname__"):
        return _name(value)
    if hasattr(value, "__dict__"):
        return {_name(type(value)): inner(value.__dict__)}
    return repr(value).split(" at 0x")[0]


def _values_read(function: FunctionType) -> dict[str, object]:
    """Return the variables and default arguments of a function. A config may compute them, as from ``os.environ``."""
    variables = inspect.getclosurevars(function)
    values = {**variables.globals, **variables.nonlocals}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            values[name] = parameter.default
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def _hash_of_text(function: FunctionType) -> str:
    """Hash the file that defines a function, without its comments and its layout."""
    origin = function.__code__.co_filename
    text = origin  # ``evaluate`` compiles an expression with its own text as the file's name
    if not origin.startswith("<") and Path(origin).is_file():
        with tokenize.open(origin) as file:
            text = ast.unparse(ast.parse(file.read()))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def differences(*pairs: tuple[object, object]) -> str:
    """Describe each distinct difference within the ``(old, new)`` pairs of fingerprints. Empty if there is none."""
    return "; ".join(dict.fromkeys(change for old, new in pairs for change in _changes(old, new)))


def _changes(old: object, new: object, path: str = "") -> Iterator[str]:
    if _is_older_record(old, new) or _is_older_record(new, old):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if differences(*zip(old, new, strict=True)):
            yield f"{path} was {old}, and is now {new}"
    elif old != new:
        yield f"{path} was {old}, and is now {new}"


def _is_older_record(record: object, function: object) -> bool:
    """Tell whether ``record`` names ``function`` without a hash of its text, as formats 1 and 2 do."""
    if not (isinstance(function, dict) and _TEXT in function):
        return False
    names = record if isinstance(record, dict) else [str(record)]
    return _TEXT not in names and any(name in function for name in names)
