"""Observation and action spaces of every kind."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_gauss.distributions import FAMILIES
from tests.envs import SpacesEnv, box
from tests.policies.support import ROLLOUT, assert_round_trips, make_model, make_policy, observations

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
STATE = box([90, -1], [110, 1])
OBSERVATIONS = {
    "matrix": (spaces.Box(5, 6, (2, 2), np.float64), {}, FlattenExtractor, [None]),
    "integers": (spaces.Box(0, 99, (2,), np.int64), {}, FlattenExtractor, [None]),
    "discrete": (spaces.Discrete(4), {}, FlattenExtractor, []),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), {}, FlattenExtractor, []),
    "multi_binary": (spaces.MultiBinary(3), {}, FlattenExtractor, []),
    "image": (IMAGE, {}, NatureCNN, []),
    "depth_stack": (spaces.Box(0, 1, (10, 36, 40)), dict(normalize_images=False), NatureCNN, []),
    "dict": (spaces.Dict(camera=IMAGE, state=STATE, gear=spaces.Discrete(3)), {}, CombinedExtractor, ["state"]),
}
ACTIONS = {
    "matrix": spaces.Box(-2, 3, (2, 3)),
    "float64": box([0.1, -1 / 3], [0.7, 1e-3], np.float64),
    "constant_dimension": box([0, 0.3, -1], [1, 0.3, 4], np.float64),
    "one_dimension": box([-2], [2]),
}


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations(algorithm, kind, tmp_path):
    space, options, extractor, normalized = OBSERVATIONS[kind]
    model = make_model(algorithm, SpacesEnv(space), hyperparams=dict(learning_rate=1e-4), std_source="head", **options)
    model.learn(2 * ROLLOUT)
    assert type(model.policy.features_extractor) is extractor
    assert list(model.policy.normalizer.by_key) == normalized
    assert np.ptp(model.policy.std(observations(model.policy)), axis=0).min() > 0
    assert_round_trips(model, tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_boxes(algorithm, kind, name):
    env = SpacesEnv(action_space=ACTIONS[kind])
    model = make_model(algorithm, env, distribution=name).learn(ROLLOUT)
    batch = observations(model.policy, 50)
    actions = [*env.actions, *model.predict(batch)[0], model.predict(batch[0], deterministic=True)[0]]
    assert all(action in env.action_space for action in actions)
    std = model.policy.std(batch[0])
    np.testing.assert_array_equal(std > 0, env.action_space.low < env.action_space.high, strict=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_first_actions_are_centred_and_spread_alike_on_uneven_ranges(name):
    policy = make_policy(distribution=name, std_init=0.2)
    batch, half_width = observations(policy, 100), np.array([2000, 0.5, 0.0495])
    centre = np.array([0, 0.5, 0.0505])
    assert np.abs((policy.predict(batch, deterministic=True)[0] - centre) / half_width).max() < 0.05
    samples = policy.predict(batch.repeat(100, axis=0))[0]
    np.testing.assert_allclose(samples.std(0) / half_width, 0.2, rtol=0.07)


def test_a_constant_dimension_adds_nothing_to_log_prob_or_entropy():
    padded, plain = make_policy(box([0, 3, -1], [1, 3, 4])), make_policy(box([0, -1], [1, 4]))
    batch, actions = th.tensor(observations(plain, 1)), th.tensor([[0.2, 3, 2]])
    th.testing.assert_close(padded.evaluate_actions(batch, actions), plain.evaluate_actions(batch, actions[:, ::2]))


def test_huge_bounds_train_with_an_action_scale():
    largest = np.finfo(np.float32).max
    env = SpacesEnv(action_space=box([-largest, 0, 4], [largest, largest, 6]))
    model = make_model(env=env, action_scale=[10, 1, 1], std_init=0.01).learn(ROLLOUT)
    np.testing.assert_allclose(env.actions[0], [0, 0, 5], atol=0.5)
    assert np.isfinite(model.predict(observations(model.policy))[0]).all()


def test_set_std_takes_what_std_gives_for_a_constant_dimension():
    policy = make_policy(ACTIONS["constant_dimension"])
    state = observations(policy)[0]
    policy.set_std(policy.std(state) / 2)
    np.testing.assert_array_equal(policy.std(state), [0.25, 0, 0.25])
