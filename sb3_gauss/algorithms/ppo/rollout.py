"""Collect an on-policy rollout.

Each step computes only the action. Values and log-probabilities are computed in batches when the rollout ends, the
latter from the parameters that each action was drawn with.
"""

import functools
import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.envs.vector_env import Infos
from sb3_gauss.finite import NonFiniteError, check_finite, check_transition
from sb3_gauss.keys import combine_keys, map_keys, n_rows, split_keys
from sb3_gauss.policies.on_policy import GaussPolicy

_IMAGE_CHUNK, _CHUNK = 1024, 4096  # observations per forward pass, to limit the memory


class _Deferred(functools.partial):
    """A local variable that is computed only if a callback reads it."""


class _Locals(dict):
    """The ``locals`` of callbacks, which computes a deferred value when it is first read."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := super().__getitem__(name), _Deferred):
            value = self[name] = value()
        return value

    def __iter__(self) -> Iterator[str]:  # overriding this makes dict(self) and copy() use __getitem__
        return super().__iter__()

    def update(self, *other: Any, **named: Any) -> None:
        """Take over deferred values as they are. A plain dict that is updated from this one computes them."""
        super().update(*(dict.items(x) if isinstance(x, _Locals) else x for x in other), **named)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()


class DeferringCallback(CallbackList):
    """Gives its callbacks ``locals`` in which ``values`` and ``log_probs`` are computed on demand."""

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        super().on_training_start(_Locals(locals_), globals_)


def in_chunks(function: Callable[..., Any], obs: Any, device: th.device) -> Iterator[Any]:
    """Yield ``function(obs)`` for consecutive rows of ``obs``, as tensors and without gradients."""
    size = _IMAGE_CHUNK if any(part.ndim > 2 for part in split_keys(obs).values()) else _CHUNK
    for start in range(0, n_rows(obs), size):
        rows = slice(start, start + size)
        tensors = obs_as_tensor(map_keys(itemgetter(rows), obs), device)
        with th.no_grad():
            result = function(tensors)
        yield result


def is_stock(buffer: Any) -> bool:
    """Tell whether ``buffer`` is one of SB3's own rollout buffers, and not a subclass."""
    return type(buffer) in (RolloutBuffer, DictRolloutBuffer)


def can_collect(policy: Any, buffer: Any) -> bool:
    """Tell whether :func:`collect` may replace SB3's loop. It would bypass a user's override of these methods."""
    return is_stock(buffer) and all(
        getattr(getattr(policy, name), "__func__", None) is getattr(GaussPolicy, name)
        for name in ("forward", "extract_features", "_get_action_dist_from_latent")
    )


def collect(model: Any, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
    """Fill ``rollout_buffer`` as SB3 does, and return whether training continues.

    The local variables have SB3's names, because callbacks read them.
    """
    self, policy, space, n_steps = model, model.policy, model.action_space, 0
    policy.set_training_mode(False)
    rollout_buffer.reset()
    check_transition(self._last_obs, np.zeros(0), [], self.num_timesteps, self._vec_normalize_env)
    policy.start_rollout(self._last_obs)
    callback.on_rollout_start()
    log_probs: Any
    time_limits = []
    acted: list[Any] = []  # for each step, the parameters of its actions' distribution

    while n_steps < n_rollout_steps:
        obs_tensor = obs_as_tensor(self._last_obs, self.device)
        with th.no_grad():
            drawn = policy(obs_tensor, record=acted)
        clipped_actions = actions = drawn.cpu().numpy()
        if isinstance(space, spaces.Box):
            clipped_actions = np.minimum(np.maximum(actions, space.low), space.high)
            if not math.isfinite(np.add.reduce(actions, None)):
                raise NonFiniteError(
                    f"The action at step {self.num_timesteps} is not finite, though the observation is. "
                    "Scale down observations that are near the limit of float32, or lower the learning rate."
                )
        infos: Any
        new_obs, rewards, dones, infos = env.step(clipped_actions)
        self.num_timesteps += env.num_envs
        ended = dones.nonzero()[0]
        if _is_batch(infos) and infos.last_obs is not new_obs:
            check_finite("observation", infos.last_obs, self.num_timesteps)
        listed = infos if len(ended) and not _is_batch(infos) else []
        check_transition(new_obs, rewards, listed, self.num_timesteps, self._vec_normalize_env)

        values, log_probs = _Deferred(_values, policy, obs_tensor), _Deferred(_log_probs, policy, acted[-1:], drawn)
        callback.update_locals(_Locals(locals()))
        if not callback.on_step():
            return False
        self._update_info_buffer(infos, dones)
        if len(ended) and (cut := _time_limits(infos, ended)):
            time_limits.append((np.full_like(cut[0], n_steps), *cut))
        _store(rollout_buffer, self._last_obs, actions, rewards, self._last_episode_starts)
        self._last_obs, self._last_episode_starts, n_steps = new_obs, dones, n_steps + 1

    _score(model, rollout_buffer, acted, time_limits)
    with th.no_grad():
        values = policy.predict_values(obs_as_tensor(self._last_obs, self.device))
    rollout_buffer.compute_returns_and_advantage(last_values=values, dones=self._last_episode_starts)
    log_probs = th.as_tensor(rollout_buffer.log_probs[-1], device=self.device)
    callback.update_locals(locals())
    callback.on_rollout_end()
    return True


def _is_batch(infos: Any) -> bool:
    """Tell whether ``infos`` comes from a ``VectorEnv``, and no wrapper or callback can have changed it."""
    return type(infos) is Infos and not infos.made


def _time_limits(infos: Any, ended: np.ndarray) -> tuple[np.ndarray, Any] | None:
    """Return the indices of the environments that hit a time limit, and their last observations."""
    if _is_batch(infos):
        envs = infos.time_limits.nonzero()[0]
        return (envs, map_keys(lambda part: part[envs], infos.last_obs)) if len(envs) else None
    last = {i: infos[i].get("terminal_observation") for i in ended.tolist() if infos[i].get("TimeLimit.truncated")}
    last = {i: obs for i, obs in last.items() if obs is not None}
    return (np.array(list(last)), combine_keys(np.array, list(last.values()))) if last else None


def _store(buffer: Any, obs: Any, actions: np.ndarray, rewards: np.ndarray, episode_starts: np.ndarray) -> None:
    """Add a step that has no values and log-probabilities yet."""
    row, stored = buffer.pos, split_keys(buffer.observations)
    for key, part in split_keys(obs).items():
        stored[key][row] = part.reshape(stored[key].shape[1:])
    buffer.actions[row] = actions.reshape(buffer.n_envs, -1)
    buffer.rewards[row], buffer.episode_starts[row] = rewards, episode_starts
    buffer.pos, buffer.full = row + 1, row + 1 == buffer.buffer_size


def flat_observations(buffer: Any) -> Any:
    """Return the observations of a rollout as one batch."""
    if buffer.generator_ready:  # SB3 has flattened them to draw minibatches
        return buffer.observations
    return map_keys(lambda x: x.reshape(-1, *x.shape[2:]), buffer.observations)


def as_scored(actions: th.Tensor, space: spaces.Space) -> th.Tensor:
    """Return stored actions in the form that ``evaluate_actions`` takes."""
    return actions.long().flatten() if isinstance(space, spaces.Discrete) else actions.float()


@th.no_grad()
def _values(policy: GaussPolicy, obs: Any) -> th.Tensor:
    return policy.predict_values(obs)


@th.no_grad()
def _log_probs(policy: GaussPolicy, acted: list[Any], actions: th.Tensor) -> th.Tensor:
    outputs = [None if steps[0] is None else th.cat(steps) for steps in zip(*acted, strict=True)]
    return policy.distribution_of(*outputs).log_prob(as_scored(actions, policy.action_space))


def _score(model: Any, buffer: Any, acted: list[Any], time_limits: list[tuple[np.ndarray, np.ndarray, Any]]) -> None:
    """Compute the buffer's values and log-probabilities, and bootstrap the episodes that hit a time limit."""
    policy, device = model.policy, model.device
    policy.end_rollout(obs := flat_observations(buffer))
    actions = th.as_tensor(buffer.actions.reshape(-1, buffer.action_dim), device=device)
    buffer.log_probs[:] = _log_probs(policy, acted, actions).cpu().numpy().reshape(buffer.log_probs.shape)
    values = th.cat(list(in_chunks(policy.predict_values, obs, device=device)))
    buffer.values[:] = values.cpu().numpy().reshape(buffer.values.shape)
    check_finite("value", buffer.values.T)
    if time_limits:
        steps, envs, last = zip(*time_limits, strict=True)
        values = th.cat(list(in_chunks(policy.predict_values, combine_keys(np.concatenate, last), device=device)))
        buffer.rewards[np.concatenate(steps), np.concatenate(envs)] += model.gamma * values.flatten().cpu().numpy()
