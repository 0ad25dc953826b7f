import numpy as np
import pytest
import torch as th
from scipy import special, stats

from sb3_gauss.distributions import WishartNormal

LOC = np.array([[1.0, -2.0, 0.5], [0.0, 3.0, 1.0]])
ALPHA = np.array([0.25, 4.0])
DF = np.array([3.5, 20.0])
SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@pytest.fixture
def dist():
    th.manual_seed(0)
    return WishartNormal(LOC, ALPHA, DF, SCALE)


def assert_marginals(draw, df):
    for i in range(2):
        precision, mean = draw.precision[:, i].numpy(), draw.mean[:, i].numpy()
        reference = stats.wishart(df[i], SCALE).rvs(len(mean), random_state=0)
        for row, column in zip(*np.triu_indices(3), strict=True):
            assert stats.ks_2samp(precision[:, row, column], reference[:, row, column]).pvalue > 1e-4
        assert stats.ks_2samp(np.linalg.det(precision), np.linalg.det(reference)).pvalue > 1e-4
        assert stats.kstest(((mean - LOC[i]) / np.sqrt(ALPHA[i])).ravel(), "norm").pvalue > 1e-4
        assert abs(np.corrcoef(precision[:, 0, 0], np.abs(mean[:, 0] - LOC[i, 0]))[0, 1]) < 0.06


def test_samples_have_scipys_marginals(dist):
    assert dist.batch_shape == (2,)
    assert [part.shape for part in dist.sample((5, 4))] == [(5, 4, 2, 3, 3), (5, 4, 2, 3)]
    assert_marginals(dist.sample((5000,)), DF)


def test_log_prob_and_entropy_are_scipys(dist):
    draw = dist.sample((4,))
    for i in range(2):
        wishart, normal = stats.wishart(DF[i], SCALE), stats.multivariate_normal(LOC[i], ALPHA[i])
        expected = wishart.logpdf(draw.precision[:, i].permute(1, 2, 0).numpy()) + normal.logpdf(draw.mean[:, i])
        np.testing.assert_allclose(dist.log_prob(draw)[:, i], expected, rtol=1e-6)
        np.testing.assert_allclose(dist.entropy()[i], wishart.entropy() + normal.entropy(), rtol=1e-6)


def test_rsample_gives_the_gradients_of_the_moments():
    th.manual_seed(0)
    loc, alpha, df, scale = (th.tensor(x, requires_grad=True) for x in (LOC[0], ALPHA[0], DF[0], SCALE))
    dist = WishartNormal(loc, alpha, df, scale)
    precision, mean = dist.rsample((40_000,))
    (precision.mean(0).trace() + mean.square().mean(0).sum()).backward()  # df tr(scale) + |loc|^2 + 3 alpha
    for parameter, expected in [(loc, 2 * LOC[0]), (alpha, 3), (df, np.trace(SCALE)), (scale, DF[0] * np.eye(3))]:
        np.testing.assert_allclose(parameter.grad, expected, atol=0.2)
    assert not any(part.requires_grad for part in dist.sample())


def test_coupled_draws_have_their_marginals_and_share_the_mean(dist):
    draws = dist.sample_pos_neg((5000,), delta=1.0)
    for draw, step in zip(draws, (-1, 0, 1), strict=True):
        assert_marginals(draw, DF + step)
        assert th.equal(draw.mean, draws[1].mean)


def test_the_coupled_difference_is_right_and_far_less_noisy():
    th.manual_seed(0)
    df, delta, count = 6.0, 0.1, 4000
    below, _, above = WishartNormal(LOC[0], 1, df, SCALE).sample_pos_neg((count,), delta)
    coupled = (above.precision.logdet() - below.precision.logdet()) / (2 * delta)
    below, above = (WishartNormal(LOC[0], 1, df + step, SCALE).sample((count,)) for step in (-delta, delta))
    independent = (above.precision.logdet() - below.precision.logdet()) / (2 * delta)
    exact = 0.5 * special.polygamma(1, (df - np.arange(3)) / 2).sum()  # d/d df of E log det P
    assert coupled.mean().item() == pytest.approx(exact, rel=0.02)
    assert coupled.var() < independent.var() / 500


def test_plain_numbers_give_float32():
    dist = WishartNormal([0, 1], 1, 4, [[1, 0], [0, 1]])
    assert {part.dtype for draw in (dist.sample(), *dist.sample_pos_neg((), 0.5)) for part in draw} == {th.float32}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(alpha=0), "variance"),
        (dict(df=2), "above D - 1 = 2"),
        (dict(df=np.nan), "df holds a NaN"),
        (dict(df=[4, 5, 6]), "broadcast"),
        (dict(scale=np.eye(2)), "shapes"),
        (dict(scale=-SCALE), "positive definite"),
        (dict(scale=np.tril(SCALE)), "symmetric"),
    ],
)
def test_bad_parameters(change, message):
    with pytest.raises(ValueError, match=message):
        WishartNormal(**dict(loc=LOC, alpha=ALPHA, df=DF, scale=SCALE) | change)


@pytest.mark.parametrize("delta", [0, 1.5])
def test_bad_delta(dist, delta):
    with pytest.raises(ValueError, match="delta="):
        dist.sample_pos_neg((2,), delta)
