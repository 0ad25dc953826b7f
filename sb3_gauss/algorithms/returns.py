"""Follow the discounted returns of the episodes in a replay buffer: for the critic's scale, and for the log."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th

from sb3_gauss.finite import FLOAT32_MAX
from sb3_gauss.networks.values import MAX_VALUE


@dataclass
class _Episode:
    steps: int = 0
    running: float = 0.0  # G = gamma * G + r
    weight: float = 0.0  # the sum of the discounts with which the last reward enters the returns of all steps so far
    total_weight: float = 0.0
    total_return: float = 0.0  # the sum, over the steps so far, of the discounted return from each


class ReturnTracker:
    """Computes the returns of a buffer's episodes as its rows arrive, reading each row once.

    :param position: the first row that it has not read
    """

    def __init__(self, n_envs: int, position: int = 0) -> None:
        self.position = position
        self._episodes = [_Episode() for _ in range(n_envs)]
        self.copies: set[tuple[int, int]] = set()  # (row, env) of new entries that only fill in for a reset step

    def read(self, buffer: Any, gamma: float, normalize: Any, everything: bool) -> tuple[list[float], list[float]]:
        """Return G at each new step, and the mean discounted return from the steps of each episode that has ended.

        A critic bootstraps at a time limit, so such an episode counts as going on at its mean reward.

        :param normalize: the ``VecNormalize`` through which rewards are sampled, or None
        :param everything: whether to read the whole buffer, and not only its new rows
        """
        count = buffer.size() if everything else min((buffer.pos - self.position) % buffer.buffer_size, buffer.size())
        rows, self.position = np.arange(buffer.pos - count, buffer.pos), buffer.pos  # a negative index wraps
        rewards = buffer.rewards[rows] if normalize is None else normalize.normalize_reward(buffer.rewards[rows])
        columns = (array.T.tolist() for array in (rewards, buffer.dones[rows], buffer.timeouts[rows]))
        running, obtained = [], []
        for env, steps in enumerate(zip(*columns, strict=True)):
            # A reset may have ended the episode after its last row was read.
            episode = _Episode() if everything or buffer.dones[buffer.pos - count - 1, env] else self._episodes[env]
            for row, reward, done, timeout in zip(rows.tolist(), *steps, strict=True):
                if (row % buffer.buffer_size, env) in self.copies:
                    continue
                episode.steps += 1
                episode.running = gamma * episode.running + reward
                episode.weight = gamma * episode.weight + 1
                episode.total_weight += episode.weight
                episode.total_return += episode.weight * reward
                running.append(episode.running)
                if done:
                    goes_on = timeout and gamma < 1
                    obtained.append(
                        episode.total_return / ((1 - gamma) * episode.total_weight if goes_on else episode.steps)
                    )
                    episode = _Episode()
            self._episodes[env] = episode
        self.copies.clear()
        return running, obtained


def update_scale(moments: th.Tensor, running: list[float], obtained: list[float]) -> float:
    """Count new returns, and return the scale ``max(std(G), largest / MAX_VALUE)``, or 1 if all rewards have been 0.

    :param moments: the count, mean and std of G, and the largest magnitude of any return. It is updated in place
    """
    count, mean, std, largest = moments.tolist()
    count, variance = abs(count), std * std  # an evolution strategy may have made the count negative
    for value in filter(math.isfinite, running):
        count += 1
        deviation = value - mean
        mean += deviation / count
        variance += (deviation * (value - mean) - variance) / count
    largest = max([largest, *map(abs, filter(math.isfinite, running + obtained))])
    moments.copy_(th.tensor([count, mean, math.sqrt(abs(variance)), largest]).clamp(-FLOAT32_MAX, FLOAT32_MAX))
    return min(max(math.sqrt(abs(variance)), largest / MAX_VALUE), FLOAT32_MAX) or 1.0


def widen_scale(moments: th.Tensor, buffer: Any, gamma: float, normalize: Any) -> None:
    """Make the scale cover a loaded buffer whose returns are larger than all that ``moments`` have counted.

    The model's own buffer changes nothing, so a resumed run keeps its scale.
    """
    running, obtained = ReturnTracker(buffer.n_envs).read(buffer, gamma, normalize, everything=True)
    if max(map(abs, running), default=0) > 1.001 * moments[-1].item():  # the margin allows for rounding to float32
        update_scale(moments, [], running + obtained)
