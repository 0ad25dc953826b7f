"""Adapt a Gymnasium ``VectorEnv`` to SB3's ``VecEnv``, without a Python loop over the environments in each step."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.keys import join_keys, map_keys, split_keys

_FINAL_KEYS = ("final_obs", "final_observation")  # the second is ManiSkill's, and Gymnasium's before 1.0
_RESET_KEYS = (*_FINAL_KEYS, *(f"_{key}" for key in _FINAL_KEYS), "final_info")


def _to_numpy(value: Any, copy: bool = False) -> Any:
    """Return ``value`` with an array in place of each tensor, also within dicts."""
    if isinstance(value, dict):
        return {name: _to_numpy(part, copy) for name, part in value.items()}
    if isinstance(value, th.Tensor):
        value = (value.float() if value.dtype == th.bfloat16 else value).numpy(force=True)
    return value.copy() if copy and isinstance(value, np.ndarray) else value


def _final_entry(info: dict[str, Any]) -> Any:
    return next((info[key] for key in _FINAL_KEYS if key in info), None)


def _row(info: dict[str, Any], index: int, size: int) -> dict[str, Any]:
    """Return one environment's part of a batched ``info``, where ``_name`` marks the valid rows of ``name``."""
    row = {}
    for name, value in info.items():
        if (str(name).startswith("_") and name[1:] in info) or (f"_{name}" in info and not info[f"_{name}"][index]):
            continue
        if isinstance(value, dict):
            row[name] = _row(value, index, size)
        else:
            row[name] = value[index] if getattr(value, "shape", ())[:1] == (size,) else value
    return row


class Infos(Sequence[dict[str, Any]]):
    """SB3's list of ``info`` dicts for one step. Each dict is built when it is first read.

    ``sb3_gauss.PPO`` avoids that cost by reading the arrays, which have a row for each environment. ``last_obs`` holds
    the observations from before any reset.
    """

    def __init__(self, info: Any, last_obs: Any, seconds: float, **arrays: np.ndarray) -> None:
        self.info, self.last_obs, self.seconds = info, last_obs, seconds
        self.ended, self.time_limits, self.resets = arrays["ended"], arrays["time_limits"], arrays["resets"]
        self.returns, self.lengths = arrays["returns"], arrays["lengths"]
        self.made: dict[int, dict[str, Any]] = {}  # the dicts built so far, which a wrapper may have changed

    def __len__(self) -> int:
        return len(self.ended)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[i] for i in index]
        if index not in self.made:
            self.made[index] = self._make(index)
        return self.made[index]

    def __setitem__(self, index: int, info: dict[str, Any]) -> None:
        self.made[range(len(self))[index]] = info

    def episode(self, index: int) -> dict[str, Any]:
        """Return the record of an episode that has ended, as SB3's ``Monitor`` gives it."""
        return {"r": float(self.returns[index]), "l": int(self.lengths[index]), "t": self.seconds}

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        """The batched ``info`` on the host. Its tensors are fetched only if one of the dicts is read."""
        return _to_numpy({name: value for name, value in self.info.items() if name not in _FINAL_KEYS})

    def own(self, index: int) -> dict[str, Any]:
        """Return what the environment itself reported."""
        info = self.info[index] if isinstance(self.info, list) else _row(self._arrays, index, len(self))
        if self.ended[index] and info.get("final_info") is not None:
            info = info["final_info"]
        # SB3 takes any "episode" for the record of a finished one, but ManiSkill has that key at every step.
        hidden = _RESET_KEYS if self.ended[index] else (*_RESET_KEYS, "episode")
        return {name: value for name, value in info.items() if name not in hidden}

    def _make(self, index: int) -> dict[str, Any]:
        info: dict[str, Any] = {"autoreset": True} if self.resets[index] else self.own(index)
        info["TimeLimit.truncated"] = bool(self.time_limits[index])
        if self.ended[index]:
            info["episode"] = self.episode(index)
        if self.ended[index] or self.resets[index]:
            info["terminal_observation"] = map_keys(lambda part: part[index], self.last_obs)
        return info


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # SyncVectorEnv may share its metadata with others of the same environment, so its attribute comes first.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise ValueError(
            f"{type(env.unwrapped).__name__} has the autoreset mode {mode!r}, so it is not known when it resets. Set "
            "env.metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode: NEXT_STEP, SAME_STEP or DISABLED."
        ) from None


def _check_synchronous(env: VectorEnv) -> None:
    pool: Any = env.unwrapped
    if getattr(pool, "is_async", False) and isinstance(getattr(pool, "config", None), dict):
        raise ValueError(
            f"This EnvPool has batch_size={pool.config['batch_size']} and num_envs={env.num_envs}, so each step "
            "returns only some of its environments. Leave batch_size out of envpool.make."
        )


class VectorEnvAdapter(VecEnv):
    """Turns a Gymnasium ``VectorEnv`` into a ``VecEnv`` that logs its episodes.

    The algorithms of this package apply it themselves.

    In the next-step mode, an environment spends the step after an episode on its reset. That step is passed on as an
    episode of its own, with ``info["autoreset"]`` and no ``info["episode"]``. The algorithms of this package do
    not learn from it.

    The logged return is the sum of the rewards that reach the adapter, so scale rewards outside it. ``set_attr``,
    ``set_options`` and ``env_method`` act on the whole ``VectorEnv``. ``get_attr`` reads an attribute of that or,
    failing that, of each of its environments.

    :param env: a ``VectorEnv`` in any autoreset mode. If its observations are tensors, it gets its actions as
        tensors on the same device
    """

    def __init__(self, env: VectorEnv) -> None:
        _check_synchronous(env)
        self.env, self.mode, self.t_start = env, _autoreset_mode(env), time.time()
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        #: Whether some steps are spent on resets, and which environments spent the last step on one.
        self.has_reset_steps = self.mode is AutoresetMode.NEXT_STEP and self.num_envs > 1
        self.resets = self._due = np.zeros(self.num_envs, bool)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        #: Before its first reset, the adapter knows neither the episodes' progress nor which have just ended.
        self.needs_reset = True
        self._device: th.device | None = None  # of a simulator that works with tensors

    def _copy(self, obs: Any) -> Any:
        """Return a copy of ``obs``, because a simulator may write the next observation into the same array."""
        parts = split_keys(_to_numpy(obs))
        return join_keys({k: np.array(parts[k], s.dtype) for k, s in split_keys(self.observation_space).items()})

    def reset(self) -> Any:
        obs, _ = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._device = next((x.device for x in split_keys(obs).values() if isinstance(x, th.Tensor)), None)
        self._reset_seeds()
        self._reset_options()
        self.needs_reset = False
        self.resets = self._due = np.zeros(self.num_envs, bool)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return self._copy(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions: Any = actions
        if self._device is not None:
            self._actions = th.as_tensor(np.array(actions, self.action_space.dtype), device=self._device)

    def step_wait(self) -> Any:
        obs, *outcome, info = self.env.step(self._actions)
        rewards, terminated, truncated = map(_to_numpy, outcome)
        obs = last_obs = self._copy(obs)
        self.resets, terminated, truncated = self._due, np.asarray(terminated, bool), np.asarray(truncated, bool)
        ended = (terminated | truncated) & ~self.resets
        time_limits, rewards = ended & ~terminated, np.where(self.resets, 0.0, rewards)
        returns, lengths = self._returns + rewards, self._lengths + ~self.resets
        self._returns, self._lengths, self._due = np.where(ended, 0, returns), lengths * ~ended, np.zeros_like(ended)
        if self.mode is AutoresetMode.NEXT_STEP and not ended.all():
            self._due = ended
        elif self.mode is AutoresetMode.SAME_STEP and ended.any():
            last_obs = self._final_observations(obs, info, ended, time_limits)
        elif ended.any():
            info = info if isinstance(info, list) else _to_numpy(info, copy=True)  # the reset may overwrite it
            obs = self._reset_now(obs, ended)
        arrays = dict(ended=ended, time_limits=time_limits, resets=self.resets, returns=returns, lengths=lengths)
        infos = Infos(info, last_obs, round(time.time() - self.t_start, 6), **arrays)
        return obs, rewards.astype(np.float32), ended | self.resets, infos

    def _reset_now(self, obs: Any, ended: np.ndarray) -> Any:
        if self.mode is AutoresetMode.NEXT_STEP:  # all episodes have ended, so this step only resets
            return self._copy(self.env.step(self._actions)[0])
        obs, first = self._copy(obs), split_keys(_to_numpy(self.env.reset(options={"reset_mask": ended.copy()})[0]))
        for key, part in split_keys(obs).items():
            part[ended] = first[key][ended]
        return obs

    def _final_observations(self, obs: Any, info: Any, ended: np.ndarray, time_limits: np.ndarray) -> Any:
        """Return ``obs`` with the rows of ``info["final_obs"]``, which is a batch or an array of observations."""
        final = [_final_entry(row) for row in info] if isinstance(info, list) else _to_numpy(_final_entry(info))
        singles = isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object)
        rows = [_to_numpy(final[index]) for index in ended.nonzero()[0]] if singles else [final]
        if any(row is None for row in rows):
            if time_limits.any():
                raise ValueError(
                    "An episode was truncated, and info has no 'final_obs' to bootstrap from. A VectorEnv in the "
                    "same-step mode must give the observations from before the reset there, or in 'final_observation'."
                )
            return obs
        last_obs = self._copy(obs)
        for key, part in split_keys(last_obs).items():
            part[ended] = [split_keys(row)[key] for row in rows] if singles else split_keys(final)[key][ended]
        return last_obs

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Any:
        return self.env.render()

    # A VectorEnv need not have an object for each environment, so the methods below act on it as a whole.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        owner = self.env if hasattr(self.env, attr_name) else self.env.unwrapped
        # Ask first, because a missing attribute would end the workers of an AsyncVectorEnv.
        if not hasattr(owner, attr_name) and hasattr(owner, "call") and all(owner.call("has_wrapper_attr", attr_name)):
            values = owner.call("get_wrapper_attr", attr_name)
            return [values[index] for index in self._get_indices(indices)]
        return [getattr(owner, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._check_all(indices)
        if hasattr(batch := self.env.unwrapped, "set_attr"):
            batch.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(batch, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        if method_name != "compute_reward":  # HER calls this on one environment, and it changes no state
            self._check_all(indices)
        if hasattr(batch := self.env.unwrapped, "call"):
            results = batch.call(method_name, *args, **kwargs)
        else:
            results = [self.get_attr(method_name, 0)[0](*args, **kwargs)] * self.num_envs
        return [results[index] for index in self._get_indices(indices)]

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        if isinstance(options, list) and not all(data_equivalence(x, options[0], exact=True) for x in options):
            raise ValueError("The options differ, but a VectorEnv is reset as a whole. Give one dict for all of it.")
        super().set_options(options)

    def _check_all(self, indices: Any) -> None:
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise ValueError(f"indices={indices!r} cannot be used: a VectorEnv changes as a whole. Leave it out.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor] * len(list(self._get_indices(indices)))
