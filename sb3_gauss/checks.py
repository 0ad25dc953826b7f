"""Checks of arguments and spaces. Every error message says what is wrong and how to fix it."""

import difflib
import math
import os
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

MAX_ROWS = 10**10


def suggest(name: object, known: Iterable[object]) -> str:
    """Return a sentence that points from a misspelt name to the right one, or lists the known names."""
    known = list(known)
    close = difflib.get_close_matches(str(name), [k for k in known if isinstance(k, str)], n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(map(repr, known))}."


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among ``choices``."""
    choices = list(choices)
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. {suggest(value, choices)}")


def check_keys(name: str, keys: Iterable[object], known: Collection[object]) -> None:
    """Refuse the first of ``keys`` that is not ``known``."""
    for key in keys:
        if key not in known:
            raise ValueError(f"{name} has the unknown key {key!r}. {suggest(key, known)}")


def check_bool(name: str, value: object) -> bool:
    """Return ``value`` if it is a bool. A string such as "false" would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not valid. Use True or False.")
    return bool(value)


def check_bool_or_auto(name: str, value: object) -> bool | str:
    """Return ``value`` if it is a bool or "auto"."""
    if not isinstance(value, bool | np.bool_) and value != "auto":
        raise ValueError(f"{name}={value!r} is not valid. Use 'auto', True or False.")
    return "auto" if value == "auto" else bool(value)


def is_auto(name: str, value: object) -> bool:
    """Tell whether an argument that takes a number or "auto" is the latter."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name}={value!r} is not valid. Use 'auto' or a number.")
    return isinstance(value, str)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """Return ``value`` as a finite float in [low, high], or in (low, high] with ``above``."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > low if above else number >= low) and number <= high:
            return number
    limits = [f"{'above' if above else 'of at least'} {low:g}"] if low > -math.inf else []
    limits += [f"at most {high:g}"] if high < math.inf else []
    raise ValueError(f"{name}={value!r} is not valid. Use a finite number {' and '.join(limits)}".rstrip() + ".")


def check_int(name: str, value: Any, low: int = 1) -> int:
    """Return ``value`` as an int of at least ``low``. A whole float such as 1e6 counts."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < low:
        raise ValueError(f"{name}={value!r} is not valid. Use a whole number of at least {low}.")
    return int(value)


def check_rows(name: str, value: Any) -> int:
    """Return ``value`` as the number of rows of a buffer or a batch."""
    if check_int(name, value) > MAX_ROWS:
        raise ValueError(f"{name}={value!r} is too large. Use at most {MAX_ROWS:,}.")
    return int(value)


@contextmanager
def within_memory(name: str, value: int) -> Iterator[None]:
    """Blame the argument ``name`` if the block cannot allocate its arrays."""
    try:
        yield
    except MemoryError as error:
        raise ValueError(f"{name}={value:,} needs more memory than this machine has ({error}). Lower it.") from None


def allow_local_imports() -> None:
    """Let imports find the modules in the working directory, as ``python -m`` does and a console script does not."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def resolve(name: str, path: str) -> Any:
    """Return what a dotted path such as ``my_package.MyClass`` names."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{name}={path!r} cannot be imported ({error}). Check the dotted path.") from error


def per_dimension(
    name: str, value: Any, shape: tuple[int, ...], *, positive: bool = True, of: str = "action"
) -> np.ndarray:
    """Return a number, or one number per dimension ``of`` a space, as a flat float64 array."""
    size = math.prod(shape)
    cure = f"Give one {'positive ' * positive}finite number, or {size}: one per {of} dimension."
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or (positive and (array <= 0).any()):
        raise ValueError(f"{name}={value!r} is not valid. {cure}")
    if array.shape not in ((), (size,), shape):
        raise ValueError(f"{name}={value!r} has the wrong length. {cure}")
    return np.broadcast_to(array.astype(np.float64).reshape(-1), (size,)).copy()


def parse_device(name: str) -> str:
    """Return "auto" or torch's name for a device, which this machine may lack."""
    try:
        return name if name == "auto" else str(th.device(name))
    except (RuntimeError, TypeError):
        raise ValueError(f"device={name!r} is not known. Use cpu, cuda, cuda:1 or auto.") from None


def check_device(name: str) -> None:
    """Refuse a device that this machine lacks. SB3 would take the CPU in place of a missing GPU."""
    device = th.device("cpu" if name == "auto" else parse_device(name))
    if device.type == "cpu":
        return
    present = th.accelerator.current_accelerator(check_available=True)
    count = th.accelerator.device_count() if present and present.type == device.type else 0
    if (device.index or 0) >= count:
        raise ValueError(
            f"device={name!r} is not available: torch {th.__version__} finds {count} {device.type} devices. "
            "Use --device cpu or auto, or a machine and a build of torch that have it."
        )


def check_observation_space(space: spaces.Space) -> None:
    """Refuse discrete observations that SB3 cannot encode."""
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        if np.any(getattr(part, "start", 0)):
            raise ValueError(f"The observation {part} does not start at 0, as SB3 needs. Shift it in a wrapper.")


def check_action_space(space: spaces.Space, supported: tuple[type[spaces.Space], ...], owner: str) -> None:
    """Refuse an action space that ``owner`` cannot act in."""
    if not isinstance(space, supported):
        names = ", ".join(kind.__name__ for kind in supported)
        raise ValueError(f"{owner} does not support the action space {space}. Use one of: {names}.")
    if isinstance(space, spaces.Box):
        if space.dtype not in (np.float32, np.float64):
            raise ValueError(
                f"The action space {space} has dtype {space.dtype}. Use a Box of float32 or float64, "
                "or Discrete or MultiDiscrete for integer actions."
            )
        varies = space.low < space.high
        if not varies.any():
            raise ValueError(f"The action space {space} has low == high everywhere. Give it a range to act in.")
        with np.errstate(over="ignore"):
            if (space.low.astype(np.float32) == space.high.astype(np.float32))[varies].any():
                raise ValueError(
                    f"The action space {space} has a range too narrow for float32, which SB3 keeps actions in. "
                    "Wrap the environment in gymnasium.wrappers.RescaleAction."
                )
    elif np.any(getattr(space, "start", 0)):
        raise ValueError(f"The action space {space} does not start at 0, as SB3 needs. Shift it in an ActionWrapper.")
    elif len(space.shape or ()) > 1:
        raise ValueError(
            f"The action space {space} is a matrix, which SB3 cannot take. Flatten it in an ActionWrapper."
        )
