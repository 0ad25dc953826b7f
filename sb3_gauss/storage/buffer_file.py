"""Replay-buffer files: pickles of SB3's own classes, without their empty rows."""

import pickle
from typing import IO, Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_gauss.storage.files import PathOrFile, existing


class _BufferPickler(pickle.Pickler):
    """Leaves out the empty rows of the large arrays. Unpickling needs NumPy alone, so SB3 can read the result."""

    def __init__(self, buffer: ReplayBuffer, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)  # this protocol does not copy the arrays
        self.rows = buffer.pos + 1  # with optimize_memory_usage, one more holds the next observation
        self.sparse: set[int] = set()
        # Unpickling briefly holds the filled rows twice, so do this only while the buffer is at most half full.
        if not buffer.full and 2 * self.rows <= buffer.buffer_size:
            for name in ("observations", "next_observations", "actions"):
                stored = getattr(buffer, name, None)
                self.sparse.update(map(id, stored.values() if isinstance(stored, dict) else [stored]))

    def reducer_override(self, value: object) -> Any:
        if type(value) is not np.ndarray or id(value) not in self.sparse:
            return NotImplemented
        return np.zeros, (value.shape, value.dtype), None, None, iter([(slice(self.rows), value[: self.rows])])


def write_replay_buffer(buffer: ReplayBuffer | None, file: IO[bytes]) -> None:
    """Pickle ``buffer`` into an open file."""
    if buffer is None:
        raise ValueError("The model has no replay buffer. Pass env to load, or call set_env and learn.")
    _BufferPickler(buffer, file).dump(buffer)


def read_replay_buffer(path: PathOrFile) -> ReplayBuffer:
    """Return the buffer in a file of ``save_replay_buffer``, ours or SB3's."""
    path = existing(path, "pkl")
    try:
        buffer = load_from_pkl(path)
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a replay buffer ({error}). Copy it again, or use an earlier save."
        ) from error
    except MemoryError as error:
        raise ValueError(f"{path} does not fit in this machine's memory ({error}). Load it on a larger one.") from error
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"{path} holds a {type(buffer).__name__}. Give a file that save_replay_buffer wrote.")
    return buffer
