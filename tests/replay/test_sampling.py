"""Our sampler draws what SB3's buffers draw, or favours recent rows."""

import numpy as np
import pytest
from scipy import stats
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_gauss import SAC
from sb3_gauss.replay.sampling import draw_rows, gather_arrays
from tests.envs import box


@pytest.mark.parametrize("rows", [7, 10, 13])
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("n_steps", [1, 4])
def test_the_same_seed_gives_sb3s_batch(n_steps, n_envs, rows):
    space, random = box([-9, -9], [9, 9]), np.random.default_rng(0)
    buffer = NStepReplayBuffer(10 * n_envs, space, space, "cpu", n_envs=n_envs, n_steps=n_steps, gamma=0.9)
    for _ in range(rows):
        dones = random.random(n_envs) < 0.3
        infos = [{"TimeLimit.truncated": done and random.random() < 0.5} for done in dones]
        buffer.add(*random.normal(size=(3, n_envs, 2)), random.normal(size=n_envs), dones, infos)
    np.random.seed(0)
    data = buffer.sample(200)
    np.random.seed(0)
    expected = data.observations, data.actions, data.rewards, data.discounts * (1 - data.dones), data.next_observations
    for found, column in zip(
        gather_arrays(buffer, draw_rows(buffer, 200, 0), n_steps, 0.9, None), expected, strict=True
    ):
        np.testing.assert_allclose(found, column.numpy(), atol=1e-6)
        assert found.dtype == np.float32


@pytest.mark.parametrize("added", [12, 20, 27])
@pytest.mark.parametrize("recency", [0.5, 1, 3])
def test_the_age_of_a_row_follows_a_power_law(recency, added):
    space = box([0], [99])
    buffer = ReplayBuffer(20, space, space, "cpu")
    for step in range(added):
        buffer.add(*np.zeros((3, 1, 1)), np.array([step]), np.zeros(1), [{}])
    np.random.seed(0)
    ages = added - 1 - buffer.rewards[draw_rows(buffer, 20_000, recency), 0].astype(int)
    expected = np.diff(stats.powerlaw.cdf(np.linspace(0, 1, buffer.size() + 1), 1 / (1 + recency)))
    assert stats.chisquare(np.bincount(ages), 20_000 * expected).pvalue > 1e-3


@pytest.mark.parametrize(("arguments", "share"), [({}, 0.5), (dict(recency=0), 0.25)])
def test_the_share_of_a_models_batch_from_the_newest_quarter(arguments, share):
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=100, n_steps=1, seed=0, **arguments)
    for step in range(100):
        model.replay_buffer.add(*np.zeros((2, 1, 3)), np.zeros((1, 1)), np.array([step]), np.zeros(1), [{}])
    assert (model._sample(5_000).returns >= 75).float().mean() == pytest.approx(share, abs=0.03)


def test_a_recency_that_cannot_work_is_refused():
    class Own(ReplayBuffer):
        pass

    with pytest.raises(ValueError, match="recency=-1"):
        SAC("MlpPolicy", "Pendulum-v1", recency=-1)
    with pytest.raises(ValueError, match="recency has no effect"):
        SAC("MlpPolicy", "Pendulum-v1", recency=2, replay_buffer_class=Own)
