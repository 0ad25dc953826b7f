"""Saving and loading a model. An archive is recognised before anything in it is unpickled."""

import json
import zipfile
from typing import Any

import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import GymEnv

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.agent import Agent, SelfAgent
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import check_keys
from sb3_gauss.storage.buffer_file import read_replay_buffer, write_replay_buffer
from sb3_gauss.storage.files import existing, writing

FORMAT_VERSION = 1
STAMP = "_sb3_gauss"  # the attribute of a model, and so the key in its archive's JSON, that holds class and version


def open_archive(path: Any) -> tuple[Any, str, set[str]]:
    """Check an archive. Return its real path, the name of the class that wrote it, and the attributes that it holds."""
    path = existing(path, "zip")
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
        check_keys(f"{cls.name}.load(...)", kwargs, [*accepted_arguments(cls), *sorted(saved)])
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
