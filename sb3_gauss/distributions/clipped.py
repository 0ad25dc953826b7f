"""The clipped Normal of Fujita and Maeda (2018)."""

from typing import ClassVar

import torch as th

from sb3_gauss.distributions.base import NormalBasedDistribution
from sb3_gauss.distributions.censored import CensoredNormal


class ClippedDistribution(NormalBasedDistribution):
    """The Normal censored at the bounds. An action on a bound is scored by the mass of the tail beyond it.

    The environment sees the same actions as from the Gaussian, but the policy gradient has less variance.

    :param action_dim: the number of action dimensions
    :param covariance: "diagonal" or "isotropic"
    """

    bounded: ClassVar[bool] = True
    runs_on_mps: ClassVar[bool] = False

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> CensoredNormal:
        return CensoredNormal(mean, std, cut=1.0)

    def transform(self, noise: th.Tensor) -> th.Tensor:
        return th.addcmul(self.distribution.loc, self.distribution.scale, noise).clamp(-1, 1)

    def mode(self) -> th.Tensor:
        return self.distribution.loc.clamp(-1, 1)
