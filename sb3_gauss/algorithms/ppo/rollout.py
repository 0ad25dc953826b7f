"""The half of PPO that collects a rollout.

Each step computes only the action. Values and log-probabilities are computed in batches when the rollout ends, the
latter from the parameters that each action was drawn with.
"""

import math
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.algorithms.common import Algorithm
from sb3_gauss.algorithms.diagnostics import log_rollout
from sb3_gauss.algorithms.ppo.deferred import Deferred, DeferringCallback, Locals
from sb3_gauss.algorithms.ppo.minibatches import Rollout, as_scored, flat_observations, in_chunks, is_stock
from sb3_gauss.envs.vector_env import Infos
from sb3_gauss.envs.wrapping import reset_steps
from sb3_gauss.finite import NonFiniteError, check_finite, check_transition
from sb3_gauss.keys import combine_keys, map_keys, split_keys
from sb3_gauss.policies.on_policy import GaussPolicy


class Collector(Algorithm, sb3.PPO):
    """SB3's PPO with a faster loop over the steps, which also serves a ``VectorEnv`` that spends steps on resets."""

    policy: GaussPolicy
    _last_obs: Any
    _last_episode_starts: Any
    _resets: Any = None  # [n_steps, n_envs]: True for the steps of the rollout that a VectorEnv spent on a reset

    @property
    def _rollout(self) -> Rollout:
        """The steps to learn from."""
        return Rollout(self.rollout_buffer, self._resets)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_resets"]

    def _init_callback(self, *args: Any, **kwargs: Any) -> BaseCallback:
        callback = DeferringCallback([super()._init_callback(*args, **kwargs)])
        callback.model = self  # init_callback would initialise the inner callback a second time
        return callback

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the rollout buffer, with the fast loop if possible and with SB3's own loop otherwise."""
        self._resets = None if reset_steps(env) is None else np.zeros((n_rollout_steps, env.num_envs), bool)
        is_fast = _can_collect(self.policy, rollout_buffer)
        self.policy.stock_loop.collects = not is_fast
        collect = self._collect if is_fast else super().collect_rollouts
        try:
            goes_on = collect(env, callback, rollout_buffer, n_rollout_steps)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise
        if goes_on:
            log_rollout(self, self._resets)
        elif self._resets is not None:
            # The step at which a callback stops is discarded. It may have ended an episode, so start from a reset.
            self._last_obs = None
        return goes_on

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        """Record the finished episodes and the resets of a step. Both loops call this before they store the step."""
        if self._resets is not None:
            self._resets[self.rollout_buffer.pos] = reset_steps(self.env)
        if isinstance(infos, Infos) and not infos.made:  # build only as many dicts as the log keeps
            ended = infos.ended.nonzero()[0][-self._stats_window_size :]
            infos, dones = [infos.own(index) | {"episode": infos.episode(index)} for index in ended], infos.ended[ended]
        super()._update_info_buffer(infos, dones)

    def _collect(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill ``rollout_buffer`` as SB3 does, and return whether training continues.

        The local variables have SB3's names, because callbacks read them.
        """
        policy, space, n_steps = self.policy, self.action_space, 0
        policy.set_training_mode(False)
        rollout_buffer.reset()
        check_transition(self._last_obs, np.zeros(0), [], self.num_timesteps, self._vec_normalize_env)
        policy.start_rollout(self._last_obs)
        callback.on_rollout_start()
        values: Any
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

            values, log_probs = (
                Deferred(_predicted_values, policy, obs_tensor),
                Deferred(_log_probs, policy, acted[-1:], drawn),
            )
            callback.update_locals(Locals(locals()))
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            cut = _time_limits(infos, ended) if len(ended) else None
            if cut:
                time_limits.append((np.full_like(cut[0], n_steps), *cut))
            _store(rollout_buffer, self._last_obs, actions, rewards, self._last_episode_starts)
            self._last_obs, self._last_episode_starts, n_steps = new_obs, dones, n_steps + 1

        self._score(rollout_buffer, acted, time_limits)
        with th.no_grad():
            values = policy.predict_values(obs_as_tensor(self._last_obs, self.device))
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=self._last_episode_starts)
        log_probs = th.as_tensor(rollout_buffer.log_probs[-1], device=self.device)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _score(
        self, buffer: RolloutBuffer, acted: list[Any], time_limits: list[tuple[np.ndarray, np.ndarray, Any]]
    ) -> None:
        """Compute the buffer's values and log-probabilities, and bootstrap the episodes that hit a time limit."""
        policy, device = self.policy, self.device
        obs = flat_observations(buffer)
        policy.end_rollout(obs)
        actions = th.as_tensor(buffer.actions.reshape(-1, buffer.action_dim), device=device)
        buffer.log_probs[:] = _log_probs(policy, acted, actions).cpu().numpy().reshape(buffer.log_probs.shape)
        values = th.cat(list(in_chunks(policy.predict_values, obs, device=device)))
        buffer.values[:] = values.cpu().numpy().reshape(buffer.values.shape)
        check_finite("value", buffer.values.T)
        if time_limits:
            steps, envs, last = zip(*time_limits, strict=True)
            values = th.cat(list(in_chunks(policy.predict_values, combine_keys(np.concatenate, last), device=device)))
            buffer.rewards[np.concatenate(steps), np.concatenate(envs)] += self.gamma * values.flatten().cpu().numpy()


def _can_collect(policy: GaussPolicy, buffer: RolloutBuffer) -> bool:
    """Tell whether the fast loop may replace SB3's loop. It would bypass a user's override of these methods."""
    return is_stock(buffer) and all(
        getattr(getattr(policy, name), "__func__", None) is getattr(GaussPolicy, name)
        for name in ("forward", "extract_features", "_get_action_dist_from_latent")
    )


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


@th.no_grad()
def _predicted_values(policy: GaussPolicy, obs: Any) -> th.Tensor:
    return policy.predict_values(obs)


@th.no_grad()
def _log_probs(policy: GaussPolicy, acted: list[Any], actions: th.Tensor) -> th.Tensor:
    outputs = [None if steps[0] is None else th.cat(steps) for steps in zip(*acted, strict=True)]
    return policy.distribution_of(*outputs).log_prob(as_scored(actions, policy.action_space))
