"""Generalised advantage estimation (Schulman et al. 2016)."""

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer


def estimate_advantages(buffer: RolloutBuffer, last_values: np.ndarray, last_dones: np.ndarray) -> None:
    """Fill the buffer's advantages and returns as SB3 does, with only the recursion left in a loop over the steps."""
    goes_on = 1 - np.vstack([buffer.episode_starts[1:], last_dones], dtype=np.float32)
    next_values = np.vstack([buffer.values[1:], last_values])
    advantages = buffer.rewards + buffer.gamma * next_values * goes_on - buffer.values  # so far, the TD errors
    decays = buffer.gamma * buffer.gae_lambda * goes_on
    for advantage, decay, following in zip(advantages[-2::-1], decays[-2::-1], advantages[::-1], strict=False):
        advantage += decay * following
    buffer.advantages, buffer.returns = advantages, advantages + buffer.values
