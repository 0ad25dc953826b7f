"""The half of PPO that collects a rollout.

Each step computes only the action. Values and log-probabilities are computed in batches when the rollout ends, the
latter from the parameters that each action was drawn with.
"""

from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.algorithms.common import Algorithm, is_silent
from sb3_gauss.algorithms.diagnostics import log_rollout
from sb3_gauss.algorithms.ppo.advantages import estimate_advantages
from sb3_gauss.algorithms.ppo.deferred import Deferred, DeferringCallback, Locals
from sb3_gauss.algorithms.ppo.minibatches import Rollout, as_scored, flat_observations, in_chunks, is_stock
from sb3_gauss.envs.episodes import last_observations, time_limits
from sb3_gauss.envs.wrapping import reset_steps
from sb3_gauss.finite import NonFiniteError, check_finite, fits_float32
from sb3_gauss.keys import combine_keys, map_keys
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
        callback = super()._init_callback(*args, **kwargs)
        if is_silent(callback):
            return callback
        callback = DeferringCallback(callback)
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
        super()._update_info_buffer(infos, dones)

    def _act(self, inputs: Any) -> list[th.Tensor]:
        """Return the drawn actions, and then the parameters of their distribution. This may be compiled."""
        parameters: list[th.Tensor] = []
        actions = self.policy(inputs, record=parameters)
        return [actions, *parameters]

    def _unread_by_actor(self) -> list[object]:
        return [*self._bookkeeping(), self.policy.value_net]

    def _rehearse_action(self) -> None:
        if _can_collect(self.policy, self.rollout_buffer):
            self.policy.eval()
            self._trainer.acting(self._blank_observation())

    def _collect(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill ``rollout_buffer`` as SB3 does, and return whether training continues.

        The local variables have SB3's names, because callbacks read them.
        """
        policy, acting, space, n_steps = self.policy, self._trainer.acting, self.action_space, 0
        policy.set_training_mode(False)
        rollout_buffer.reset()
        self._check_step(self._last_obs, None)
        policy.start_rollout(self._last_obs)
        if self.use_sde:
            policy.reset_noise(env.num_envs)
        callback.on_rollout_start()
        acting.doubt()
        has_callback, is_built_in = not is_silent(callback), self._is_built_in()
        values: Any
        log_probs: Any
        infos: Any
        cut_off = []  # the step, the environments and the last observations of episodes that hit a time limit
        acted: list[Any] = []  # for each step, the parameters of its actions' distribution

        while n_steps < n_rollout_steps:
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                policy.reset_noise(env.num_envs)
            obs_tensor = obs_as_tensor(self._last_obs, self.device)
            outputs = acting(obs_tensor)
            acted.append(outputs[1:])
            clipped_actions = actions = outputs[0].numpy(force=True)
            if isinstance(space, spaces.Box):
                clipped_actions = np.minimum(np.maximum(actions, space.low), space.high)
                if not fits_float32(actions):
                    raise NonFiniteError(
                        f"The action at step {self.num_timesteps} is not finite, though the observation is. "
                        "Scale down observations that are near the limit of float32, or lower the learning rate."
                    )
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            self._check_step(new_obs, rewards)

            if has_callback:
                values = Deferred(_predicted_values, policy, obs_tensor)
                log_probs = Deferred(_log_probs, policy, acted[-1:], outputs[0])
                callback.update_locals(locals() if type(callback) is DeferringCallback else Locals(locals()))
                if not callback.on_step():
                    return False
            if has_callback or not is_built_in:
                acting.doubt(thorough=False)
            self._update_info_buffer(infos, dones)
            if np.count_nonzero(dones):
                cut_off += self._cut_off(n_steps, new_obs, dones, infos)
            _store(rollout_buffer, self._last_obs, actions, rewards, self._last_episode_starts)
            self._last_obs, self._last_episode_starts, n_steps = new_obs, dones, n_steps + 1

        self._score(rollout_buffer, acted, cut_off)
        with th.no_grad():
            values = policy.predict_values(obs_as_tensor(self._last_obs, self.device))
        estimate_advantages(rollout_buffer, values.numpy(force=True).ravel(), self._last_episode_starts)
        log_probs = th.as_tensor(rollout_buffer.log_probs[-1], device=self.device)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _cut_off(self, step: int, new_obs: Any, dones: np.ndarray, infos: Any) -> list[tuple[Any, ...]]:
        """Return what is needed to bootstrap the episodes that hit a time limit, if there are any."""
        last, envs = last_observations(new_obs, infos, time_limits(infos, dones))
        check_finite("terminal observation", last, self.num_timesteps)
        return [(np.full_like(envs, step), envs, map_keys(lambda part: part[envs], last))] if len(envs) else []

    def _score(self, buffer: RolloutBuffer, acted: list[Any], cut_off: list[tuple[Any, ...]]) -> None:
        """Compute the buffer's values and log-probabilities, and bootstrap the episodes that hit a time limit."""
        policy, device = self.policy, self.device
        obs = flat_observations(buffer)
        policy.end_rollout(obs, self._last_obs)
        actions = th.as_tensor(buffer.actions.reshape(-1, buffer.action_dim), device=device)
        buffer.log_probs[:] = _log_probs(policy, acted, actions).cpu().numpy().reshape(buffer.log_probs.shape)
        values = th.cat(list(in_chunks(policy.predict_values, obs, device=device)))
        buffer.values[:] = values.cpu().numpy().reshape(buffer.values.shape)
        check_finite("value", buffer.values.T)
        if cut_off:
            steps, envs, last = zip(*cut_off, strict=True)
            values = th.cat(list(in_chunks(policy.predict_values, combine_keys(np.concatenate, last), device=device)))
            buffer.rewards[np.concatenate(steps), np.concatenate(envs)] += self.gamma * values.flatten().cpu().numpy()


def _can_collect(policy: GaussPolicy, buffer: RolloutBuffer) -> bool:
    """Tell whether the fast loop may replace SB3's loop. It would bypass a user's override of these methods."""
    return is_stock(buffer) and all(
        getattr(getattr(policy, name), "__func__", None) is getattr(GaussPolicy, name)
        for name in ("forward", "extract_features", "_get_action_dist_from_latent")
    )


def _store(buffer: Any, obs: Any, actions: np.ndarray, rewards: np.ndarray, episode_starts: np.ndarray) -> None:
    """Add a step that has no values and log-probabilities yet."""
    row, stored = buffer.pos, buffer.observations
    for array, part in [(stored[key], obs[key]) for key in stored] if isinstance(obs, dict) else [(stored, obs)]:
        array[row] = part.reshape(array.shape[1:])
    buffer.actions[row] = actions.reshape(buffer.n_envs, -1)
    buffer.rewards[row], buffer.episode_starts[row] = rewards, episode_starts
    buffer.pos, buffer.full = row + 1, row + 1 == buffer.buffer_size


@th.no_grad()
def _predicted_values(policy: GaussPolicy, obs: Any) -> th.Tensor:
    return policy.predict_values(obs)


@th.no_grad()
def _log_probs(policy: GaussPolicy, acted: list[Any], actions: th.Tensor) -> th.Tensor:
    outputs = [th.cat(steps) for steps in zip(*acted, strict=True)]
    return policy.distribution_of(*outputs).log_prob(as_scored(actions, policy.action_space))
