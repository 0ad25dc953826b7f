"""A distribution over Gaussians: a Wishart for the precision, and a Normal for the mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch as th
from torch.distributions import Chi2, Normal, Wishart

from sb3_gauss.checks import check_number


class Draw(NamedTuple):
    """The parameters of a Gaussian."""

    precision: th.Tensor  # [..., D, D]
    mean: th.Tensor  # [..., D]


class WishartNormal:
    """Pairs (P, m) with P ~ Wishart(df, scale) and, independently, m ~ Normal(loc, alpha I).

    The leading dimensions of the four parameters broadcast to ``batch_shape``. A sample is a named pair
    ``(precision, mean)``, with the dtype and device of ``loc``.

    It is a tool for search and inference, and not a policy's ``distribution``. If ``df`` is close to D - 1, many
    precisions are singular in float32, so pass a float64 ``loc``.

    :param loc: ``[..., D]``, the expectation of m
    :param alpha: ``[...]``, the variance of each element of m
    :param df: ``[...]``, the degrees of freedom, above D - 1
    :param scale: ``[..., D, D]``, symmetric and positive definite; the expectation of P is ``df * scale``
    """

    def __init__(self, loc: Any, alpha: Any, df: Any, scale: Any) -> None:
        loc = th.as_tensor(loc)
        loc = loc if loc.is_floating_point() else loc.to(th.get_default_dtype())
        alpha, df, scale = (th.as_tensor(x, dtype=loc.dtype, device=loc.device) for x in (alpha, df, scale))
        self.batch_shape = _check_shapes(loc, alpha, df, scale)
        self.dim = dim = loc.shape[-1]
        scale_tril = _check_values(loc, alpha, df, scale)

        self.loc = loc.expand(*self.batch_shape, dim)
        self.alpha, self.df = alpha.expand(self.batch_shape), df.expand(self.batch_shape)
        self.scale = scale.expand(*self.batch_shape, dim, dim)
        self._scale_tril = scale_tril.expand_as(self.scale)
        self._normal = Normal(self.loc, self.alpha.sqrt().unsqueeze(-1), validate_args=False)
        self._wishart = Wishart(self.df, scale_tril=self._scale_tril, validate_args=False)
        self._diagonal_df = self.df.unsqueeze(-1) - th.arange(dim, device=loc.device)  # [..., D]

    def rsample(self, shape: Sequence[int] = ()) -> Draw:
        """Draw pairs through which gradients reach all four parameters.

        :param shape: how many to draw; it comes before ``batch_shape``
        """
        chi2 = Chi2(self._diagonal_df, validate_args=False).rsample(th.Size(shape))
        return Draw(self._precision(chi2, self._noise(shape)), self._normal.rsample(th.Size(shape)))

    @th.no_grad()
    def sample(self, shape: Sequence[int] = ()) -> Draw:
        """Draw pairs, without gradients.

        :param shape: how many to draw; it comes before ``batch_shape``
        """
        return self.rsample(shape)

    @th.no_grad()
    def sample_pos_neg(self, shape: Sequence[int], delta: float) -> tuple[Draw, Draw, Draw]:
        """Draw at ``df - delta``, ``df`` and ``df + delta``, in this order, with the same m and random numbers.

        ``(f(third) - f(first)) / (2 * delta)`` estimates the derivative of E f in df, for an f without a gradient.

        :param shape: how many of each to draw; it comes before ``batch_shape``
        :param delta: the step in df; ``df - delta`` must stay above D - 1
        """
        from scipy.special import chdtri  # here, so that importing the package does not import SciPy

        delta = check_number("delta", delta, 0, above=True)
        if (room := self._diagonal_df.min().item()) <= delta:
            raise ValueError(f"delta={delta:g} takes df to D - 1 = {self.dim - 1} or below. Use less than {room:g}.")
        mean, noise = self._normal.sample(th.Size(shape)), self._noise(shape)
        # Sharing the quantile makes a draw smooth in df, so the difference's variance stays bounded as delta -> 0.
        quantile = th.rand(mean.shape, dtype=th.float64).clamp(min=2.0**-53).numpy()
        df = self._diagonal_df.cpu().double().numpy()
        below, centre, above = (
            Draw(self._precision(mean.new_tensor(chdtri(df + step, quantile)), noise), mean)
            for step in (-delta, 0, delta)
        )
        return below, centre, above

    def log_prob(self, value: tuple[th.Tensor, th.Tensor]) -> th.Tensor:
        """Return the joint log-density.

        :param value: a pair ``(precision, mean)``, as :meth:`sample` returns it
        """
        precision, mean = value
        return self._wishart.log_prob(precision) + self._normal.log_prob(mean).sum(-1)

    def entropy(self) -> th.Tensor:
        """Return the joint entropy, of shape ``batch_shape``."""
        return self._wishart.entropy() + self._normal.entropy().sum(-1)

    def _noise(self, shape: Sequence[int]) -> th.Tensor:
        return th.randn((*shape, *self.scale.shape), dtype=self.loc.dtype, device=self.loc.device)

    def _precision(self, chi2: th.Tensor, noise: th.Tensor) -> th.Tensor:
        """Build P = L A A^T L^T by the Bartlett decomposition.

        A is lower triangular, with A_ii^2 ~ chi2(df - i) and A_ij ~ Normal(0, 1) below the diagonal.
        """
        factor = self._scale_tril @ (th.diag_embed(chi2.sqrt()) + noise.tril(-1))
        return factor @ factor.mT


def _check_shapes(loc: th.Tensor, alpha: th.Tensor, df: th.Tensor, scale: th.Tensor) -> th.Size:
    """Return the batch shape."""
    shapes = ", ".join(str(list(x.shape)) for x in (loc, alpha, df, scale))
    fault = ValueError(
        f"loc, alpha, df and scale have the shapes {shapes}. "
        "Use [..., D], [...], [...] and [..., D, D], with leading dimensions that broadcast."
    )
    if loc.dim() == 0 or scale.shape[-2:] != 2 * loc.shape[-1:]:
        raise fault
    try:
        return th.broadcast_shapes(loc.shape[:-1], alpha.shape, df.shape, scale.shape[:-2])
    except RuntimeError:
        raise fault from None


def _check_values(loc: th.Tensor, alpha: th.Tensor, df: th.Tensor, scale: th.Tensor) -> th.Tensor:
    """Return the Cholesky factor of ``scale``."""
    for name, value in dict(loc=loc, alpha=alpha, df=df, scale=scale).items():
        if not value.isfinite().all():
            raise ValueError(f"{name} holds a NaN or an infinity. Use finite numbers.")
    if (alpha <= 0).any():
        raise ValueError(f"alpha={alpha.min().item():g} is not valid. It is a variance: use a positive number.")
    if (df <= loc.shape[-1] - 1).any():
        raise ValueError(f"df={df.min().item():g} is not valid. Use a number above D - 1 = {loc.shape[-1] - 1}.")
    scale_tril, failed = th.linalg.cholesky_ex(scale)
    if failed.any() or ((scale - scale.mT).abs() > 1e-4 * scale.abs().amax((-2, -1), keepdim=True)).any():
        raise ValueError("scale is not symmetric and positive definite. Build it as L @ L.mT from a full-rank L.")
    return scale_tril
