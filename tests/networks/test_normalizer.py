import numpy as np
import torch as th
from gymnasium import spaces
from scipy import stats

from sb3_gauss.networks.normalizer import NormalizerOptions, ObservationNormalizer, Standardizer

DATA = np.random.default_rng(0).normal([1000, 0], [50, 0.02], (600, 2)).astype(np.float32)


def normalizer(data=(), **options):
    module = ObservationNormalizer(spaces.Box(-np.inf, np.inf, (2,)), NormalizerOptions((None,), **options))
    for row in data:
        module.observe(row[None])
    return module


def test_nothing_changes_or_is_clipped_before_a_commit():
    assert th.equal(normalizer(DATA)(th.tensor(DATA)), th.tensor(DATA))


def test_a_commit_standardises_and_clips():
    module = normalizer(DATA, clip=2.0)
    module.commit()
    np.testing.assert_allclose(module(th.tensor(DATA)), stats.zscore(DATA.astype(float)).clip(-2, 2), atol=1e-4)


def test_a_constant_input_gives_zero():
    module = normalizer(np.full((3, 2), 7.0))
    module.commit()
    assert th.equal(module(th.full((1, 2), 7.0)), th.zeros(1, 2))


def test_uncommitted_observations_are_saved():
    whole, resumed = normalizer(DATA), normalizer()
    resumed.load_state_dict(normalizer(DATA[:100]).state_dict())
    resumed.observe(DATA[100:])
    whole.commit()
    resumed.commit()
    th.testing.assert_close(resumed(th.tensor(DATA)), whole(th.tensor(DATA)))


def test_frozen_statistics_stay_as_they_were_loaded():
    trained, frozen = normalizer(DATA), normalizer(frozen=True)
    trained.commit()
    frozen.load_state_dict(trained.state_dict())
    frozen.observe(DATA + 100)
    frozen.commit()
    assert th.equal(frozen(th.tensor(DATA)), trained(th.tensor(DATA)))


def test_saved_statistics_can_be_loaded_with_another_clip():
    trained, loaded = normalizer(DATA), normalizer(clip=0.5, frozen=True)
    loaded.load_state_dict(trained.state_dict())
    assert th.equal(loaded(th.tensor(DATA)), th.tensor(DATA))
    trained.commit()
    loaded.load_state_dict(trained.state_dict())
    assert th.equal(loaded(th.tensor(DATA)), trained(th.tensor(DATA)).clamp(-0.5, 0.5))


def test_large_observations_do_not_pile_up():
    part = Standardizer((10, 64, 80), clip=10.0)
    for _ in range(11):
        part.observe(np.ones((16, 10, 64, 80), np.float32))
    assert part.running.count == 11 * 16
