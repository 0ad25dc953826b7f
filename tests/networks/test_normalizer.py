import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_gauss.networks.network import Preprocessor
from sb3_gauss.networks.normalizer import Standardizer
from sb3_gauss.networks.statistics import RunningMoments

DATA = np.random.default_rng(0).normal([1000, 0], [50, 0.02], (600, 2)).astype(np.float32)


def counted(data):
    moments = RunningMoments((2,))
    for row in data:
        moments.observe(row[None])
    return moments


def standardizer(moments, clip=10.0):
    module = Standardizer((2,), clip)
    module.use(moments.moments())
    return module


def test_without_statistics_nothing_changes_or_is_clipped():
    assert th.equal(Standardizer((2,), 10.0)(th.tensor(DATA)), th.tensor(DATA))


@pytest.mark.parametrize("unit", [1e-20, 1e-6, 1, 1e15])
def test_it_standardises_and_clips_in_any_units(unit):
    found = standardizer(counted(unit * DATA), clip=2.0)(th.tensor(unit * DATA))
    np.testing.assert_allclose(found, stats.zscore(DATA.astype(float)).clip(-2, 2), atol=1e-4)


def test_an_input_that_has_never_varied_gives_zero():
    assert not standardizer(counted(np.full((300, 2), [0.7, 0])))(th.tensor([[0.7, 0], [5, 5]])).any()


@pytest.mark.parametrize("at", [0, 5, 255, 256, 599, [300, 310, 320, 330]])
def test_a_spike_does_not_blind_a_dimension(at):
    data = DATA.copy()
    data[at, 1] = 1e6
    assert standardizer(counted(data))(th.tensor(DATA)).std(0).min() > 0.3


@pytest.mark.parametrize("at", [0, 100, 300])
def test_a_spike_that_hides_a_formerly_constant_dimension_is_named_once(at):
    data = np.concatenate([DATA * [1, 0], DATA, DATA])
    data[at, 1] = 1e6
    with pytest.warns(UserWarning, match=r"elements \[1\] of the observation were constant") as caught:
        counted(data)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        np.arange(1200) % 100 == 0,
        np.arange(1200) % np.repeat([100, 5], 600) == 0,
        np.concatenate([np.zeros(600), DATA[:, 1]]),
        np.concatenate([DATA[:, 1], 1e-6 * DATA[:, 1]]),
    ],
    ids=["a rare flag", "a flag that becomes common", "a late start", "a controller that comes to rest"],
)
def test_other_changes_of_scale_cause_no_warning(values):
    data = np.column_stack([np.zeros(1200), values])
    np.testing.assert_allclose(counted(data).moments().var, data.var(0))


def test_a_lasting_change_of_scale_is_followed():
    data = np.concatenate([DATA, DATA * [1, 1e5]])
    np.testing.assert_allclose(counted(data).moments().var, data.var(0), rtol=1e-6)


def test_counting_goes_on_after_loading():
    resumed = RunningMoments((2,))
    resumed.load_state_dict(counted(DATA[:100]).state_dict())
    resumed.observe(DATA[100:])
    np.testing.assert_allclose(resumed.moments().var, DATA.astype(float).var(0))


def test_saved_statistics_can_be_loaded_with_another_clip():
    trained, loaded = standardizer(counted(DATA)), Standardizer((2,), 0.5)
    loaded.load_state_dict(trained.state_dict())
    assert th.equal(loaded(th.tensor(DATA)), trained(th.tensor(DATA)).clamp(-0.5, 0.5))


def test_large_observations_do_not_pile_up():
    moments = RunningMoments((10, 64, 80))
    for _ in range(11):
        moments.observe(np.ones((16, 10, 64, 80), np.float32))
    assert moments.count == 11 * 16 and not moments._pending


@pytest.mark.parametrize("normalize_images", [False, True])
def test_preprocessing_is_sb3s(normalize_images):
    parts = dict(image=spaces.Box(0, 255, (1, 4, 4), np.uint8), box=spaces.Box(0, 9, (2, 2), np.float64))
    parts |= dict(one=spaces.Discrete(3), many=spaces.MultiDiscrete([2, 4]), bits=spaces.MultiBinary(3))
    space = spaces.Dict(parts, seed=0)
    batch = {key: th.tensor(np.array([part.sample() for _ in range(5)])) for key, part in space.items()}
    th.testing.assert_close(
        Preprocessor(space, normalize_images)(batch), preprocess_obs(batch, space, normalize_images)
    )
