"""Coloured exploration noise."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import signal, stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import MPO, SAC, TD3
from sb3_gauss.algorithms.off_policy.noise import colored_sequences
from tests.algorithms.off_policy.support import each_algorithm, make
from tests.envs import SpacesEnv, box


def correlation(x, lag=1):
    return (x[lag:] * x[:-lag]).mean() / np.square(x).mean()


@pytest.mark.parametrize("color", [0, 0.5, 1, 2])
def test_it_has_unit_variance_and_the_stated_spectrum(color):
    noise = colored_sequences(color, (2000, 2), seed=0).reshape(1000, -1)
    assert np.square(noise[[0, 333, 999]]).mean(1) == pytest.approx(1, abs=0.07)
    frequencies, power = signal.periodogram(noise, axis=0)
    assert np.polyfit(np.log(frequencies[1:-1]), np.log(power[1:-1].mean(1)), 1)[0] == pytest.approx(-color, abs=0.01)
    assert abs(np.corrcoef(noise[5, ::2], noise[5, 1::2])[0, 1]) < 0.08


def actions(algorithm, steps=300, **kwargs):
    env = make_vec_env(lambda: SpacesEnv(action_space=box([-1, 2, 0], [1, 2, 5])), 4)
    model = make(algorithm, env, **{"learning_starts": 0, "gradient_steps": 0, **kwargs}).learn(4 * steps)
    return model.replay_buffer.actions[:steps][..., [0, 2]]


@each_algorithm
def test_each_environment_explores_with_its_own_pink_noise(algorithm):
    pink = actions(algorithm, 150, noise_color=1)
    assert 0.6 < correlation(pink) < 0.9 and np.std(pink[:, 0] - pink[:, 1]) > 0.5 * pink.std()


@pytest.mark.parametrize("algorithm", [SAC, TD3])
def test_the_default_is_white(algorithm):
    assert abs(correlation(actions(algorithm))) < 0.1


def test_the_warm_up_is_coloured_and_still_uniform():
    warm_up = actions(SAC, 1000, noise_color=0.5, learning_starts=10**6, buffer_size=4000)
    assert correlation(warm_up) == pytest.approx(0.35, abs=0.07)
    assert stats.kstest(warm_up.ravel(), stats.uniform(-1, 2).cdf).statistic < 0.05


def test_action_noise_keeps_its_meaning():
    with pytest.warns(UserWarning, match="only the warm-up"):
        assert abs(correlation(actions(TD3, noise_color=2, action_noise=NormalActionNoise(np.zeros(3), 0.2)))) < 0.1


@pytest.mark.parametrize("algorithm", [SAC, TD3])
def test_a_loaded_model_goes_on_with_the_same_sequence(algorithm, tmp_path):
    model = make(algorithm, noise_color=1).learn(20)
    model.save(tmp_path / "model")
    loaded, shape = algorithm.load(tmp_path / "model"), (1, 3)
    first = model._noise_state[:]
    assert all((loaded.standard_noise(shape) == model.standard_noise(shape)).all() for _ in range(3))
    assert first[1] == 20 and loaded._noise_state == [first[0], 23]


def test_compiled_it_acts_the_same(traced):
    compiled, plain = (make(SAC, noise_color=1, compile=compile).learn(24) for compile in (True, False))
    assert compiled._trainer.acting._graphs._n_calls > 8
    th.testing.assert_close(compiled.policy.state_dict(), plain.policy.state_dict(), rtol=1e-3, atol=1e-4)


def test_what_has_no_meaning_is_refused():
    with pytest.raises(ValueError, match="noise_color needs a Box"):
        make(MPO, SpacesEnv(action_space=spaces.Discrete(2)), noise_color=1)
    with pytest.raises(ValueError, match="noise_color"):
        make(SAC, noise_color="pink")
    with pytest.raises(AttributeError, match="noise_color"):
        make(SAC).actor.action_dist = object()


def test_a_new_seed_starts_a_new_sequence(tmp_path):
    make(SAC, noise_color=1).learn(20).save(tmp_path / "model")
    kept, seeded = SAC.load(tmp_path / "model"), SAC.load(tmp_path / "model")
    seeded.set_random_seed(1)
    draws = [model.standard_noise((1, 3)) for model in (kept, seeded, SAC.load(tmp_path / "model", seed=2))]
    assert len(np.unique(draws)) == 9
