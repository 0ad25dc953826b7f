"""Archives and replay-buffer files: written atomically, and recognised before anything in them is unpickled."""

import json
import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_gauss.files import atomic_path

FORMAT_VERSION = 1
STAMP = "_sb3_gauss"  # the attribute of a model, and so the key in its archive's JSON, that holds class and version


def make_stamp(class_name: str) -> dict[str, Any]:
    """Return what an archive says about itself."""
    return {"class": class_name, "format_version": FORMAT_VERSION}


@contextmanager
def writing(path: Any, suffix: str) -> Iterator[Any]:
    """Yield a file that replaces ``path`` once it is complete. As in SB3, a path without a suffix gets one."""
    if not isinstance(path, str | os.PathLike):
        yield path  # the caller's own file object
        return
    path = Path(path) if Path(path).suffix else Path(f"{path}.{suffix}")
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        yield file


def _existing(path: Any, suffix: str) -> Any:
    if not isinstance(path, str | os.PathLike):
        return path
    for candidate in (Path(path), Path(f"{path}.{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {path} or {path}.{suffix}.")


def open_archive(path: Any) -> tuple[Any, str, set[str]]:
    """Check an archive. Return its real path, the name of the class that wrote it, and the attributes that it holds."""
    path = _existing(path, "zip")
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            data = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
    except (zipfile.BadZipFile, EOFError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a model archive ({error}). Copy it again, or use an earlier save."
        ) from error
    if STAMP not in data:
        raise ValueError(
            f"{path} was not saved by MPO, VIREL, D2TD3, STD3 or NASTD3. "
            "Load it with the class that saved it, as in PPO.load."
        )
    if (version := data[STAMP]["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this sb3-gauss reads up to format {FORMAT_VERSION}. Upgrade sb3-gauss."
        )
    return path, data[STAMP]["class"], set(data)


def read_replay_buffer(path: Any) -> ReplayBuffer:
    """Return the buffer in a file of ``save_replay_buffer``, ours or SB3's."""
    path = _existing(path, "pkl")
    try:
        buffer = load_from_pkl(path)
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a replay buffer ({error}). Copy it again, or use an earlier save."
        ) from error
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"{path} holds a {type(buffer).__name__}. Give a file that save_replay_buffer wrote.")
    return buffer
