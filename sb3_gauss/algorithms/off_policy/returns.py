"""The discounted returns that episodes really obtain, which the log shows beside the critic's estimates."""

import numpy as np


class ReturnTracker:
    """Follows the running episode of each environment."""

    def __init__(self, n_envs: int) -> None:
        # The steps so far; their raw rewards; the sum of the discounts with which the last reward enters the returns of
        # all those steps; the sum of that over the steps; and the sum of the discounted returns from each step.
        self._sums = np.zeros((5, n_envs))

    def totals(self, envs: np.ndarray) -> np.ndarray:
        """Return the steps and the raw, undiscounted returns so far in these environments, as two rows."""
        return self._sums[:2, envs]

    def add(
        self, rewards: np.ndarray, raw_rewards: np.ndarray, dones: np.ndarray, time_limits: np.ndarray, gamma: float
    ) -> np.ndarray:
        """Count a step. Return the mean discounted return from the steps of each episode that it has ended.

        A critic bootstraps at a time limit, so such an episode counts as going on at its mean reward.

        :param rewards: those that the critic learns from
        :param raw_rewards: those from before ``VecNormalize``, whose scale drifts as the policy improves
        """
        steps, total, weight, total_weight, total_return = self._sums
        steps += 1
        total += raw_rewards
        weight[:] = gamma * weight + 1
        total_weight += weight
        total_return += weight * rewards
        if not dones.any():
            return np.zeros(0)
        lengths = np.where(time_limits & (gamma < 1), (1 - gamma) * total_weight, steps)
        obtained = (total_return / lengths)[dones]
        self._sums[:, dones] = 0
        return obtained
