"""Student's t: a Normal with heavier tails, whose weight is learned."""

import math
from typing import ClassVar

import torch as th
from torch.distributions import Distribution, Gamma, register_kl

from sb3_gauss.checks import check_number
from sb3_gauss.distributions.base import ActionDistribution

_DF_RANGE = 4.0  # df - 2 can shrink or grow by the factor e^4, so it stays positive and finite for any output
_KL_GRID = (-8.0, 8.0, 65)  # the first node, the last, and how many


class StudentT(Distribution):
    """``loc + scale * t(df)``.

    torch's ``StudentT`` validates ``df`` on every call, has no KL, and loses precision at a large ``df``.
    """

    def __init__(self, df: th.Tensor, loc: th.Tensor, scale: th.Tensor) -> None:
        self.df, self.loc, self.scale = df, loc, scale
        half = 0.5 * df.double()  # the normaliser is a small difference of terms of size df log df
        self.log_peak = (th.lgamma(half + 0.5) - th.lgamma(half) - 0.5 * th.log(2 * math.pi * half)).to(loc.dtype)
        super().__init__(loc.shape, validate_args=False)

    @property
    def mean(self) -> th.Tensor:
        return self.loc

    def rsample(self, sample_shape: th.Size | list[int] | tuple[int, ...] = ()) -> th.Tensor:
        half = th.full_like(self.loc, 0.5)  # torch's Chi2 would copy this number to the device at each call
        chi2 = Gamma(half * self.df, half, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * th.randn_like(chi2) * (chi2 / self.df).rsqrt()

    def standard_log_prob(self, t: th.Tensor) -> th.Tensor:
        """Return the log-density at ``t`` for a loc of 0 and a scale of 1."""
        return self.log_peak - 0.5 * (self.df + 1) * th.log1p(t.square() / self.df)

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        return self.standard_log_prob((value - self.loc) / self.scale) - self.scale.log()

    def entropy(self) -> th.Tensor:
        half = 0.5 * self.df.double()
        tails = ((half + 0.5) * (th.digamma(half + 0.5) - th.digamma(half))).to(self.loc.dtype)
        return (self.scale.log() - self.log_peak + tails).expand_as(self.loc)


@register_kl(StudentT, StudentT)
def _kl_student_t(p: StudentT, q: StudentT) -> th.Tensor:
    # The trapezoid rule in s, where x = p.loc + p.scale * sinh(s). The sinh turns tails that fall as a power into
    # tails that fall exponentially, and on those the rule's error falls exponentially with the number of nodes.
    s = th.linspace(*_KL_GRID, dtype=p.loc.dtype, device=p.loc.device).reshape(-1, *[1] * p.loc.dim())  # [N, 1, 1]
    shift, ratio = (p.loc - q.loc) / q.scale, p.scale / q.scale
    log_p = p.standard_log_prob(s.sinh())
    log_q = q.standard_log_prob(shift + ratio * s.sinh()) + ratio.log()
    weights = (log_p + s.cosh().log()).softmax(0)
    return (weights * (log_p - log_q)).sum(0)


class StudentTDistribution(ActionDistribution):
    """Independent Student-t variables. The environment gets the clipped sample; the unclipped one is scored.

    ``std`` is the standard deviation, not the scale. Each dimension has degrees of freedom of its own, always
    above 2, which come from the same source as the std: ``df = 2 + (df_init - 2) * exp(4 tanh(shape / 4))``.

    The KL is computed by quadrature, so a TRPO update is slower than with the other families.

    :param action_dim: the number of action dimensions
    :param covariance: "diagonal" or "isotropic"
    :param df_init: the first degrees of freedom, from 2.1 (very heavy tails) to 1000 (as good as Normal)
    """

    runs_on_mps: ClassVar[bool] = False

    def __init__(self, action_dim: int, *, covariance: str = "diagonal", df_init: float = 10.0) -> None:
        super().__init__(action_dim, covariance=covariance)
        self.df_init = check_number("df_init", df_init, 2.1, 1000)

    @property
    def shape_dim(self) -> int:
        return self.action_dim

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> StudentT:
        shape = mean.new_zeros(self.shape_dim) if shape is None else shape
        excess = (self.df_init - 2) * th.exp(_DF_RANGE * th.tanh(shape / _DF_RANGE))
        df = 2 + excess
        return StudentT(df, mean, std * (excess / df).sqrt())  # the variance is scale^2 * df / (df - 2)
