"""Gymnasium's wrappers: two are folded into the file, and the others are named."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, vector
from rl_zoo3.wrappers import ActionSmoothingWrapper, HistoryWrapper
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

import sb3_gauss
from sb3_gauss import export_policy
from sb3_gauss.export import graph
from sb3_gauss.export.api import export_archive
from sb3_gauss.export.source import from_archive, from_model
from sb3_gauss.wrappers import GuidedAction, ShrinkToBounds
from tests.envs import SpacesEnv, box, uneven_box
from tests.export.support import OFF_POLICY, assert_same, open_file, raw_batch, read_metadata, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

RAW = SpacesEnv().observation_space
ONE = np.float32(1)
RescaleAction = partial(wrappers.RescaleAction, min_action=-ONE, max_action=ONE)
Clipped = partial(wrappers.TransformObservation, func=lambda x: x.clip(-5, 5), observation_space=None)


def wrapped(*layers, env=None):
    """Apply the wrappers, the innermost first."""
    env = SpacesEnv() if env is None else env
    for layer in layers:
        env = layer(env)
    return env


def both():
    return wrapped(NormalizeObservation, RescaleAction)


def learned(env, algorithm=sb3_gauss.PPO):
    options = dict(n_steps=8, batch_size=8, n_epochs=1, seed=0, policy_kwargs=dict(net_arch=[8]))
    return trained(algorithm("MlpPolicy", env, **options), 32)


def standardized(raw, statistics):
    """Normalise with the mean and the variance of all that these statistics have seen together."""
    counts = [own.count for own in statistics]
    mean = np.average([own.mean for own in statistics], 0, counts)
    variance = np.average([own.var + np.square(own.mean - mean) for own in statistics], 0, counts)
    return (raw - mean) / np.sqrt(variance + 1e-8)


def assert_acts_as_in_training(path, model, normalize, space=RAW):
    raw, bounds = raw_batch(space), uneven_box()
    predicted = model.predict(normalize(raw), deterministic=True)[0]
    assert len(np.unique(predicted, axis=0)) > 32
    expected = bounds.low + (predicted + 1) / 2 * (bounds.high - bounds.low)
    assert_same(open_file(path)(raw)[0], expected, bounds)


def vector_wrappers(base=SyncVectorEnv):
    return vector.RescaleAction(vector.NormalizeObservation(base([SpacesEnv] * 2)), -ONE, ONE)


# Each entry makes an environment, and reads its statistics.
WAYS = dict(
    single=(both, lambda env: [env.get_wrapper_attr("obs_rms")]),
    vector_wrappers=(vector_wrappers, lambda env: [env.env.obs_rms]),
    vector_wrappers_async=(lambda: vector_wrappers(AsyncVectorEnv), lambda env: [env.env.obs_rms]),
    sync=(lambda: SyncVectorEnv([both] * 2), lambda env: env.call("obs_rms")),
    asynchronous=(lambda: AsyncVectorEnv([both] * 2), lambda env: env.call("obs_rms")),
    dummy=(lambda: DummyVecEnv([both] * 2), lambda env: env.get_attr("obs_rms")),
    subprocess=(lambda: SubprocVecEnv([both] * 2, "fork"), lambda env: env.get_attr("obs_rms")),
)


@pytest.mark.parametrize(("make_env", "read_statistics"), WAYS.values(), ids=WAYS)
def test_both_are_folded_in_even_after_the_environment_has_gone(make_env, read_statistics, tmp_path):
    env, path = make_env(), tmp_path / "policy.pt"
    model = learned(env)
    statistics = read_statistics(env)
    env.close()
    model.save(tmp_path / "model.zip")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        export_archive(tmp_path / "model.zip", path)
    assert_acts_as_in_training(path, model, partial(standardized, statistics=statistics))
    record = read_metadata(path)
    assert record["wrappers_left_out"] == []
    assert record["action_space"]["high"] == pytest.approx([2000, 1, 0.1])
    assert record["warnings"] == [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert ["pooled statistics" in text for text in record["warnings"]] == [True] * (len(statistics) > 1)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_make_vec(mode):
    env = gym.make_vec(
        "Pendulum-v1", 2, mode, wrappers=[wrappers.FlattenObservation, NormalizeObservation, RescaleAction]
    )
    source, statistics = from_model(learned(env), None), env.call("obs_rms")
    env.close()
    assert source.wrappers.left_out == ["FlattenObservation"] and source.action_space == box([-2], [2])
    moments = source.moments[None]
    np.testing.assert_allclose(standardized(moments.mean + np.sqrt(moments.var), statistics), 1, rtol=1e-4)


@pytest.mark.parametrize(("name", "options"), [("p.onnx", {}), ("p.onnx", dict(opset=11, float32=True)), ("p.pt2", {})])
def test_they_are_folded_in_order_with_vec_normalize_for_a_stock_model(name, options, tmp_path):
    inner = wrapped(NormalizeObservation, partial(RescaleAction, min_action=ONE, max_action=9 * ONE), RescaleAction)
    env = VecNormalize(DummyVecEnv([lambda: inner]), clip_obs=1.2)
    model = learned(env, stable_baselines3.PPO)
    export_policy(model, tmp_path / name, **options)
    statistics = env.get_attr("obs_rms")
    assert_acts_as_in_training(tmp_path / name, model, lambda raw: env.normalize_obs(standardized(raw, statistics)))


def test_each_frame_of_a_later_stack_is_normalised(tmp_path):
    env = VecFrameStack(DummyVecEnv([both]), 2)
    model, statistics = learned(env), env.get_attr("obs_rms")
    with pytest.warns(UserWarning, match="VecFrameStack"), pytest.warns(UserWarning, match="pad with"):
        export_policy(model, tmp_path / "policy.pt")
    assert_acts_as_in_training(
        tmp_path / "policy.pt",
        model,
        lambda raw: np.hstack([standardized(frame, statistics) for frame in np.hsplit(raw, 2)]),
        box(np.tile(RAW.low, 2), np.tile(RAW.high, 2)),
    )


def test_the_file_takes_the_raw_space():
    space = box([1000, -3], [1001, 3], np.float64)
    assert from_model(learned(NormalizeObservation(SpacesEnv(space))), None).raw_spaces() == {None: space}


@pytest.mark.parametrize(("owner", "name"), [(graph.PolicyGraph, "_normalize"), (graph, "_rescale")])
def test_the_check_notices_a_wrapper_that_the_graph_lacks(owner, name, tmp_path, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *arguments: arguments[-2])
    with pytest.raises(ValueError, match="differs from predict's"):
        export_policy(learned(both()), tmp_path / "policy.pt")


class Shaped(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Labelled(gym.Wrapper):
    label = "left arm"


class Stepping(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


class OwnNormalization(NormalizeObservation):
    def observation(self, observation):
        return np.tanh(super().observation(observation))


def in_vec_env(env):
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize(
    ("layers", "left_out", "n_normalizations", "n_rescalings"),
    [
        ([Shaped, Labelled, wrappers.NormalizeReward, partial(wrappers.TimeLimit, max_episode_steps=3)], "", 0, 0),
        ([NormalizeObservation, RescaleAction, Monitor, in_vec_env, VecNormalize], "", 1, 1),
        ([Clipped, NormalizeObservation], "TransformObservation", 1, 0),
        ([NormalizeObservation, Clipped, RescaleAction], "NormalizeObservation TransformObservation", 0, 1),
        ([partial(ShrinkToBounds, margin=0.5), RescaleAction], "ShrinkToBounds", 0, 1),
        (
            [NormalizeObservation, RescaleAction, partial(GuidedAction, guide=np.zeros_like, weight=0.5)],
            "RescaleAction GuidedAction",
            1,
            0,
        ),
        ([NormalizeObservation, RescaleAction, Stepping], "NormalizeObservation RescaleAction Stepping", 0, 0),
        ([OwnNormalization], "OwnNormalization", 0, 0),
        ([ActionSmoothingWrapper, HistoryWrapper], "ActionSmoothingWrapper HistoryWrapper", 0, 0),
        ([RescaleAction, partial(wrappers.FrameStackObservation, stack_size=2)], "FrameStackObservation", 0, 1),
        ([in_vec_env, VecNormalize, VecMonitor, VecNormalize], "VecNormalize", 0, 0),
        (
            [
                lambda env: SyncVectorEnv([lambda: wrapped(Clipped, env=env)]),
                vector.FlattenObservation,
                vector.RecordEpisodeStatistics,
            ],
            "TransformObservation FlattenObservation",
            0,
            0,
        ),
    ],
)
def test_a_wrapper_is_named_unless_it_is_folded_in_or_changes_nothing(layers, left_out, n_normalizations, n_rescalings):
    source = from_model(sb3_gauss.PPO("MlpPolicy", wrapped(*layers)), False)
    assert source.wrappers.left_out == left_out.split()
    assert (len(source.normalizations), len(source.wrappers.rescalings)) == (n_normalizations, n_rescalings)
    assert len(source.caveats) == bool(left_out) and all(name in source.caveats[0] for name in left_out.split())


def test_the_warning_and_the_file_name_a_wrapper_in_another_process(tmp_path):
    env = AsyncVectorEnv([lambda: wrapped(NormalizeObservation, Stepping, RescaleAction)] * 2)
    with pytest.warns(UserWarning, match="not part of the export: NormalizeObservation, Stepping\\."):
        export_policy(learned(env), tmp_path / "policy.pt")
    env.close()
    assert read_metadata(tmp_path / "policy.pt")["wrappers_left_out"] == ["NormalizeObservation", "Stepping"]


@pytest.mark.parametrize(
    ("other", "left_out"),
    [
        (lambda: RescaleAction(SpacesEnv(action_space=box([0, 0, 0], [1, 1, 1]))), {"RescaleAction"}),
        (lambda: wrapped(RescaleAction, Clipped), {"RescaleAction", "TransformObservation"}),
    ],
)
def test_environments_that_differ_are_not_folded_in(other, left_out):
    source = from_model(learned(DummyVecEnv([lambda: wrapped(RescaleAction), other])), None)
    assert set(source.wrappers.left_out) == left_out and not source.wrappers.rescalings


def test_a_loaded_model_keeps_the_statistics_of_its_training(tmp_path):
    env = both()
    learned(env).save(tmp_path / "model.zip")
    for new_env in (None, both()):
        sb3_gauss.PPO.load(tmp_path / "model.zip", new_env).save(tmp_path / "again.zip")
        source = from_model(sb3_gauss.PPO.load(tmp_path / "again.zip", new_env), None)
        np.testing.assert_array_equal(source.moments[None].mean, env.get_wrapper_attr("obs_rms").mean)


def test_a_model_that_records_nothing_says_so(tmp_path):
    env = SubprocVecEnv([both], "fork")
    model = learned(env, stable_baselines3.PPO)
    env.close()
    model.save(tmp_path / "model.zip")
    for source in (from_model(model, None), from_archive(tmp_path / "model.zip", None)):
        assert "are not known" in source.caveats[0]
    with pytest.warns(UserWarning, match="are not known"):
        export_archive(tmp_path / "model.zip", tmp_path / "policy.pt")
    assert read_metadata(tmp_path / "policy.pt")["wrappers_left_out"] is None

    loaded = stable_baselines3.PPO.load(tmp_path / "model.zip", both())
    with pytest.raises(ValueError, match="NormalizeObservation has seen no observation"):
        from_model(loaded, None)
    loaded.env.reset()
    assert "has seen 1 observations, and the model 32" in from_model(loaded, None).caveats[0]


def test_an_off_policy_checkpoint_holds_the_statistics_of_its_moment(tmp_path):
    model = sb3_gauss.SAC("MlpPolicy", both(), policy_kwargs=dict(net_arch=[8]), **OFF_POLICY)
    model.learn(18, CheckpointCallback(9, tmp_path))
    for steps, resets in ((9, 2), (18, 4)):
        source = from_archive(tmp_path / f"rl_model_{steps}_steps.zip", None)
        assert round(source.moments[None].count) == steps + resets and source.action_space == uneven_box()
