"""The tanh of a Normal."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_gauss.distributions.base import NormalBasedDistribution
from sb3_gauss.distributions.censored import CensoredNormal, standard_pdf
from sb3_gauss.distributions.gaussian import LOG_SQRT_2PI

MAX_CUT = 5.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


class Constants(nn.Module):
    """The cut, and a quadrature rule on [0, 2]. As buffers they stay on the policy's device."""

    def __init__(self, cut: th.Tensor) -> None:
        super().__init__()
        self.cut = nn.Buffer(cut, persistent=False)
        self.nodes = nn.Buffer(cut.new_tensor(_NODES + 1), persistent=False)
        self.weights = nn.Buffer(cut.new_tensor(_WEIGHTS), persistent=False)


def log_tanh_slope(x: th.Tensor) -> th.Tensor:
    """Return log(1 - tanh(x)^2), finite for any x."""
    return 2 * (math.log(2) - x - F.softplus(-2 * x))


def expected_log_tanh_slope(loc: th.Tensor, scale: th.Tensor, rule: Constants) -> th.Tensor:
    """Return E log(1 - tanh(x)^2) = 2 (log 2 - E|x| - E log(1 + exp(-2|x|))) for x ~ Normal(loc, scale).

    E|x| has a closed form. The last term is smooth in |x| and vanishes beyond 9, so a quadrature over the part
    of [0, 9] where |x| has mass is accurate at any scale.
    """
    loc = th.where(loc < 0, -loc, loc)
    distance = loc / scale
    mean_abs = 2 * scale * standard_pdf(distance) + loc * th.erf(distance / math.sqrt(2))

    first = (-distance).clamp(min=-6)  # the limits, in standard deviations from loc
    half_width = 0.5 * (((9 - loc) / scale).clamp(max=6) - first).clamp(min=0)
    noise = first[..., None] + half_width[..., None] * rule.nodes.to(loc)
    folded_pdf = standard_pdf(noise) + standard_pdf(noise + 2 * distance[..., None])
    integrand = folded_pdf * F.softplus(-2 * (loc[..., None] + scale[..., None] * noise))
    return 2 * (math.log(2) - mean_abs - half_width * (integrand @ rule.weights.to(loc)))


class SquashedNormal(CensoredNormal):
    """The tanh of a censored Normal, its atoms moved to -1 and 1. The map is one to one, so the KL is inherited."""

    def __init__(self, loc: th.Tensor, scale: th.Tensor, constants: Constants) -> None:
        super().__init__(loc, scale, constants.cut.to(loc))
        self.constants = constants

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        inside = value.abs() < 1
        unsquashed = th.atanh(value * inside)
        return th.where(inside, self.log_density(unsquashed) - log_tanh_slope(unsquashed), self.log_tail(value.sign()))

    def entropy(self) -> th.Tensor:
        # Return the entropy of the uncensored distribution. An atom's entropy is 0, which is more than that of a narrow
        # density, so including the atoms would make an entropy bonus reward a saturated mean.
        return self.scale.log() + 0.5 + LOG_SQRT_2PI + expected_log_tanh_slope(self.loc, self.scale, self.constants)


class SquashedDistribution(NormalBasedDistribution):
    """The tanh of a Normal.

    A rollout buffer keeps only the float32 action, from which a large value before the tanh cannot be recovered. So
    a draw beyond a cut (5, or less on a Box with coarse floats) becomes the bound, scored by the tail's mass.

    ``std`` is that before the tanh. The entropy is highest at a std near 0.87, so a bonus does not raise it without
    limit.

    :param action_dim: the number of action dimensions
    :param covariance: "diagonal" or "isotropic"
    """

    bounded: ClassVar[bool] = True
    runs_on_mps: ClassVar[bool] = False
    squashes_mean: ClassVar[bool] = True
    constants: Constants

    def __init__(self, action_dim: int, *, covariance: str = "diagonal") -> None:
        super().__init__(action_dim, covariance=covariance)
        self.constants = Constants(th.tensor(MAX_CUT))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "constants" not in state:  # a file of ``actor.save`` that has only the cut
            state["constants"] = Constants(state.pop("_cut", th.tensor(MAX_CUT)))
        self.__dict__.update(state)

    def set_resolution(self, resolution: th.Tensor) -> None:
        # With 64 floats between the last action and the bound, atanh recovers the draw to within 1/256.
        self.constants = Constants(th.atanh(1 - (64 * resolution).clamp(max=0.5)).clamp(max=MAX_CUT))

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> SquashedNormal:
        return SquashedNormal(mean, std, self.constants)

    def transform(self, noise: th.Tensor) -> th.Tensor:
        draw = th.addcmul(self.distribution.loc, self.distribution.scale, noise)
        return th.where(draw.abs() < self.distribution.cut, draw.tanh(), draw.sign())

    def mode(self) -> th.Tensor:
        return self.distribution.loc.tanh()

    def rsample_with_log_prob(self) -> tuple[th.Tensor, th.Tensor]:
        """Draw reparameterised actions with their log-density.

        The value before the tanh is known here, so no censoring is needed.
        """
        normal = self.distribution
        noise = th.randn_like(normal.loc)
        draw = th.addcmul(normal.loc, normal.scale, noise)
        log_density = (-0.5 * noise.square() - LOG_SQRT_2PI) - normal.scale.log() - log_tanh_slope(draw)
        return draw.tanh(), log_density.sum(-1)
