"""Archives of format version 1 must go on working. Never write tests/stored/archive_v1 again.

Each was trained for 32 steps on Pendulum-v1 (CartPole-v1 for discrete MPO). expected.json holds what it gave then.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import sb3_gauss

FOLDER = Path(__file__).parent / "stored" / "archive_v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LOADERS = {"ppo": PPO.load, "recurrent": RecurrentPPO.load}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_archive_predicts_the_same_and_learns_on(name):
    expected = EXPECTED[name]
    model = LOADERS.get(name.partition("_")[0], sb3_gauss.load)(FOLDER / name, gym.make(expected["env"]), device="cpu")
    observations = np.array(expected["observations"], dtype=np.float32)
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], expected["actions"], atol=1e-5)
    if "std" in expected:
        np.testing.assert_allclose(model.policy.std(observations), expected["std"], rtol=1e-4)
    assert model.policy.parameters_to_vector().sum() == pytest.approx(expected["weight_sum"], abs=1e-3)

    updates = model._n_updates
    assert model.learn(32, reset_num_timesteps=False)._n_updates > updates
    assert model.num_timesteps == 64


def test_a_stored_policy_predicts_the_same():
    expected, policy = EXPECTED["ppo_default"], sb3_gauss.GaussPolicy.load(FOLDER / "ppo_default_policy.pth", "cpu")
    actions, _ = policy.predict(np.array(expected["observations"]), deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_a_stored_replay_buffer_opens_whole():
    model = sb3_gauss.load(FOLDER / "mpo", "Pendulum-v1")
    model.load_replay_buffer(FOLDER / "mpo_buffer")
    assert model.replay_buffer.size() == 32
    assert model.replay_buffer.rewards.sum() == pytest.approx(EXPECTED["mpo"]["reward_sum"])
