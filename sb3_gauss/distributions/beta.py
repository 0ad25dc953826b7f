"""A Beta distribution stretched over [-1, 1], after Chou et al. (2017)."""

import math
from typing import ClassVar

import torch as th
from torch.distributions import Beta

from sb3_gauss.distributions.base import ActionDistribution

_EDGE = 2.0**-26  # the density is 0 on a bound, so an action there is scored this far inside


class BetaDistribution(ActionDistribution):
    """Beta(1 + k m, 1 + k (1 - m)) on [-1, 1], with ``m = sigmoid(mean)`` and ``k = 1 / std^2 - 3``.

    ``std`` is the std at the centre, and stays below the uniform's 0.577. The deterministic action is the mean.

    That mean stays within ``(1 - 3 std^2) / (1 - std^2)`` of the centre, which is 0.33 at a std of 0.5 and 0.98 at 0.1.
    So choose a fixed std, or a lower bound, that lets it reach the actions that you need.

    :param action_dim: the number of action dimensions
    :param covariance: "diagonal" or "isotropic"
    """

    bounded: ClassVar[bool] = True
    runs_on_mps: ClassVar[bool] = False
    squashes_mean: ClassVar[bool] = True
    max_std: ClassVar[float] = 0.577

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> Beta:
        # In float64: the normaliser is a difference of terms of size k log k, and k is 10^6 at a std of 0.001.
        self._dtype = mean.dtype
        mean, concentration = mean.double(), std.double().pow(-2) - 3
        return Beta(1 + concentration * mean.sigmoid(), 1 + concentration * (-mean).sigmoid(), validate_args=False)

    def _stretch(self, unit: th.Tensor) -> th.Tensor:
        return (2 * unit - 1).to(self._dtype)

    def rsample(self) -> th.Tensor:
        return self._stretch(super().rsample())

    def sample(self) -> th.Tensor:
        return self._stretch(super().sample())

    def mode(self) -> th.Tensor:
        return self._stretch(super().mode())

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        unit = ((actions.double() + 1) / 2).clamp(_EDGE, 1 - _EDGE)
        return (super().log_prob(unit) - self.action_dim * math.log(2)).to(self._dtype)

    def entropy(self) -> th.Tensor:
        return (super().entropy() + self.action_dim * math.log(2)).to(self._dtype)

    def kl(self, other: ActionDistribution) -> th.Tensor:
        return super().kl(other).to(self._dtype)
