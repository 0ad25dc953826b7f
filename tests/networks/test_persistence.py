"""A crowd of inputs that are new at every step is turned down, and nothing else is."""

import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import Env, spaces
from scipy.signal import lfilter
from stable_baselines3.common.env_util import make_vec_env

from sb3_gauss import PPO, SAC, GaussPolicy
from sb3_gauss.networks.normalizer import NormalizerOptions
from sb3_gauss.networks.persistence import persistence
from sb3_gauss.networks.statistics import ObservationStatistics


def series(*correlations, steps=2000):
    """Return a column of variance 1 for each correlation between successive steps."""
    noises = np.random.default_rng(0).normal(size=(len(correlations), steps))
    return np.stack([lfilter([(1 - r**2) ** 0.5], [1, -r], x) for r, x in zip(correlations, noises, strict=True)], 1)


def weights(data, paired=True):
    scales = []
    for weighted in (False, True):
        statistics = ObservationStatistics(NormalizerOptions({None: np.full(data.shape[1], np.inf)}, weighted=weighted))
        statistics.observe(data[:-1], data[1:] if paired else None)
        scales.append(statistics.standardizations()[None].scale)
    return scales[0] / scales[1]


def test_persistence_is_the_correlation_between_successive_steps():
    data = series(-0.5, 0, 0.5, 0.9, steps=20_000)
    np.testing.assert_allclose(persistence(data[:-1], data[1:]), [-0.5, 0, 0.5, 0.9], atol=0.02)


@pytest.mark.parametrize(("n_noises", "weight"), [(1, 1), (8, 1), (16, 0.5), (40, 0.2), (200, 0.1)])
def test_fleeting_inputs_are_turned_down_by_their_number(n_noises, weight):
    found = weights(series(0.95, 0.8, *[0] * n_noises) * 1e3 + 7)
    np.testing.assert_allclose(found, [1, 1, *[weight] * n_noises], rtol=0.07)


def test_nothing_is_turned_down_if_no_input_lasts_or_the_order_is_unknown():
    np.testing.assert_allclose(weights(series(*[0] * 40)), 1)
    np.testing.assert_allclose(weights(series(0.9, *[0] * 40), paired=False), 1)


def test_locked_joints_are_no_crowd_beside_a_random_target():
    data = series(0.9, *[0] * 50) * [1, 1, *[1e-7] * 49]
    np.testing.assert_allclose(weights(data), 1)


@pytest.mark.parametrize("share", [0.02, 0.05])
def test_the_dropouts_of_a_lidar_do_not_make_it_noise(share):
    data = series(*[0.95] * 41)
    data[:, 1:][np.random.default_rng(1).random(data[:, 1:].shape) < share] = 9999
    assert weights(data).min() > 0.75


class SlowAndNoisy(Env):
    observation_space, action_space = spaces.Box(-9, 9, (41,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.phase = self.np_random.uniform(0, 6)  # so that a neighbour from another environment would show
        return self.step(None)[0], {}

    def step(self, action):
        self.phase += 0.2
        return np.float32([np.sqrt(2) * np.sin(self.phase), *self.np_random.normal(size=40)]), 0.0, False, False, {}


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "policy", "settings"),
    [
        (PPO, "MlpPolicy", dict(n_steps=256, n_epochs=1)),
        (sb3.PPO, GaussPolicy, dict(n_steps=256, n_epochs=1)),
        (SAC, "MlpPolicy", dict(learning_starts=1020, buffer_size=2000)),
    ],
)
def test_each_kind_of_training_weighs_its_inputs_and_saves_the_weights(algorithm, policy, settings, weighted, tmp_path):
    options = {} if weighted else dict(normalize_observations=dict(weighted=False))
    model = algorithm(policy, make_vec_env(SlowAndNoisy, 4, seed=0), policy_kwargs=options, **settings).learn(1024)
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model").policy
    in_use = loaded.normalized_networks()[0].normalizer.by_key[None].present()
    for found in (in_use, loaded.statistics.standardizations()[None]):
        np.testing.assert_allclose(found.scale, [1, *[5 if weighted else 1] * 40], rtol=0.15)
