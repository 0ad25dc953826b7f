"""The normaliser and the action scaling never lose what stock SB3 keeps."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.against_stock.toy import LEARNED, Toy, both_ppo, both_sac, error
from tests.extractors import Masked


def test_an_offset_in_an_input_that_hardly_varied_changes_nothing():
    for model in both_ppo(lambda: Toy(lambda x, _, rng: [x, rng.normal(1, 1e-6), 0])):
        trained = error(model, lambda x: [x, 1, 0])
        assert trained < LEARNED
        assert error(model, lambda x: [x, 1.0001, 1e-4]) == pytest.approx(trained, abs=0.003)


def test_what_vec_normalize_left_small_is_not_amplified():
    def env():
        return VecNormalize(DummyVecEnv([lambda: Toy(lambda x, _, rng: [x, rng.normal(1, 1e-6)])]), norm_reward=False)

    def error_at(model, level):
        return error(model, lambda x: model.env.normalize_obs(np.float32([x, level])))

    for model in both_ppo(env):
        assert error_at(model, 1) < LEARNED and error_at(model, 1.0001) < 2 * LEARNED


@pytest.mark.parametrize(("share", "low", "high"), [(0.3, 20, 50), (0.04, 0.999, 1.001)])
def test_the_noise_between_contacts_is_not_amplified(share, low, high):
    def sense(x, _, rng):
        return [x, rng.uniform(low, high) if rng.random() < share else rng.normal(0, 1e-4)]

    for model in both_ppo(lambda: Toy(sense)):
        assert error(model, lambda x: [x, 0.002]) == pytest.approx(error(model, lambda x: [x, 0]), abs=0.003)


def test_a_noisy_reading_at_the_end_of_the_range_does_not_hide_the_others():
    stock, ours = both_ppo(lambda: Toy(lambda x, _, rng: [rng.normal(30, 0.01) if rng.random() < 0.6 else x]))
    assert error(ours) < max(error(stock), LEARNED)


def test_noisy_dropouts_do_not_hide_a_reading_far_from_zero():
    _, ours = both_ppo(lambda: Toy(lambda x, _, rng: [rng.normal(0, 0.1) if rng.random() < 0.15 else 1000 + 8 * x]))
    assert error(ours, lambda x: [1000 + 8 * x]) < LEARNED


@pytest.mark.parametrize(("code", "share"), [(9999, 0.1), (-1e30, 0.5)])
def test_a_code_for_no_reading_does_not_hide_the_readings(code, share):
    stock, ours = both_ppo(lambda: Toy(lambda x, _, rng: [code if rng.random() < share else x]))
    assert error(ours) < LEARNED and error(stock) < 2 * LEARNED


def test_an_input_that_had_only_a_spike_is_seen_once_it_varies():
    for model in both_ppo(lambda: Toy(lambda x, step, _: [x if step > 300 else 1e6 * (step == 100)])):
        assert error(model) < LEARNED


def test_a_users_extractor_gets_raw_values():
    for model in both_ppo(lambda: Toy(lambda x, *_: [1, x]), policy_kwargs=dict(features_extractor_class=Masked)):
        assert error(model, lambda x: [1, x]) < LEARNED


@pytest.mark.parametrize("bound", [50, 999, 1e12])
def test_bounds_that_may_be_a_placeholder_do_not_scale_the_actions(bound):
    with pytest.warns(UserWarning, match="'auto' uses the whole range") as caught:
        models = both_ppo(lambda: Toy(bound=bound))
    assert len(caught) == 1
    assert max(map(error, models)) < LEARNED


class Wrapping(ReplayBuffer):
    """Keeps its rows in an inner buffer, as those of reward-learning libraries do."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.inner = ReplayBuffer(*args, **kwargs)

    def add(self, *args, **kwargs):
        self.inner.add(*args, **kwargs)

    def sample(self, *args, **kwargs):
        return self.inner.sample(*args, **kwargs)


def test_the_statistics_do_not_depend_on_where_a_buffer_keeps_its_rows():
    stock, ours = (model.learn(500) for model in both_sac(Toy, replay_buffer_class=Wrapping))
    assert max(error(stock), error(ours)) < LEARNED
    assert ours.actor.normalizer.by_key[None].present().scale == pytest.approx(1 / np.sqrt(3), rel=0.1)
