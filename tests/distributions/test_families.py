"""Every family against a definition written with SciPy."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch as th
from scipy import special, stats
from stable_baselines3.common.distributions import Distribution, kl_divergence

import sb3_gauss.distributions
from sb3_gauss.distributions import FAMILIES

NORMAL_BASED = [name for name, family in FAMILIES.items() if hasattr(family, "transform")]
#: (mean, std, shape), each against each other for the KL.
PARAMS = [(0.0, 0.5, 0.0), (0.7, 0.2, -3.0), (-1.2, 0.45, 2.0)]
_NODES, _WEIGHTS = special.roots_legendre(4000)


@dataclass
class Reference:
    """A log-density and a CDF, and the log-masses of any atoms."""

    logpdf: object
    cdf: object
    mode: float
    atoms: dict = field(default_factory=dict)
    edge: float = np.inf

    def grid(self):
        """Return nodes and weights that integrate over the support."""
        if np.isfinite(self.edge):
            angle = np.pi / 2 * _NODES
            return self.edge * np.sin(angle), self.edge * np.pi / 2 * np.cos(angle) * _WEIGHTS
        return np.sinh(12 * _NODES), 12 * np.cosh(12 * _NODES) * _WEIGHTS

    def cross_entropy(self, other):
        x, weights = self.grid()
        x, weights = x[np.abs(x) < self.edge], weights[np.abs(x) < self.edge]
        inside = np.sum(weights * np.exp(self.logpdf(x)) * other.logpdf(x))
        return -inside - sum(np.exp(log_mass) * other.atoms[at] for at, log_mass in self.atoms.items())


def reference(name, mean, std, shape):
    normal = stats.norm(mean, std)
    if name == "gaussian":
        return Reference(normal.logpdf, normal.cdf, mean)
    if name == "clipped":
        atoms = {-1.0: normal.logcdf(-1), 1.0: normal.logsf(1)}
        return Reference(normal.logpdf, normal.cdf, np.clip(mean, -1, 1), atoms, edge=1)
    if name == "squashed":
        return Reference(
            lambda x: normal.logpdf(np.arctanh(x)) - np.log1p(-x * x),
            lambda x: normal.cdf(np.arctanh(x)),
            np.tanh(mean),
            {-1.0: normal.logcdf(-5), 1.0: normal.logsf(5)},
            edge=np.tanh(5),
        )
    if name == "beta":
        k, m = 1 / std**2 - 3, special.expit(mean)
        beta = stats.beta(1 + k * m, 1 + k * (1 - m), loc=-1, scale=2)
        return Reference(beta.logpdf, beta.cdf, beta.mean(), edge=1)
    assert name == "student_t", f"Add a reference for {name}"
    df = 2 + 8 * np.exp(4 * np.tanh(shape / 4))
    student = stats.t(df, mean, std / stats.t(df).std())
    return Reference(student.logpdf, student.cdf, mean)


def build(name, *params, rows=1, dtype=th.float32):
    """Return a distribution with one dimension for each of ``params``."""
    mean, std, shape = th.tensor(params, dtype=dtype).T
    return FAMILIES[name](len(params)).proba_distribution(mean.expand(rows, -1), std, shape)


@pytest.mark.parametrize("name", FAMILIES)
def test_is_public_and_an_sb3_distribution(name):
    assert issubclass(FAMILIES[name], Distribution)
    assert FAMILIES[name].__name__ in sb3_gauss.distributions.__all__


@pytest.mark.parametrize("params", PARAMS)
@pytest.mark.parametrize("name", FAMILIES)
def test_density_entropy_and_mode(name, params):
    ours, truth = build(name, params), reference(name, *params)
    x = np.linspace(-0.98, 0.98, 15) * (1 if ours.bounded else 5)
    np.testing.assert_allclose(ours.log_prob(th.tensor(x[:, None]).float()), truth.logpdf(x), rtol=2e-5, atol=2e-5)
    for at, log_mass in truth.atoms.items():
        assert ours.log_prob(th.tensor([[at]])).item() == pytest.approx(log_mass, rel=1e-5, abs=1e-6)
    assert ours.entropy().item() == pytest.approx(truth.cross_entropy(truth), abs=2e-5)
    assert ours.mode().item() == pytest.approx(truth.mode, abs=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_kl_has_one_term_per_dimension(name):
    pairs = [(p, q) for p in PARAMS for q in PARAMS if p != q]
    p, q = (build(name, *side, rows=2) for side in zip(*pairs, strict=True))
    truths = [(reference(name, *a), reference(name, *b)) for a, b in pairs]
    expected = [a.cross_entropy(b) - a.cross_entropy(a) for a, b in truths]
    np.testing.assert_allclose(kl_divergence(p, q), [expected] * 2, rtol=1e-3)
    np.testing.assert_allclose(p.kl(q), [sum(expected)] * 2, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_dimensions_are_independent(name):
    joint, x = build(name, *PARAMS), th.tensor([[0.3, -0.2, 0.9]])
    parts = [build(name, params) for params in PARAMS]
    th.testing.assert_close(joint.log_prob(x), sum(part.log_prob(x[:, [i]]) for i, part in enumerate(parts)))
    th.testing.assert_close(joint.entropy(), sum(part.entropy() for part in parts))


@pytest.mark.parametrize("params", PARAMS)
@pytest.mark.parametrize("name", FAMILIES)
def test_kl_at_equal_parameters_is_flat_and_curves_as_the_fisher_matrix(name, params):
    """This is all that TRPO's natural gradient sees of the KL."""
    old, point = build(name, params, dtype=th.float64), th.tensor(params, dtype=th.float64)

    def kl(vector):
        return old.with_params(vector[None, :1], vector[1:2], vector[2:]).kl(old).sum()

    truth = reference(name, *params)
    x, weights = truth.grid()
    x, weights = x[np.abs(x) < truth.edge], weights[np.abs(x) < truth.edge]

    def log_probs(vector):
        moved = reference(name, *vector)
        return np.concatenate([moved.logpdf(x), list(moved.atoms.values())])

    scores = np.array([log_probs(params + step) - log_probs(params - step) for step in 1e-5 * np.eye(3)]) / 2e-5
    mass = np.exp(log_probs(params)) * np.concatenate([weights, np.ones(len(truth.atoms))])
    assert abs(kl(point)) < 1e-12
    assert th.autograd.functional.jacobian(kl, point).abs().max() < 1e-5
    np.testing.assert_allclose(th.autograd.functional.hessian(kl, point), mass * scores @ scores.T, 1e-3, 1e-4)


@pytest.mark.parametrize("method", ["sample", "rsample"])
@pytest.mark.parametrize("name", FAMILIES)
def test_samples_follow_the_density(name, method):
    th.manual_seed(0)
    samples = getattr(build(name, *PARAMS, rows=40_000), method)().numpy()
    x = np.linspace(-0.999, 0.999, 41)
    for column, params in zip(samples.T, PARAMS, strict=True):
        np.testing.assert_allclose((column[:, None] <= x).mean(0), reference(name, *params).cdf(x), atol=0.012)
    assert (np.abs(samples).max() <= 1) == FAMILIES[name].bounded


@pytest.mark.parametrize("name", FAMILIES)
def test_rsample_gives_the_gradient_of_an_expectation(name):
    def expectation(params):
        truth = reference(name, *params)
        x, weights = truth.grid()
        atoms = sum(np.exp(log_mass) * np.sin(2 * at) for at, log_mass in truth.atoms.items())
        return np.sum(weights * np.exp(truth.logpdf(x)) * np.sin(2 * x)) + atoms

    th.manual_seed(0)
    params = (0.6, 0.4, -2.0)
    point = th.tensor(params, requires_grad=True)
    distribution = FAMILIES[name](1).proba_distribution(point[:1].expand(100_000, 1), point[1:2], point[2:])
    assert not distribution.sample().requires_grad
    th.sin(2 * distribution.rsample()).mean().backward()
    expected = [(expectation(params + step) - expectation(params - step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(point.grad, expected, atol=0.025)


@pytest.mark.parametrize("name", NORMAL_BASED)
def test_noise_can_be_supplied(name):
    noise = th.tensor([[-1.0], [0.0], [0.5]])
    samples = build(name, PARAMS[1], rows=3).sample(noise)
    np.testing.assert_allclose(reference(name, *PARAMS[1]).cdf(samples.numpy()), stats.norm.cdf(noise), atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_sb3_interface(name):
    family = FAMILIES[name](2)
    mean, std = family.proba_distribution_net(4)(th.ones(5, 4)), th.full((2,), 0.3)
    actions, log_prob = family.log_prob_from_params(mean, std)
    assert actions.shape == (5, 2)
    assert th.equal(log_prob, family.log_prob(actions))
    assert th.equal(family.actions_from_params(mean, std, deterministic=True), family.mode())
    family.with_params(mean + 1, std)
    assert th.equal(log_prob, family.log_prob(actions))
