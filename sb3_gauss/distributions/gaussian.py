"""The Normal, with diagonal or full covariance."""

import math
from typing import Any, ClassVar

import torch as th
from torch.distributions import Distribution, Normal, register_kl

from sb3_gauss.distributions.base import NormalBasedDistribution

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class DiagonalNormal(Normal):
    """torch's Normal with half as many tensor operations, which matters at a batch size of one.

    A std of shape ``[D]`` is not broadcast to the batch.
    """

    def __init__(self, loc: th.Tensor, scale: th.Tensor) -> None:
        self.loc, self.scale = loc, scale
        Distribution.__init__(self, loc.shape, validate_args=False)

    @property
    def stddev(self) -> th.Tensor:
        return self.scale.expand_as(self.loc)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "DiagonalNormal":
        return DiagonalNormal(self.loc.expand(batch_shape), self.scale)

    def entropy(self) -> th.Tensor:
        return super().entropy().expand_as(self.loc)

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        noise = (value - self.loc) / self.scale
        return th.addcmul(th.rsub(self.scale.log(), -LOG_SQRT_2PI), noise, noise, value=-0.5)

    def kl(self, other: "DiagonalNormal") -> th.Tensor:
        """Return the KL of each dimension. A compiler cannot trace the dispatch in ``kl_divergence``."""
        ratio, shift = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio.square() + shift.square() - 1) - ratio.log()


class CorrelatedNormal(Distribution):
    """A multivariate Normal that gives one term per dimension: that of x_i given x_1 ... x_(i-1).

    By the chain rule the terms sum to the joint log-density, entropy and KL.
    """

    def __init__(self, loc: th.Tensor, scale_tril: th.Tensor) -> None:
        self.loc = loc  # [B, D]
        self.scale_tril = scale_tril  # [B, D, D] or [D, D]
        self.log_diagonal = scale_tril.diagonal(dim1=-2, dim2=-1).log()
        super().__init__(loc.shape, validate_args=False)

    @property
    def mean(self) -> th.Tensor:
        return self.loc

    def whiten(self, columns: th.Tensor) -> th.Tensor:
        """Return ``inverse(scale_tril) @ columns``."""
        if self.scale_tril.dim() > 2:
            return th.linalg.solve_triangular(self.scale_tril, columns, upper=False)
        rows = columns.movedim(-2, 0)  # one system for the whole batch: broadcasting would copy the matrix per state
        solved = th.linalg.solve_triangular(self.scale_tril, rows.flatten(1), upper=False)
        return solved.reshape(rows.shape).movedim(0, -2)

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        offset = value - self.loc
        # Solve for all actions of a state as the columns of one system. Otherwise each action would get its own copy of
        # the D x D matrix.
        columns = offset.reshape(-1, *offset.shape[-self.loc.dim() :]).movedim(0, -1)
        noise = self.whiten(columns).movedim(-1, 0).reshape(offset.shape)
        return -0.5 * noise.square() - self.log_diagonal - LOG_SQRT_2PI

    def entropy(self) -> th.Tensor:
        return (self.log_diagonal + 0.5 + LOG_SQRT_2PI).expand_as(self.loc)

    def kl(self, other: "CorrelatedNormal") -> th.Tensor:
        """Return one term of the KL for each dimension."""
        shift = other.whiten((self.loc - other.loc).unsqueeze(-1)).squeeze(-1)
        trace = other.whiten(self.scale_tril).square().sum(-1)
        return other.log_diagonal - self.log_diagonal + 0.5 * (trace + shift.square() - 1)


register_kl(CorrelatedNormal, CorrelatedNormal)(CorrelatedNormal.kl)


def correlation_factor(off_diagonal: th.Tensor, dim: int) -> th.Tensor:
    """Return the Cholesky factor of a correlation matrix, ``[..., D, D]``, from D (D - 1) / 2 unbounded numbers."""
    rows, columns = th.tril_indices(dim, dim, offset=-1, device=off_diagonal.device)
    lower = off_diagonal.new_zeros(*off_diagonal.shape[:-1], dim * dim)
    lower = lower.index_copy(-1, rows * dim + columns, off_diagonal).unflatten(-1, (dim, dim))
    # Solving with I + A can amplify errors by r^(D - 1), where r is A's largest absolute row sum. Limit the row sums so
    # that this stays below 10^4.
    limit = min(10.0, 1e4 ** (1 / max(dim - 1, 1)))
    lower = lower * th.rsqrt(1 + (lower.abs().sum(-1, keepdim=True) / limit).square())
    factor = lower + th.eye(dim, dtype=lower.dtype, device=lower.device)
    return factor * factor.square().sum(-1, keepdim=True).rsqrt()


class GaussianDistribution(NormalBasedDistribution):
    """The Normal. The environment gets the clipped sample; the unclipped one is scored.

    With full covariance, ``std`` is still each dimension's own std, and ``shape`` sets the correlations.

    To keep the density accurate in float32, two dimensions can reach a correlation of 0.995 if there are at most 5, of
    0.87 if there are 17, and of 0.74 if there are 100.

    :param action_dim: the number of action dimensions
    :param covariance: "diagonal", "isotropic" or "full"
    """

    covariances: ClassVar[tuple[str, ...]] = ("diagonal", "isotropic", "full")

    @property
    def shape_dim(self) -> int:
        return self.action_dim * (self.action_dim - 1) // 2 if self.covariance == "full" else 0

    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> Distribution:
        if self.covariance != "full":
            return DiagonalNormal(mean, std)
        shape = mean.new_zeros(self.shape_dim) if shape is None else shape
        return CorrelatedNormal(mean, std.unsqueeze(-1) * correlation_factor(shape, self.action_dim))

    def transform(self, noise: th.Tensor) -> th.Tensor:
        normal = self.distribution
        if self.covariance == "full":
            return normal.loc + th.einsum("...ij,...j->...i", normal.scale_tril, noise)
        return th.addcmul(normal.loc, normal.scale, noise)
