"""The statistics of the observations, and the standardiser that uses them."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_gauss.networks.network import Preprocessor
from sb3_gauss.networks.normalizer import NormalizerOptions, Standardizer
from sb3_gauss.networks.statistics import ObservationStatistics

DATA = np.random.default_rng(0).normal([1000, 0], [50, 0.02], (600, 2)).astype(np.float32)
seeds, powers = st.integers(0, 1000), st.integers(-3, 8)


def counted(data, width=np.inf, **options):
    statistics = ObservationStatistics(NormalizerOptions({None: np.full(data.shape[1:], width, float)}, **options))
    for rows in np.array_split(data, 7):
        statistics.observe(rows)
    return statistics


def scale(data, **options):
    return counted(data, **options).standardizations()[None].scale


def standardizer(data, clip=None):
    module = Standardizer(data.shape[1:], clip)
    module.use(counted(data).standardizations()[None])
    return module


def test_without_statistics_nothing_changes_or_is_squashed():
    assert th.equal(Standardizer((2,), None)(th.tensor(DATA)), th.tensor(DATA))


@pytest.mark.parametrize("unit", [1, 1e15])
def test_it_standardises_and_with_a_clip_clips(unit):
    found = standardizer(unit * DATA, clip=2.0)(th.tensor(unit * DATA))
    np.testing.assert_allclose(found, stats.zscore(DATA.astype(float)).clip(-2, 2), atol=2e-4)


@given(seeds, powers, st.lists(st.integers(-30, 38), min_size=2, unique=True))
def test_distinct_inputs_stay_distinct_in_order_and_moderate(seed, power, exponents):
    rng = np.random.default_rng(seed)
    data = 10.0**power * np.column_stack([rng.normal(size=100), np.zeros(100)])
    far = 10.0 ** np.array([x for x in sorted(exponents) if power < x < 25] or [power + 1])
    inputs = np.concatenate([[-3e38], -far[::-1], 10.0**power * np.linspace(-8, 8, 33), far, [3e38]])
    found = standardizer(data)(th.tensor(inputs, dtype=th.float32).unsqueeze(1).expand(-1, 2))
    assert (found.diff(dim=0) > 0).all() and found.abs().max() < 90


@given(seeds, powers, st.integers(1, 10), st.floats(0, 30), st.booleans())
def test_a_few_outliers_of_any_size_move_the_scale_little(seed, power, count, exponent, alike):
    rng = np.random.default_rng(seed)
    clean = 10.0**power * np.column_stack([rng.normal(size=1000), rng.uniform(size=1000), rng.integers(0, 2, 1000)])
    spoiled = clean.copy()
    spoiled[rng.choice(1000, count)] = 10.0 ** (power + exponent) * (1 if alike else rng.normal(size=(count, 3)))
    np.testing.assert_allclose(scale(spoiled)[:2], scale(clean)[:2], rtol=0.25)
    assert np.all(scale(spoiled)[2] < 4 * scale(clean)[2])  # the few values of a flag count little against them


@given(seeds, st.floats(1, 30))
def test_the_scale_recovers_from_a_burst_of_garbage(seed, exponent):
    rng = np.random.default_rng(seed)
    data = np.concatenate([10**exponent * rng.normal(size=(200, 1)), rng.normal(size=(10_000, 1))])
    assert scale(data[:200]) > 5 and scale(data) == pytest.approx(1, rel=0.35)


@given(seeds, st.floats(0.01, 0.6), st.sampled_from([9999, -999, 255, 3e38]), st.sampled_from([2, 10, 10**6]))
def test_a_code_for_no_reading_is_left_out_even_if_it_is_the_commonest_value(seed, share, code, levels):
    rng = np.random.default_rng(seed)
    readings = rng.integers(0, levels, (2000, 1)) / (levels - 1)
    found = counted(np.where(rng.random((2000, 1)) < share, code, readings)).standardizations()[None]
    assert found.centre == pytest.approx(0.5, abs=0.15) and found.scale == pytest.approx(readings.std(), rel=0.2)


@given(seeds, st.floats(-12, 2))
def test_noise_is_never_amplified_more_than_by_vec_normalize(seed, exponent):
    data = np.random.default_rng(seed).normal(0, [1, 10**exponent], (500, 2)).astype(np.float32)
    assert (scale(data) > 0.999 * np.sqrt(data.var(0, dtype=float) + 1e-8)).all()
    assert (scale(data) < 1.001 * np.maximum(data.std(0), 1)).all()  # nor attenuated, unless it is large


@pytest.mark.parametrize("evidence", ["bounds", "whole observation"])
def test_tiny_units_are_standardised_where_they_show(evidence):
    data = np.random.default_rng(0).normal(0, [1e-7, 1 if evidence == "bounds" else 2e-7], (500, 2))
    assert scale(data, width=[1e-6, 10] if evidence == "bounds" else np.inf) == pytest.approx(data.std(0), rel=0.02)


def test_min_std_is_the_smallest_scale():
    data = np.random.default_rng(0).normal(0, [1e-7, 1e-3, 1], (500, 3))
    found = scale(data, min_std={None: np.array([0, 0.1, 0.1])})
    assert found == pytest.approx([data[:, 0].std(), 0.1, data[:, 2].std()], rel=1e-5)


def test_an_input_that_has_never_varied_is_only_shifted():
    found = standardizer(np.full((300, 2), [0.7, 0]))(th.tensor([[0.7, 0], [1.7, -3]]))
    np.testing.assert_allclose(found, [[0, 0], [1, -3]], atol=1e-6)


@pytest.mark.parametrize("at", [0, 100, 300])
def test_a_spike_does_not_hide_a_formerly_constant_input(at):
    data = np.concatenate([DATA * [1, 0], DATA])
    data[at, 1] = 1e6
    assert scale(data)[1] == pytest.approx(0.02, rel=0.1)


def test_an_input_that_rests_most_of_the_time_keeps_the_scale_of_its_moves():
    rng = np.random.default_rng(0)
    data = np.where(rng.random((2000, 1)) < 0.8, rng.normal(0, 1e-3, (2000, 1)), rng.normal(size=(2000, 1)))
    assert scale(data) == pytest.approx(data.std(), rel=0.02)


def test_the_sample_is_uniform_over_a_long_run():
    statistics = counted(np.arange(10.0).reshape(-1, 1))
    for start in range(10, 100_000, 101):
        statistics.observe(np.arange(start, start + 101.0).reshape(-1, 1))
    sample = statistics._merged()[:, 0].ravel()
    assert len(sample) == 2048 and stats.kstest(sample, stats.uniform(0, statistics.count).cdf).pvalue > 0.01


def test_counting_goes_on_after_loading():
    resumed = counted(DATA[:0])
    resumed.load_state_dict(counted(DATA[:100]).state_dict())
    resumed.observe(DATA[100:])
    np.testing.assert_allclose(resumed.standardizations()[None].scale, DATA.astype(float).std(0), rtol=1e-4)


@pytest.mark.parametrize("count", [5, 10**6])
def test_a_made_up_sample_has_the_given_moments(count):
    statistics = counted(DATA[:0], min_std={None: 0})
    statistics.assume_normal({None: np.array([3.0, -1])}, {None: np.array([0.01, 20])}, count)
    found = statistics.standardizations()[None]
    np.testing.assert_allclose([found.centre, found.scale], [[3, -1], [0.01, 20]], rtol=1e-4)
    assert statistics.count == count


def test_saved_statistics_can_be_loaded_with_another_clip():
    trained, loaded = standardizer(DATA), Standardizer((2,), 0.5)
    loaded.load_state_dict(trained.state_dict())
    assert th.equal(loaded(th.tensor(DATA)), trained(th.tensor(DATA)).clamp(-0.5, 0.5))


def test_large_observations_do_not_pile_up():
    statistics = counted(np.ones((200, 10, 64, 80), np.float32))
    assert statistics.count == 200 and statistics.get_extra_state().numel() < 2 * 33 * 10 * 64 * 80


@pytest.mark.parametrize("normalize_images", [False, True])
def test_preprocessing_is_sb3s(normalize_images):
    parts = dict(image=spaces.Box(0, 255, (1, 4, 4), np.uint8), box=spaces.Box(0, 9, (2, 2), np.float64))
    parts |= dict(one=spaces.Discrete(3), many=spaces.MultiDiscrete([2, 4]), bits=spaces.MultiBinary(3))
    space = spaces.Dict(parts, seed=0)
    batch = {key: th.tensor(np.array([part.sample() for _ in range(5)])) for key, part in space.items()}
    th.testing.assert_close(
        Preprocessor(space, normalize_images)(batch), preprocess_obs(batch, space, normalize_images)
    )
