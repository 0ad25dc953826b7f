"""Distributions over normalised actions. Each is an SB3 ``Distribution`` and works without a policy."""

from sb3_gauss.distributions.base import ActionDistribution
from sb3_gauss.distributions.beta import BetaDistribution
from sb3_gauss.distributions.clipped import ClippedDistribution
from sb3_gauss.distributions.gaussian import GaussianDistribution
from sb3_gauss.distributions.squashed import SquashedDistribution
from sb3_gauss.distributions.student_t import StudentTDistribution
from sb3_gauss.distributions.wishart import WishartNormal

#: The values of the ``distribution`` option.
FAMILIES: dict[str, type[ActionDistribution]] = {
    "gaussian": GaussianDistribution,
    "squashed": SquashedDistribution,
    "clipped": ClippedDistribution,
    "beta": BetaDistribution,
    "student_t": StudentTDistribution,
}

__all__ = [
    "ActionDistribution",
    "BetaDistribution",
    "ClippedDistribution",
    "GaussianDistribution",
    "SquashedDistribution",
    "StudentTDistribution",
    "WishartNormal",
]
