"""Archives and replay-buffer files: written atomically, and recognised before anything in them is unpickled."""

import json
import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import GymEnv

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.agent import Agent, SelfAgent
from sb3_gauss.checks import check_keys
from sb3_gauss.files import atomic_path

FORMAT_VERSION = 1
STAMP = "_sb3_gauss"  # the attribute of a model, and so the key in its archive's JSON, that holds class and version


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


class _BufferPickler(pickle.Pickler):
    """Leaves out the empty rows of the large arrays. Unpickling needs NumPy alone, so SB3 can read the result."""

    def __init__(self, buffer: Any, file: Any) -> None:
        super().__init__(file, protocol=5)  # this protocol does not copy the arrays
        self.rows = buffer.pos + 1  # with optimize_memory_usage, one more holds the next observation
        self.sparse: set[int] = set()
        if not buffer.full and 2 * self.rows <= buffer.buffer_size:  # unpickling holds the filled rows twice
            for name in ("observations", "next_observations", "actions"):
                stored = getattr(buffer, name, None)
                self.sparse.update(map(id, stored.values() if isinstance(stored, dict) else [stored]))

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray or id(value) not in self.sparse:
            return NotImplemented
        return np.zeros, (value.shape, value.dtype), None, None, iter([(slice(self.rows), value[: self.rows])])


def write_replay_buffer(buffer: ReplayBuffer | None, file: Any) -> None:
    """Pickle ``buffer`` into an open file."""
    if buffer is None:
        raise ValueError("The model has no replay buffer. Pass env to load, or call set_env and learn.")
    _BufferPickler(buffer, file).dump(buffer)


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


class Archived(Agent):
    """SB3's ``save`` and ``load``, for models and replay buffers."""

    def _setup_model(self) -> None:
        super()._setup_model()
        setattr(self, STAMP, {"class": self.name, "format_version": FORMAT_VERSION})

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Save the model as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "zip") as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(
        cls: type[SelfAgent],
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfAgent:
        """Load as SB3 does; keywords replace saved arguments. An archive is a pickle: open only trusted ones."""
        path, name, saved = open_archive(path)
        if name != cls.name:
            raise ValueError(f"{path} was saved by {name}, not {cls.name}. Use {name}.load or sb3_gauss.load.")
        check_keys(f"{cls.name}.load(...)", kwargs, [*cls._argument_names(), *sorted(saved)])
        if isinstance(env, str):
            env = maybe_make_env(env, verbose=0)
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    def save_replay_buffer(self, path: Any) -> None:
        """Save the replay buffer as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "pkl") as file:
            write_replay_buffer(self.replay_buffer, file)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer, ours or SB3's. It takes this model's ``n_steps`` and ``gamma``.

        :param path: the file
        :param truncate_last_traj: end the episodes that were running when it was saved
        """
        buffer = read_replay_buffer(path)
        if isinstance(buffer, HerReplayBuffer) and self.env is None:
            raise ValueError("A HerReplayBuffer needs the environment. Pass env to load, or call set_env first.")
        self._use_replay_buffer(buffer)
        if truncate_last_traj:
            replay.end_episodes(buffer)
        self._start_normalizer(buffer)

    def _start_normalizer(self, buffer: ReplayBuffer) -> None:
        """Give a new model the buffer's statistics. Those of its own first steps would clip most of the buffer."""
        normalizer, outer = self.policy.normalizer, self._vec_normalize_env
        if self.num_timesteps > 0:
            return
        normalizer.commit()
        if any(part.running.count == 0 for part in normalizer.by_key.values()):
            for observations in replay.stored_observations(buffer):
                self._observe(observations if outer is None else outer.normalize_obs(observations))
                normalizer.commit()
