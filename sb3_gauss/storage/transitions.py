"""Recorded steps as checked arrays, and their ``.npz`` file."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
from typing_extensions import Self

from sb3_gauss.checks import check_keys
from sb3_gauss.finite import FLOAT32_MAX, NonFiniteError
from sb3_gauss.keys import map_keys, split_keys
from sb3_gauss.storage.files import PathOrFile, existing, writing
from sb3_gauss.storage.npz import read_npz
from sb3_gauss.storage.records import check_version

VERSION = 1


def label(name: str, key: str | None) -> str:
    """Name an array, or one key of it, for a message."""
    return name if key is None else f"{name}[{key!r}]"


def first_row(faults: np.ndarray) -> int:
    """Return the first row in which any entry is true."""
    return int(np.unravel_index(faults.argmax(), faults.shape)[0])


def _as_array(name: str, value: Any, n_rows: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # from pandas: a column of arrays, or columns of several types
            value = array.tolist()
            array = np.asarray(value)
    except ValueError:
        shapes = [np.asarray(item, object).shape for item in value]
        row = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(f"Row {row} of {name} has another shape than row 0. Give one row for each step.") from None
    if array.dtype.kind not in "biuf" and array.ndim and array.size and not isinstance(array.flat[0], dict):
        cells = np.asarray(value, object)
        faults = ~np.vectorize(lambda cell: isinstance(cell, Real | np.bool_))(cells)
        if faults.any():
            raise ValueError(f"Row {first_row(faults)} of {name} has {cells[faults][0]!r}. Give a number there.")
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"{name} is not an array of numbers with a row for each step. Give one; for Dict observations, give a "
            "dict with such an array for each key."
        )
    if n_rows not in (None, len(array)):
        raise ValueError(f"{name} has {len(array)} rows, and actions has {n_rows}. Give each one row for each step.")
    if array.dtype.kind == "f":
        faults = ~(abs(array) <= np.float32(FLOAT32_MAX))
        if faults.any():
            raise NonFiniteError(f"Row {first_row(faults)} of {name} has {array[faults][0]}. Mend or remove that step.")
    return array


@dataclass(eq=False, repr=False)
class Transitions:
    """Steps of an environment. ``sb3_gauss.imitation.Demonstrations`` describes the fields, and adds the sources."""

    observations: Any
    actions: Any
    rewards: Any = None
    next_observations: Any = None
    terminated: Any = None
    truncated: Any = None

    def __post_init__(self) -> None:
        self.actions = _as_array("actions", self.actions)
        self.observations = self._as_observations("observations")
        if self.next_observations is not None:
            self.next_observations = self._as_observations("next_observations")
            now, later = map_keys(np.shape, self.observations), map_keys(np.shape, self.next_observations)
            if now != later:
                raise ValueError(f"next_observations has the shape {later}, and observations {now}. Make them equal.")
        for name in ("rewards", "terminated", "truncated"):
            if getattr(self, name) is not None:
                setattr(self, name, self._as_column(name))

    def _as_observations(self, name: str) -> Any:
        value = getattr(self, name)
        if isinstance(value, dict) and value:
            return {key: _as_array(label(name, key), part, len(self)) for key, part in value.items()}
        return _as_array(name, value, len(self))

    def _as_column(self, name: str) -> np.ndarray:
        array = _as_array(name, getattr(self, name), len(self))
        if array.size != len(self):
            raise ValueError(f"Each row of {name} has the shape {array.shape[1:]}. Give one number for each step.")
        if name == "rewards":
            return array.ravel()
        faults = (array != 0) & (array != 1)
        if faults.any():
            raise ValueError(f"Row {first_row(faults)} of {name} is {array[faults][0]}. Give True or False.")
        return array.ravel().astype(bool)

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} steps in {self.episode_ends().sum()} episodes>"

    def episode_ends(self) -> np.ndarray:
        """Return which rows end an episode: by a flag, or because the next row does not continue them."""
        ends = np.arange(len(self)) == len(self) - 1
        for flags in (self.terminated, self.truncated):
            ends |= False if flags is None else flags
        if self.next_observations is None:
            return ends
        for key, later in split_keys(self.next_observations).items():
            following = split_keys(self.observations)[key][1:]
            dtype = np.float32 if later.dtype.kind == "f" else later.dtype  # one of the two may have been rounded
            continues = later[:-1].astype(dtype, copy=False) == following.astype(dtype, copy=False)
            ends[:-1] |= ~continues.all(tuple(range(1, later.ndim)))
        return ends

    def save(self, path: PathOrFile) -> None:
        """Write an ``.npz`` file with no pickle. The old file is replaced only once the new one is complete."""
        arrays: dict[str, Any] = {
            field.name if key is None else f"{field.name}/{key}": part
            for field in fields(self)
            for key, part in split_keys(getattr(self, field.name)).items()
            if part is not None
        }
        with writing(path, "npz") as file:
            np.savez_compressed(file, format_version=VERSION, **arrays)

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read a file that :meth:`save` wrote, or ``numpy.savez`` with the constructor's names. No code in it runs."""
        path = existing(path, "npz")
        arrays = read_npz(path)
        version = arrays.pop("format_version", np.array(VERSION))
        if version.shape != () or version.dtype.kind not in "iuf":
            raise ValueError(f"The format_version of {path} is not a number. Write it with Demonstrations.save.")
        check_version(path, version.item(), VERSION)
        given: dict[str, Any] = {}
        for member, array in arrays.items():
            name, slash, key = member.partition("/")
            if not slash:
                given[name] = array
            elif name in arrays:
                raise ValueError(f"{path} has both {name} and {member}. Keep either one array, or one for each key.")
            else:
                given.setdefault(name, {})[key] = array
        check_keys(str(path), given, [field.name for field in fields(cls)])
        for name in ("observations", "actions"):
            if name not in given:
                raise ValueError(f"{path} has no {name}. Write it with Demonstrations.save.")
        return cls(**given)
