"""The categorical critic's projection, and batch norm."""

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_gauss.networks.batch_norm import BatchNorm, batch_statistics
from sb3_gauss.networks.values import CategoricalValues


@given(st.integers(2, 101), st.floats(-12, 12), st.floats(0, 1), st.integers(0, 1000))
def test_the_projection_keeps_mass_and_mean(n_atoms, reward, discount, seed):
    values = CategoricalValues(n_atoms)
    probs = th.tensor(np.random.default_rng(seed).dirichlet(np.full(n_atoms, 0.3), 4), dtype=th.float32)
    moved = (reward + discount * values.atoms).expand(4, -1)
    projected = values.project(probs, moved)
    assert (projected >= 0).all()
    th.testing.assert_close(projected.sum(1), th.ones(4))
    th.testing.assert_close(projected @ values.atoms, (probs * moved.clamp(-5, 5)).sum(1), atol=2e-5, rtol=0)


def test_the_target_mixes_the_lower_critics_distribution_at_each_next_action():
    # Atoms at -5, 0 and 5. The first critic is lower at the first action, and the second at the second.
    probs = th.tensor([[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0], [0.2, 0, 0.8]]]).unsqueeze(2)
    weights = th.tensor([0.25, 0.75]).reshape(2, 1, 1)
    target = CategoricalValues(3).target(probs.log(), weights, th.ones(1, 1), th.full((1, 1), 0.5))
    # The mixture has 0.275, 0.125 and 0.6, which move to -1.5, 1 and 3.5.
    expected = [0.275 * 0.3, 0.275 * 0.7 + 0.125 * 0.8 + 0.6 * 0.3, 0.125 * 0.2 + 0.6 * 0.7]
    assert target.outputs[0].tolist() == pytest.approx(expected)
    assert target.value.item() == pytest.approx(0.275 * -1.5 + 0.125 + 0.6 * 3.5)


def test_batch_norm_equals_torchs_and_tracks_only_finite_statistics():
    ours, torchs = BatchNorm(4), th.nn.BatchNorm1d(4, eps=1e-3, momentum=0.01)
    for training in (True, True, False):
        x = (3 * th.randn(9, 4) + 1).requires_grad_()
        with batch_statistics([ours] if training else []):
            outputs = [ours.train()(x), torchs.train(training)(x)]
        th.testing.assert_close(*outputs)
        th.testing.assert_close(*(th.autograd.grad(y.sin().sum(), x) for y in outputs))
    with batch_statistics([ours]):
        ours(th.tensor([[th.nan, th.inf, 1e30, -1e30], [0, 0, 0, 0]]))
    th.testing.assert_close((ours.running_mean, ours.running_var), (torchs.running_mean, torchs.running_var))
