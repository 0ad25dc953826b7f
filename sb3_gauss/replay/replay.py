"""The source of an off-policy model's batches."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_gauss.keys import combine_keys, map_keys, split_keys
from sb3_gauss.networks.critic import Batch
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.replay.buffers import STOCK_BUFFERS, end_episodes, is_stock, set_horizon
from sb3_gauss.replay.demonstrations import demonstration_buffer
from sb3_gauss.replay.sampling import draw_rows, gather_arrays

_BURST = 32  # large rewards within so many steps count as one event
_N_OUTLIERS, _OUTLIER_SHARE = 3, 1e-5  # so many events, or this share of all steps, may be glitches


def burst_peaks(sizes: np.ndarray) -> np.ndarray:
    """Return the largest of ``sizes``, ``[steps, n_envs]``, in each stretch of steps that counts as one event."""
    return np.maximum.reduceat(sizes, np.arange(0, len(sizes), _BURST)).ravel()


class Replay:
    """Samples n-step transitions from one of SB3's buffers, and from demonstrations in a buffer of their own.

    Users may change the model's buffer, demonstrations, ``n_steps`` and ``gamma`` at any time, so the model tells it
    those through :meth:`use` before each use.
    """

    def __init__(self, policy: ActorCritic) -> None:
        self.policy = policy
        self.buffer: Any = None
        self.shown: ReplayBuffer | None = None  # the demonstrations, which are never overwritten
        self._demonstrations: object = None
        self._collected = 0

    def use(self, buffer: ReplayBuffer | None, demonstrations: object, n_steps: int, gamma: float) -> None:
        """Take the model's present settings. Demonstrations are read and checked whenever they have been replaced."""
        if demonstrations is not self._demonstrations:
            self.shown = None if demonstrations is None else demonstration_buffer(demonstrations, self.policy)
            self._demonstrations = demonstrations
        self.buffer, self.n_steps, self.gamma = buffer, n_steps, gamma
        for each in self._sources():
            set_horizon(each, n_steps, gamma)

    def _sources(self) -> list[ReplayBuffer]:
        return [buffer for buffer in (self.buffer, self.shown) if buffer is not None]

    @property
    def n_stored(self) -> int:
        """How many of the model's own transitions can be sampled."""
        buffer = self.buffer
        if buffer is None:
            return 0
        if isinstance(buffer, HerReplayBuffer) and buffer.ep_length[0, 0] == 0 and not buffer.ep_length.any():
            return 0  # HER samples from finished episodes only
        if buffer.size() or type(buffer) in STOCK_BUFFERS:
            return buffer.size() * buffer.n_envs
        return self._collected  # a buffer that wraps another may not know its size

    @property
    def n_shown(self) -> int:
        """How many transitions the demonstrations have."""
        return 0 if self.shown is None else self.shown.size()

    def _stored_rewards(self) -> list[np.ndarray]:
        return [each.rewards[: each.size()] for each in self._sources() if hasattr(each, "rewards") and each.size()]

    def step_rewards(self, normalize: VecNormalize | None) -> np.ndarray:
        """Return the rewards of all single steps that are stored."""
        rewards = np.concatenate(self._stored_rewards(), axis=None)
        return rewards if normalize is None else normalize.normalize_reward(rewards)

    def recurring_reward(self, normalize: VecNormalize | None) -> float:
        """Return the largest size of reward that has been stored at several different times."""
        peaks = [burst_peaks(abs(rewards)) for rewards in self._stored_rewards()]
        rank = max(_N_OUTLIERS, round(_OUTLIER_SHARE * (self.n_stored + self.n_shown))) + 1
        if sum(map(len, peaks)) < rank:
            return 0.0
        reward = np.partition(np.concatenate(peaks), -rank)[-rank]
        return float(reward if normalize is None else normalize.normalize_reward(reward))

    # Sampling

    def sample(self, batch_size: int, demo_ratio: float, recency: float, normalize: VecNormalize | None) -> Batch:
        """Draw a batch, of which ``demo_ratio`` are demonstrations if there are any."""
        n_shown = 0 if self.shown is None else round(demo_ratio * batch_size)
        batches = [
            self._draw(buffer, size, bias, normalize)
            for buffer, size, bias in ((self.buffer, batch_size - n_shown, recency), (self.shown, n_shown, 0))
            if buffer is not None and size
        ]
        return batches[0] if len(batches) == 1 else Batch(*map(_concatenate, *batches))

    def _draw(self, buffer: ReplayBuffer, size: int, recency: float, normalize: VecNormalize | None) -> Batch:
        if is_stock(buffer):
            arrays = gather_arrays(buffer, draw_rows(buffer, size, recency), self.n_steps, self.gamma, normalize)
            return self._as_batch(*(obs_as_tensor(column, buffer.device) for column in arrays))
        data = buffer.sample(size, env=normalize)
        discounts = getattr(data, "discounts", None)
        discounts = (1 - data.dones) * (self.gamma if discounts is None else discounts)
        return self._as_batch(data.observations, data.actions, data.rewards, discounts, data.next_observations)

    def blank_batch(self, batch_size: int) -> Batch:
        """Return a batch of zeros with the shapes and types of a sampled one."""
        space = self.policy.observation_space
        kind: type[ReplayBuffer] = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
        buffer = kind(1, space, self.policy.actor.action_space, self.policy.device)
        data = buffer._get_samples(np.zeros(batch_size, int))
        return self._as_batch(data.observations, data.actions, data.rewards, data.dones, data.next_observations)

    def _as_batch(self, obs: Any, actions: Any, *others: Any) -> Batch:
        """Return the columns with only the actions that can vary, and all floats as float32."""
        actions = self.policy.scaling.select(actions) if self.policy.squash_output else actions
        return Batch(*(map_keys(_without_float64, column) for column in (obs, actions, *others)))

    # Collecting. No stored episode continues across a reset.

    def attach(self, env: VecEnv, has_reset_steps: bool) -> None:
        """Get ready to store the steps of ``env``."""
        if isinstance(self.buffer, HerReplayBuffer):
            self.buffer.env = env  # after set_env, the old one may be closed
        if has_reset_steps and (type(self.buffer) not in STOCK_BUFFERS or not self.buffer.handle_timeout_termination):
            raise ValueError(
                f"This {type(self.buffer).__name__} cannot leave out the steps that a VectorEnv in the next-step mode "
                "spends on resets. Use the default buffer with its default arguments, or the same-step or disabled "
                "autoreset mode."
            )

    def end_episodes(self) -> None:
        """Cut off the running episodes, because the environment is about to be reset."""
        end_episodes(self.buffer, self.n_steps)

    def note_step(self, n_envs: int, resets: np.ndarray | None) -> None:
        """Count the row that the buffer has just been given. The environments in ``resets`` spent it on a reset.

        A row cannot have gaps. So each of those gets a copy of one of its earlier transitions, drawn uniformly and cut
        off as by a time limit.
        """
        self._collected += n_envs
        if resets is None or not resets.any():
            return
        buffer, envs = self.buffer, resets.nonzero()[0]
        row = buffer.pos - 1  # a negative index wraps as the buffer does
        sources = row - np.random.randint(1, max(buffer.size(), 2), len(envs))
        for field in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
            for array in split_keys(field).values():
                array[row, envs] = array[sources, envs]
        buffer.timeouts[row, envs] = np.where(buffer.dones[sources, envs], buffer.timeouts[sources, envs], 1)
        buffer.dones[row, envs] = 1


def _without_float64(x: th.Tensor) -> th.Tensor:
    return x.float() if x.dtype == th.float64 else x


def _concatenate(first: Any, second: Any) -> Any:
    return combine_keys(lambda parts: th.cat([part.to(parts[0].dtype) for part in parts]), [first, second])
