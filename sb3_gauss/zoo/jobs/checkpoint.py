"""A checkpoint holds all that is needed to resume training, in one file that is replaced atomically."""

import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_gauss.replay.buffers import end_episodes
from sb3_gauss.storage.buffer_file import write_replay_buffer
from sb3_gauss.storage.files import atomic_path
from sb3_gauss.storage.records import parse_versioned

FORMAT = "sb3-gauss checkpoint"
VERSION = 3


def write_checkpoint(path: Path, model: BaseAlgorithm, state: dict[str, Any]) -> None:
    """Replace ``path``, or raise ``OSError`` and leave it as it was. A complete run is saved without its buffer."""
    state = {"format": FORMAT, "version": VERSION, "steps": model.num_timesteps, **state}
    archive = io.BytesIO()
    model.save(archive)
    try:
        with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as unit:  # compressing would cost time
            unit.writestr("state.json", json.dumps(state, default=lambda number: number.tolist()))
            unit.writestr("model.zip", archive.getvalue())
            normalizer = model.get_vec_normalize_env()
            if normalizer is not None:
                unit.writestr("vecnormalize.pkl", pickle.dumps(normalizer))
            if isinstance(model, OffPolicyAlgorithm) and not state["complete"]:
                with unit.open("replay_buffer.pkl", "w", force_zip64=True) as file:
                    write_replay_buffer(model.replay_buffer, file)
    except OSError as error:
        raise OSError(
            f"Cannot write {path}: {error.strerror or error}. The last checkpoint, if there is one, is intact. "
            "Make room for a second one beside it, then run the same command again."
        ) from error


def _upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Add ``entry`` to the state of an earlier format."""
    if state["version"] == 1:  # it does not tell the entry from the flags
        state["entry"] = state["config"]["hyperparams"]
    elif state["version"] == 2:  # it holds the whole file of entries
        state["entry"] = None
        for owner, entries in state["defaults"].items():
            if owner.endswith(".yml"):
                state["entry"] = entries.get(state["config"]["env"]) or entries["default"]
    return state


class Checkpoint:
    """A checkpoint on disk. It holds pickles: open only one that you trust."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as unit:
            self.state = _upgrade(parse_versioned(unit.read("state.json"), path, FORMAT, VERSION))

    def normalize(self, env: VecEnv) -> VecEnv:
        """Return ``env`` under the stored ``VecNormalize``, if the run had one."""
        with self._open() as unit:
            if "vecnormalize.pkl" not in unit.namelist():
                return env
            normalizer: VecNormalize = pickle.loads(unit.read("vecnormalize.pkl"))
        normalizer.set_venv(env)
        return normalizer

    def load_model(self, algorithm: type[BaseAlgorithm], env: VecEnv | None, **kwargs: Any) -> BaseAlgorithm:
        """Return the model with its optimizers, its step count and its replay buffer."""
        with self._open() as unit:
            model = algorithm.load(io.BytesIO(unit.read("model.zip")), env=env, **kwargs)
            if isinstance(model, OffPolicyAlgorithm) and not self.state["complete"]:
                file: Any
                with unit.open("replay_buffer.pkl") as file:
                    model.load_replay_buffer(io.BufferedReader(file), truncate_last_traj=False)
                assert model.replay_buffer is not None
                end_episodes(model.replay_buffer, model.n_steps)  # the environments are reset on resuming
        return model

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as unit:
                yield unit
        except (zipfile.BadZipFile, KeyError, EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{self.path} is damaged ({error}). Restore it, or delete it to start over.") from error
