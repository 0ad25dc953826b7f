"""Support ids that have only a ``vector_entry_point``. The Zoo itself can make only single environments."""

import dataclasses
import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from stable_baselines3.common.monitor import ResultsWriter

from sb3_gauss.envs.vector_env import VectorEnvAdapter
from sb3_gauss.envs.wrapping import is_vector_only
from sb3_gauss.keys import map_keys


def _make_batch(spec: EnvSpec, n_envs: int, kwargs: dict[str, Any]) -> VectorEnv:
    kwargs = {name: value for name, value in (spec.kwargs | kwargs).items() if name != "num_envs"}  # n_envs decides
    steps = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    return gym.make_vec(dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=steps), n_envs)


class SingleEnv(gym.Env):
    """A ``VectorEnv`` of size one as an ordinary environment, for evaluation, wrappers and SB3's own algorithms."""

    def __init__(self, vector_spec: EnvSpec, /, **kwargs: Any) -> None:
        self.batch = batch = VectorEnvAdapter(_make_batch(vector_spec, 1, kwargs))
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self.metadata, self.render_mode = {"render_modes": [], **batch.env.metadata}, batch.render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.batch.seed(seed)
        self.batch.set_options(options)
        return map_keys(lambda part: part[0], self.batch.reset()), {}

    def step(self, action: Any) -> Any:
        infos: Any
        _, rewards, _, infos = self.batch.step(np.asarray(action)[None])
        obs, ended, time_limit = map_keys(lambda part: part[0], infos.last_obs), infos.ended[0], infos.time_limits[0]
        return obs, float(rewards[0]), bool(ended and not time_limit), bool(time_limit), infos.own(0)

    def render(self) -> Any:
        frames = self.batch.get_images()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.close()


def add_entry_point(env_id: str) -> None:
    """Let ``gym.make`` make an id that has only a ``vector_entry_point``."""
    if is_vector_only(env_id):
        spec = gym.registry[env_id]
        gym.registry[env_id] = dataclasses.replace(spec, entry_point=functools.partial(SingleEnv, spec))


def vector_spec(env_id: str) -> EnvSpec | None:
    """Return the original spec of an id that :func:`add_entry_point` has changed."""
    entry_point: Any = gym.spec(env_id).entry_point
    return entry_point.args[0] if getattr(entry_point, "func", None) is SingleEnv else None


class MonitoredBatch(VectorEnvAdapter):
    """The Zoo's environments as one ``VectorEnv`` with one Monitor file. It takes the arguments of ``make_vec_env``."""

    def __init__(
        self,
        spec: EnvSpec,
        n_envs: int,
        seed: int,
        env_kwargs: dict | None,
        monitor_dir: str | None,
        monitor_kwargs: dict,
        **_: object,
    ) -> None:
        super().__init__(_make_batch(spec, n_envs, env_kwargs or {}))
        self.seed(seed)
        self.keywords = tuple(monitor_kwargs.get("info_keywords", ()))
        header: Any = {"t_start": self.t_start, "env_id": spec.id}
        replaces = monitor_kwargs.get("override_existing", True)
        self.writer = monitor_dir and ResultsWriter(f"{monitor_dir}/0", header, self.keywords, replaces)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = super().step_wait()
        if self.writer and infos.ended.any():
            for index in infos.ended.nonzero()[0]:
                self.writer.logger.writerow(
                    infos.episode(index) | {key: infos.own(index)[key] for key in self.keywords}
                )
            self.writer.file_handler.flush()
        return obs, rewards, dones, infos

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        if method_name == "set_wrapper_attr":  # a resumed run calls this to set the Monitors' start time
            return [setattr(self, *args)]  # type: ignore[func-returns-value]
        return super().env_method(method_name, *args, **kwargs)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        super().close()
