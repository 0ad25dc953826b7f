"""What holds for one family only."""

import numpy as np
import pytest
import torch as th
from scipy import integrate, special, stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_gauss import MPO
from sb3_gauss.distributions import BetaDistribution, GaussianDistribution, SquashedDistribution, StudentTDistribution
from sb3_gauss.distributions.censored import log_cdf
from tests.envs import SpacesEnv, box


def correlated(seed, dim=4, rows=1, spread=1.0, dtype=th.float64):
    th.manual_seed(seed)
    family = GaussianDistribution(dim, covariance="full")
    mean, std = th.randn(dim, dtype=dtype).expand(rows, -1), th.rand(dim, dtype=dtype) + 0.2
    family.proba_distribution(mean, std, spread * th.randn(family.shape_dim, dtype=dtype))
    tril = family.distribution.scale_tril
    return family, mean[0].numpy(), std.numpy(), (tril @ tril.T).numpy()


def test_full_covariance_against_scipy():
    p, mean, std, covariance = correlated(0)
    q, other_mean, _, other = correlated(1)
    x, truth = th.randn(6, 4, dtype=th.float64), stats.multivariate_normal(mean, covariance)
    np.testing.assert_allclose(np.diag(covariance), std**2)
    np.testing.assert_allclose(p.log_prob(x), truth.logpdf(x))
    np.testing.assert_allclose(p.entropy(), truth.entropy())
    cross_entropy = np.trace(np.linalg.solve(other, covariance)) / 2
    cross_entropy -= stats.multivariate_normal(other_mean, other).logpdf(mean)
    np.testing.assert_allclose(p.kl(q), cross_entropy - truth.entropy())


def test_full_covariance_samples_are_correlated():
    family, mean, std, covariance = correlated(0, rows=50_000)
    samples = family.sample().numpy()
    assert np.abs(covariance - np.diag(std**2)).max() > 0.1
    np.testing.assert_allclose(samples.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.03)


@pytest.mark.parametrize("dim", [1, 3])
def test_full_covariance_starts_diagonal(dim):
    th.manual_seed(0)
    mean, std, x = th.randn(5, dim), th.rand(5, dim) + 0.1, th.randn(5, dim)
    full, diagonal = (GaussianDistribution(dim, covariance=c).with_params(mean, std) for c in ("full", "diagonal"))
    th.testing.assert_close(full.log_prob(x), diagonal.log_prob(x))


@pytest.mark.parametrize("spread", [1.0, 1e6])
def test_full_covariance_is_accurate_at_high_dimension(spread):
    family, *_ = correlated(0, dim=100, rows=8, spread=spread, dtype=th.float32)
    noise = th.randn(8, 100)
    expected = 50 - 0.5 * noise.square().sum(-1) - family.entropy()
    th.testing.assert_close(family.log_prob(family.sample(noise)), expected, atol=1e-2, rtol=0)


def test_log_cdf_and_its_gradient_far_in_the_tail():
    x = th.tensor([-1e8, -1e4, -100, -15.01, -14.99, -3, 0, 4], requires_grad=True)
    value, exact = log_cdf(x), x.detach().double().numpy()
    value.sum().backward()
    np.testing.assert_allclose(value.detach(), special.log_ndtr(exact), rtol=1e-5)
    np.testing.assert_allclose(x.grad, np.sqrt(2 / np.pi) / special.erfcx(-exact / np.sqrt(2)), rtol=1e-4)


@pytest.mark.parametrize("std", [1e-3, 0.5, 3.0, 50.0])
def test_squashed_entropy_is_the_uncensored_one_and_falls_as_the_mean_saturates(std):
    def integrand(noise, mean):
        x = mean + std * noise
        return stats.norm.pdf(noise) * 2 * (np.log(2) - np.logaddexp(x, -x))

    means, noise = np.array([0, 1, -4.8, 8.3, 12]), np.linspace(-9, 9, 40_001)
    expected = stats.norm(0, std).entropy() + integrate.trapezoid(integrand(noise, means[:, None]), noise)
    entropy = SquashedDistribution(1).with_params(th.tensor(means[:, None]).float(), th.tensor([std])).entropy()
    np.testing.assert_allclose(entropy, expected, rtol=1e-5, atol=1e-4)
    assert (entropy.diff() < 0).all()


def test_squashed_rsample_comes_with_its_density():
    th.manual_seed(0)
    family = SquashedDistribution(3).with_params(th.randn(20, 3).double() / 2, th.full((3,), 0.5).double())
    actions, log_prob = family.rsample_with_log_prob()
    th.testing.assert_close(log_prob, family.log_prob(actions))


@pytest.mark.parametrize("std", [1e-3, 0.3, 0.57])
def test_beta_has_the_given_std_at_the_centre(std):
    th.manual_seed(0)
    family = BetaDistribution(1).with_params(th.zeros(50_000, 1), th.tensor([std]))
    a = (1 / std**2 - 1) / 2
    assert family.sample().std().item() == pytest.approx(std, rel=0.02)
    assert family.log_prob(th.zeros(1, 1))[0].item() == pytest.approx(stats.beta(a, a, -1, 2).logpdf(0), abs=1e-5)


def student(df, mean, std):
    return StudentTDistribution(1, df_init=df).with_params(th.tensor([[mean]]), th.tensor([std]))


@pytest.mark.parametrize("df", [2.1, 5, 1000])
def test_student_t_starts_at_df_init(df):
    ours, truth = student(df, 0.0, 0.3), stats.t(df, scale=0.3 / stats.t(df).std())
    assert ours.log_prob(th.ones(1, 1)).item() == pytest.approx(truth.logpdf(1), abs=1e-5)
    assert ours.entropy().item() == pytest.approx(truth.entropy(), abs=1e-5)


@pytest.mark.parametrize("p", [(2.1, 0.0, 1.0), (10, 1.0, 0.3), (1000, 0.0, 0.6)])
@pytest.mark.parametrize("q", [(2.1, 0.1, 1.2), (30, -2.0, 0.2)])
def test_student_t_kl_between_distant_distributions(p, q):
    a, b = (stats.t(df, mean, std / stats.t(df).std()) for df, mean, std in (p, q))
    s = np.linspace(-14, 14, 50_001)
    x = np.sinh(s)
    expected = integrate.trapezoid(np.cosh(s) * a.pdf(x) * (a.logpdf(x) - b.logpdf(x)), s)
    assert student(*p).kl(student(*q)).item() == pytest.approx(expected, rel=1e-3)


def test_student_t_keeps_a_finite_variance_for_any_output():
    df = StudentTDistribution(2).with_params(th.zeros(1, 2), th.ones(2), th.tensor([-1e30, 1e30])).distribution.df
    assert 2.1 < df[0] < 2.2
    assert 400 < df[1] < 500


class LargestTensor(TorchDispatchMode):
    """Counts the elements of the largest tensor that an operation takes or gives, as if broadcasting copied it."""

    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        sizes = [x.numel() for x in tree_leaves([args, result]) if isinstance(x, th.Tensor)]
        if "solve_triangular" in str(operation):  # it copies the matrix for each system, unseen from here
            sizes.append(result.shape[:-1].numel() * result.shape[-2])
        self.size = max([self.size, *sizes])
        return result


@pytest.mark.parametrize(("std_source", "matrices"), [("head", 16), ("global", 5)])
def test_an_update_of_mpo_holds_no_covariance_for_each_sampled_action(std_source, matrices):
    # A scalar critic, so that the largest tensor is the actor's and not the projection onto the atoms.
    dim, options = 40, dict(covariance="full", n_atoms=None, std_source=std_source, net_arch=[4])
    env = SpacesEnv(action_space=box([-1] * dim, [1] * dim))
    model = MPO("MlpPolicy", env, buffer_size=20, batch_size=16, compile=False, policy_kwargs=options).learn(20)
    with LargestTensor() as largest:
        model.train(1, 16)
    assert dim * dim < largest.size <= matrices * dim * dim  # one for each state, unless all states share one


@pytest.mark.parametrize("batch", [(), (5,), (3, 5)])
def test_one_covariance_for_a_batch_whitens_as_its_copies_do(batch):
    normal = correlated(0)[0].distribution
    columns = th.randn(*batch, 4, 2, dtype=th.float64)
    assert normal.scale_tril.dim() == 2
    th.testing.assert_close(normal.whiten(columns), normal.scale_tril.inverse() @ columns)
