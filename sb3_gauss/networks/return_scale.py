"""The running mean and std of an on-policy critic's returns."""

import math
from typing import NamedTuple

import numpy as np

_RATE = 0.25  # the weight of each new rollout in the running statistics
_REACH = 10.0  # standard deviations
_QUARTILE = 0.6745  # of the standard normal distribution
# If all returns are equal, the std decays towards 0. These floors keep the standardised critic within float32.
_RELATIVE_FLOOR, _FLOOR = 1e-3, 1e-30


class ReturnScale(NamedTuple):
    """The running mean and std of the returns. The std is 0 as long as every return and value has been 0."""

    mean: float = 0.0
    std: float = 0.0

    def updated(self, returns: np.ndarray, values: np.ndarray) -> "ReturnScale":
        """Return the scale after one more rollout, in which the critic predicted ``values``.

        A return counts only up to a reach around the median, which depends on the bulk of the rollout and on the std so
        far. So one huge reward moves the scale little, while large rewards that keep coming make it grow.
        """
        median = np.median(returns)
        reach = _REACH * max(self.std or 1.0, float(np.median(abs(returns - median))) / _QUARTILE)
        returns = returns.clip(median - reach, median + reach)
        rate, shift = _RATE if self.std else 1.0, float(returns.mean(dtype=np.float64)) - self.mean
        variance = (1 - rate) * (self.std**2 + rate * shift**2) + rate * float(returns.var(dtype=np.float64))
        mean = self.mean + rate * shift
        error = float(np.abs(values.astype(np.float64) - returns).mean())
        std = max(math.sqrt(variance), _RELATIVE_FLOOR * abs(mean), _RELATIVE_FLOOR * error)
        return ReturnScale(mean, max(std, _FLOOR) if std else 0.0)
