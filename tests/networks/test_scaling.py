"""Distributions in the environment's units."""

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.scaling import ScaledDistribution
from sb3_gauss.policies.options.head import MIN_STD, parse_scaling
from tests.envs import box, uneven_box
from tests.policies.support import SHAPES, label


def scaled(space, mean, std, shape=None, distribution="gaussian", covariance="diagonal"):
    family = FAMILIES[distribution](mean.shape[-1], covariance=covariance)
    scaling = parse_scaling("auto", space, family.bounded)
    family.set_resolution(scaling.resolution())
    shape = None if shape is None else shape[: family.shape_dim]
    return ScaledDistribution(family.with_params(mean, std, shape), scaling)


def triples(elements):
    return st.lists(elements, min_size=3, max_size=3).map(np.array)


@st.composite
def boxes(draw):
    width = 10 ** draw(triples(st.floats(-4, 6)))
    low = width * draw(triples(st.floats(-1000, 1000)))
    return box(low, low + width, draw(st.sampled_from([np.float32, np.float64])))


outputs = triples(st.floats(-1e4, 1e4) | st.floats(-10, 10))


@pytest.mark.parametrize("options", SHAPES, ids=label)
@given(space=boxes(), mean=outputs, log_std=triples(st.floats(-15, 15)), shape=outputs)
def test_everything_is_finite_on_any_box_for_extreme_outputs(options, space, mean, log_std, shape):
    th.manual_seed(0)
    std = np.exp(log_std).clip(MIN_STD, FAMILIES[options["distribution"]].max_std)
    params = [th.tensor(x, dtype=th.float32, requires_grad=True) for x in (mean[None], std, shape)]
    distribution = scaled(space, *params, **options)
    other = scaled(space, th.zeros(1, 3), th.full((3,), 0.5), **options).normalized
    fixed = th.tensor(np.array([space.low, space.high, np.zeros(3)]), dtype=th.float32)  # RecurrentPPO pads with zeros
    actions = th.cat([distribution.sample(), distribution.mode().detach(), fixed])
    kls = [distribution.normalized.kl(other), other.kl(distribution.normalized)]
    for value in (distribution.log_prob(actions), distribution.entropy(), *kls):
        gradients = th.autograd.grad(value.sum(), params, retain_graph=True, materialize_grads=True)
        assert all(x.isfinite().all() for x in (actions, value, *gradients))


@given(space=boxes())
def test_bounds_are_emitted_and_recognised_exactly(space):
    scaling = parse_scaling("auto", space, bounded=True)
    ends = th.tensor([[-1.0] * 3, [1.0] * 3])
    actions = scaling.to_env(ends)
    np.testing.assert_array_equal(np.clip(actions.numpy(), space.low, space.high), [space.low, space.high])
    assert th.equal(scaling.from_env(actions), ends)
    assert (scaling.from_env(th.nextafter(actions, actions.flip(0))).abs() < 1).all()


def test_log_prob_and_entropy_are_in_the_environments_units():
    th.manual_seed(0)
    mean, std = th.tensor([[0.1, -0.5, 0.3]]), th.tensor([0.2, 0.3, 0.4])
    distribution, half_width = scaled(uneven_box(), mean, std), np.array([2000, 0.5, 0.0495])
    truth = stats.norm([0, 0.5, 0.0505] + half_width * mean.numpy(), half_width * std.numpy())
    actions, log_prob = distribution.log_prob_from_params(mean, std)
    np.testing.assert_allclose(log_prob, truth.logpdf(actions).sum(-1), atol=1e-5)
    np.testing.assert_allclose(distribution.entropy(), truth.entropy().sum(-1), atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_no_gradient_depends_on_the_units(name):
    def gradients(half_width):
        mean, std = th.tensor([[0.9]], requires_grad=True), th.tensor([0.5], requires_grad=True)
        distribution = scaled(box([-half_width], [half_width]), mean, std, distribution=name)
        values = distribution.entropy(), distribution.log_prob(half_width * th.tensor([[-1], [0.3], [1]])).sum()
        return [th.autograd.grad(v, (mean, std), retain_graph=True, materialize_grads=True) for v in values]

    th.testing.assert_close(gradients(1e-3), gradients(1e3))


@pytest.mark.parametrize("space", [box([-1], [1]), box([1000], [1001])], ids=["unit", "coarse"])
@pytest.mark.parametrize("std", [0.1, 1.0])
@pytest.mark.parametrize("mean", [0.0, 4.8, 8.3, 12.0])
@pytest.mark.parametrize("name", ["squashed", "clipped"])
def test_the_score_of_stored_actions_has_mean_zero(name, mean, std, space):
    """Otherwise the policy gradient is biased, and a constant reward moves the policy."""
    th.manual_seed(0)
    count = 20_000
    params = [th.full((count, 1), value, requires_grad=True) for value in (mean, std)]
    distribution = scaled(space, *params, distribution=name)
    for score in th.autograd.grad(distribution.log_prob(distribution.sample()).sum(), params):
        assert score.mean().abs() < 4 * score.std() / count**0.5 + 1e-4 / std
