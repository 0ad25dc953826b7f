"""Our sampler draws what SB3's buffers draw."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_gauss.replay.sampling import sample_arrays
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
    for found, column in zip(sample_arrays(buffer, 200, n_steps, 0.9, None), expected, strict=True):
        np.testing.assert_allclose(found, column.numpy(), atol=1e-6)
        assert found.dtype == np.float32
