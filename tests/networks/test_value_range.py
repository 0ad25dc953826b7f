"""The scales that critics learn in: off-policy that of the atoms, and in PPO that of the returns."""

import numpy as np
import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_gauss.networks.return_scale import ReturnScale
from sb3_gauss.networks.value_range import ValueRange
from sb3_gauss.networks.values import CategoricalValues, ValueTarget

seeds, powers, exponents = st.integers(0, 1000), st.integers(-8, 8), st.floats(1, 20)


def followed(batches, estimate=lambda scale: 0):
    """Return the scale after each batch of rewards, in a task whose next states are worth ``estimate(scale)``."""
    value_range, scale, history = ValueRange(), th.ones(()), []
    value_range.prepare(th.optim.Adam([th.nn.Parameter(th.ones(1))], lr=1e-3), gamma=0.9)
    for rewards in th.tensor(batches, dtype=th.float32):
        if not value_range.started:
            value_range.start(rewards, scale)
        stats = dict(largest_reward=rewards.abs().max(), largest_target=(rewards + estimate(scale)).abs().max())
        value_range.follow(scale, stats, tau=0.01, applied=th.tensor(True))
        history.append(scale.item())
    return np.array(history)


@settings(max_examples=8)
@given(seeds, powers, exponents)
def test_a_few_outliers_move_the_range_little_and_it_recovers(seed, power, exponent):
    rng = np.random.default_rng(seed)
    clean = 10.0**power * rng.uniform(-1, 1, (700, 128))
    spoiled = clean.copy()
    spoiled[:300][rng.random((300, 128)) < 1e-3] = -(10.0 ** (power + exponent))
    ratio = followed(spoiled) / followed(clean)
    assert ratio.max() < 1.4 and ratio[-1] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_range_follows_a_lasting_change_up_and_down(factor):
    assert 3.5 * followed(np.repeat([[1.0], [factor]], [100, 1200], axis=0))[-1] == pytest.approx(factor, rel=0.03)


def test_sparse_rewards_stay_in_range():
    batches = np.zeros((1500, 4))
    batches[200::100, 0] = 100
    assert (5 * followed(batches)[200:] > 100).all()


def test_a_critic_that_stays_on_its_top_atom_cannot_drive_the_range_beyond_what_the_rewards_allow():
    assert 3.5 * followed(np.ones((2000, 1)), estimate=lambda scale: 5 * scale).max() < 1 / (1 - 0.9)


def test_a_rare_target_beyond_the_atoms_keeps_its_weight_in_the_mean():
    values, targets = CategoricalValues(11), th.zeros(1000, 1)
    targets[0] = -100
    logits = th.zeros(1, 1, 11, requires_grad=True)
    target = ValueTarget(values.project(th.ones(1000, 1), targets), targets)
    values.loss(logits.expand(1, 1000, 11), target)[0].backward()
    pull = logits.grad[0, 0, 1] - logits.grad[0, 0]  # on each atom, beside an empty one. The best fit is in proportion
    assert (pull @ values.atoms / pull.sum()).item() == pytest.approx(targets.mean().item(), rel=0.03)


def return_stds(rollouts):
    scale, history = ReturnScale(), []
    for returns in rollouts:
        scale = scale.updated(returns, values=np.zeros_like(returns))
        history.append(scale.std)
    return np.array(history)


@given(seeds, st.integers(0, 8), exponents, st.integers(0, 3))
def test_one_huge_reward_moves_ppos_scale_little_and_it_recovers(seed, power, exponent, rollout):
    clean = 10.0**power * np.random.default_rng(seed).normal(size=(25, 2048))
    spoiled = clean.copy()
    spoiled[rollout, :100] -= 10.0 ** (power + exponent) * 0.9 ** np.arange(100)  # it reaches the steps before it
    ratio = return_stds(spoiled) / return_stds(clean)
    assert ratio.max() < 3 and ratio[-1] == pytest.approx(1, abs=0.02)


def test_ppos_scale_follows_large_rewards_that_keep_coming():
    rollouts = np.zeros((40, 2048))
    rollouts[:, :200] = 1000
    assert return_stds(rollouts)[-1] == pytest.approx(rollouts.std(), rel=0.05)
