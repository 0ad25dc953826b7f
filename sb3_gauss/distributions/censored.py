"""A Normal whose tails are collected into two atoms: the common part of the clipped and squashed families."""

from typing import NamedTuple

import torch as th
from torch.distributions import Distribution, register_kl

from sb3_gauss.distributions.gaussian import LOG_SQRT_2PI


def log_cdf(x: th.Tensor) -> th.Tensor:
    """Return log Phi(x). Far in the tail, where the gradient of ``log_ndtr`` overflows, use the asymptotic series."""
    far = x.clamp(max=-15.0)
    series = -0.5 * far.square() - (-far).log() - LOG_SQRT_2PI + th.log1p(3 * far.pow(-4) - far.pow(-2))
    return th.where(x < -15.0, series, th.special.log_ndtr(x.clamp(min=-15.0)))


def standard_pdf(x: th.Tensor) -> th.Tensor:
    """Return the standard normal density."""
    return th.exp(-0.5 * x.square() - LOG_SQRT_2PI)


class Moments(NamedTuple):
    """The integrals of 1, e and e^2 against the standard normal density, between the two cuts."""

    mass: th.Tensor
    first: th.Tensor
    second: th.Tensor


class CensoredNormal(Distribution):
    """``clamp(Normal(loc, scale), -cut, cut)``: a density inside, and each tail's mass on its cut."""

    def __init__(self, loc: th.Tensor, scale: th.Tensor, cut: th.Tensor | float) -> None:
        self.loc, self.scale = th.broadcast_tensors(loc, scale)
        self.cut = cut
        super().__init__(self.loc.shape, validate_args=False)

    def log_density(self, value: th.Tensor) -> th.Tensor:
        """Return the log-density of the Normal before it is censored."""
        return -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - LOG_SQRT_2PI

    def log_tail(self, side: th.Tensor | float) -> th.Tensor:
        """Return the log of the mass above ``cut`` (side 1) or below ``-cut`` (side -1)."""
        return log_cdf((side * self.loc - self.cut) / self.scale)

    def moments(self) -> Moments:
        """Return the partial moments of the standardised variable."""
        low, high = (-self.cut - self.loc) / self.scale, (self.cut - self.loc) / self.scale
        low, high = low.clamp(-15, 15), high.clamp(-15, 15)  # beyond, the density is 0 in float32
        mass = th.special.ndtr(high) - th.special.ndtr(low)
        pdf_low, pdf_high = standard_pdf(low), standard_pdf(high)
        return Moments(mass, pdf_low - pdf_high, mass + low * pdf_low - high * pdf_high)

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        inside = value.abs() < self.cut
        return th.where(inside, self.log_density(value * inside), self.log_tail(value.sign()))

    def entropy(self) -> th.Tensor:
        inside = self.moments()
        atoms = sum(log_mass.exp() * log_mass for log_mass in (self.log_tail(-1), self.log_tail(1)))
        return inside.mass * (self.scale.log() + LOG_SQRT_2PI) + 0.5 * inside.second - atoms


@register_kl(CensoredNormal, CensoredNormal)
def _kl_censored(p: CensoredNormal, q: CensoredNormal) -> th.Tensor:
    # With x = p.loc + p.scale * e:  log p - log q = -log(ratio) - e^2 / 2 + (shift + ratio * e)^2 / 2
    shift, ratio = (p.loc - q.loc) / q.scale, p.scale / q.scale
    inside = p.moments()
    kl = (
        inside.mass * (0.5 * shift.square() - ratio.log())
        + inside.first * shift * ratio
        + inside.second * 0.5 * (ratio.square() - 1)
    )
    for side in (-1, 1):
        log_mass = p.log_tail(side)
        kl = kl + log_mass.exp() * (log_mass - q.log_tail(side))
    return kl
