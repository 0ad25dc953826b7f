"""Collecting experience: choosing actions, and checking each transition before it is stored."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.agent import Agent
from sb3_gauss.checks import NonFiniteError, check_finite


class Collector(Agent):
    """Fills the replay buffer, with nothing that is not finite and no episode that runs across a reset."""

    _earlier_timesteps = 0  # those that learn() has dropped from num_timesteps
    _under_vec_normalize: bool | None = None  # whether it normalised the observations of the last learn()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self.env is None:
            raise ValueError(f"{self.name} has no environment to learn in. Pass env to load, or call set_env.")
        if self.replay_buffer is None:
            self._setup_replay_buffer()
        assert self.replay_buffer is not None
        self._check_action_noise()  # users set it on the model
        replay.set_horizon(self.replay_buffer, self.n_steps, self.gamma)
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.env = self.env  # after set_env, the old one may be closed
        if reset_num_timesteps or self._last_obs is None:
            replay.end_episodes(self.replay_buffer)
        if reset_num_timesteps:
            self._earlier_timesteps += self.num_timesteps
        self._under_vec_normalize = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)
        first = self._last_obs if self._vec_normalize_env is None else self._last_original_obs
        self._check_transition(first, np.zeros(0), [])
        return result

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        rollout = super().collect_rollouts(*args, **kwargs)
        if not rollout.continue_training:
            self._last_obs = None  # SB3 drops the step on which a callback stops, so the episode cannot go on
        return rollout

    def _default_noise(self, shape: tuple[int, ...]) -> np.ndarray | float:
        """Return what is added to normalised actions when the user has given no ``action_noise``."""
        return 0.0

    def _act(self, obs: PyTorchObs) -> th.Tensor:
        """Return the actor's normalised actions."""
        with th.no_grad():
            return self.policy._predict(obs)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        policy = self.policy
        if self.num_timesteps < learning_starts or not policy.squash_output:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        # Not through predict: the observation is batched and checked, and the noise is added in normalised units.
        policy.set_training_mode(False)
        scaled = self._act(obs_as_tensor(self._last_obs, self.device)).cpu().numpy()  # type: ignore[arg-type]
        scaled = scaled.reshape(n_envs, *self.action_space.shape)  # type: ignore[misc]
        noise = self._default_noise(scaled.shape) if action_noise is None else action_noise()
        scaled = np.minimum(np.maximum(scaled + noise, -1), 1)
        if math.isnan(scaled.sum()):
            raise NonFiniteError(
                f"The action at step {self.num_timesteps} is NaN, though the observation is finite. "
                "Lower the learning rate, and check the action noise."
            )
        return policy.unscale_action(scaled), scaled

    def _check_transition(self, observation: Any, reward: np.ndarray, infos: list[dict[str, Any]]) -> None:
        step = self.num_timesteps
        try:
            for index, info in enumerate(infos):
                if (last := info.get("terminal_observation")) is not None:
                    last = {k: np.array([v]) for k, v in last.items()} if isinstance(last, dict) else np.array([last])
                    check_finite("terminal observation", last, step, first_env=index)
            check_finite("observation", observation, step)
            check_finite("reward", reward, step)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise

    def _store_transition(
        self, replay_buffer: ReplayBuffer, buffer_action: np.ndarray, new_obs: Any, reward: np.ndarray, *rest: Any
    ) -> None:
        if (normalize := self._vec_normalize_env) is not None:
            # One NaN spoils VecNormalize's output for every environment. Only the raw values show whose it was.
            self._check_transition(normalize.get_original_obs(), normalize.get_original_reward(), [])
        self._check_transition(new_obs, reward, infos=rest[1])
        self._observe(self._last_obs)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, *rest)
