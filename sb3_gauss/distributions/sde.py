"""The distribution of generalised state-dependent exploration (gSDE, Raffin et al. 2021)."""

from typing import Any

import torch as th
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from sb3_gauss.distributions.base import ActionDistribution
from sb3_gauss.distributions.gaussian import DiagonalNormal


class SdeDistribution(ActionDistribution, StateDependentNoiseDistribution):  # type: ignore[misc]
    """SB3's gSDE behind the interface of our families: a Normal whose sample the action head has fixed already.

    The head passes that sample's offset from the mean as ``shape``. The arguments are SB3's.
    """

    def __init__(self, action_dim: int, **options: Any) -> None:
        StateDependentNoiseDistribution.__init__(self, action_dim, **options)
        self.covariance = "diagonal"
        self.bounded = self.squashes_mean = self.bijector is not None  # type: ignore[misc]

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> DiagonalNormal:
        self._offset: Any = shape
        return DiagonalNormal(mean, std)

    def sample_weights(self, log_std: th.Tensor, batch_size: int = 1) -> None:
        raise ValueError("The action head holds the noise matrices. Call policy.reset_noise to draw new ones.")

    def _squash(self, x: th.Tensor) -> th.Tensor:
        return x if self.bijector is None else self.bijector.forward(x)

    def rsample(self) -> th.Tensor:
        return self._squash(self.distribution.mean + self._offset)

    def sample(self) -> th.Tensor:
        return self.rsample().detach()

    def mode(self) -> th.Tensor:
        return self._squash(self.distribution.mean)

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return StateDependentNoiseDistribution.log_prob(self, actions)

    def entropy(self) -> Any:
        """Return the entropy. As in SB3 it is None for squashed actions, and the caller estimates it."""
        return StateDependentNoiseDistribution.entropy(self)

    def rsample_with_log_prob(self) -> tuple[th.Tensor, th.Tensor]:
        """Return the actions, through which gradients reach the parameters, with their log-density."""
        actions = self.rsample()
        return actions, self.log_prob(actions)
