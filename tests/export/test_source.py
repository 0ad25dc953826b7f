"""What lies between environment and policy: VecNormalize's statistics, and the layout of images."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import STD3, export_policy, from_stock
from sb3_gauss.cli import main
from sb3_gauss.export.api import export_archive
from sb3_gauss.export.caveats import BFLOAT16
from sb3_gauss.export.source import from_archive, from_model
from sb3_gauss.storage.training_wrappers import TrainingWrappers
from tests.algorithms.off_policy.support import make
from tests.envs import SpacesEnv, box
from tests.export.support import assert_exports, assert_file_predicts, trained
from tests.policies.support import make_model

FAR = box([1000, -3], [1000.1, 3])  # a float32 mean would be off by 1e-3 of this std


def normalized(space=FAR, **kwargs):
    return VecNormalize(DummyVecEnv([lambda: SpacesEnv(space)]), **kwargs)


def test_vec_normalize_is_inside_the_graph(tmp_path):
    env = normalized(clip_obs=1.2, epsilon=1e-4)
    env.obs_rms.mean[0] = 1000.05  # or the prior at 0 widens the std
    assert_exports(trained(make_model(env=env)), tmp_path / "policy.pt", normalize=env.normalize_obs)


@pytest.mark.parametrize("keys", [["state"], None])
def test_vec_normalize_of_some_keys_or_of_an_image_too(keys, tmp_path):
    parts = dict(state=FAR, other=box([0], [2]), camera=spaces.Box(0, 255, (36, 36, 1), np.uint8))
    env = normalized(spaces.Dict(parts), norm_obs_keys=keys)
    model = trained(make_model(env=env, hyperparams=dict(learning_rate=0.0)))
    assert_exports(model, tmp_path / "policy.pt2", space=spaces.Dict(parts), normalize=env.normalize_obs)


def test_a_loaded_model_needs_its_statistics(tmp_path):
    env = normalized()
    trained(make_model(env=env)).save(tmp_path / "model.zip")
    env.save(tmp_path / "stats.pkl")
    model, out = PPO.load(tmp_path / "model.zip"), tmp_path / "policy.pt2"
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        export_policy(model, out)
    with pytest.raises(ValueError, match="--vec-normalize"):
        export_archive(tmp_path / "model.zip", out)
    other = normalized(box([0, 0, 0, 0], [1, 1, 1, 1]))
    with pytest.raises(ValueError, match="seen no observation"):
        export_policy(model, out, vec_normalize=other)
    other.reset()
    with pytest.raises(ValueError, match="does not fit"):
        export_policy(model, out, vec_normalize=other)
    with pytest.raises(ValueError, match="Give a VecNormalize"):
        export_policy(model, out, vec_normalize=tmp_path / "model.zip")
    with pytest.raises(FileNotFoundError, match="no statistics file"):
        export_policy(model, out, vec_normalize=tmp_path / "absent.pkl")
    assert not out.exists()
    assert not from_model(model, False).moments
    export_archive(tmp_path / "model", out, tmp_path / "stats.pkl")
    assert_file_predicts(out, model, normalize=env.normalize_obs)


def test_a_converted_model_is_not_normalised_twice(tmp_path):
    env, statistics = normalized(box([0], [9])), tmp_path / "stats.pkl"
    PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8).save(tmp_path / "stock.zip")
    env.save(statistics)
    model = from_stock(tmp_path / "stock.zip", env)
    model.save(tmp_path / "converted.zip")
    with pytest.raises(ValueError, match="takes raw observations"):
        from_model(model, statistics)
    with pytest.raises(ValueError, match="takes raw observations"):
        from_archive(tmp_path / "converted.zip", statistics)
    assert not from_model(model, None).moments  # its own VecNormalize is for the rewards


@pytest.mark.parametrize(("shape", "layout"), [((36, 40, 3), "channels_last"), ((3, 36, 40), "channels_first")])
def test_the_layout_of_an_image_is_recorded_or_asked_for(shape, layout, tmp_path):
    env, path = SpacesEnv(spaces.Box(0, 255, shape, np.uint8)), tmp_path / "model.zip"
    model = make_model(env=env, features_extractor_kwargs=dict(features_dim=4)).learn(8)
    assert from_model(model, None).raw_spaces()[None].shape == shape

    model.save(path)
    with pytest.raises(ValueError, match="Pass image_layout, or --image-layout"):
        from_archive(path, None)
    with pytest.raises(ValueError, match="image_layout='HWC'"):
        from_archive(path, None, "HWC")
    assert from_archive(path, None, layout).raw_spaces()[None].shape == shape
    assert from_model(PPO.load(path), None, layout).raw_spaces()[None].shape == shape

    model._training_wrappers = TrainingWrappers(model.env)  # as our algorithms do
    model.save(path)
    source = from_archive(path, None)
    assert source.raw_spaces()[None].shape == shape and not source.caveats


def zoo_run(folder, extra):
    config = "policy: sb3_gauss.GaussPolicy, n_timesteps: 32, n_steps: 16, batch_size: 16, n_epochs: 1"
    (folder / "config.yml").write_text(f"Pendulum-v1: {{{config}, {extra}}}")
    flags = f"--algo gauss_ppo --env Pendulum-v1 --seed 0 --eval-freq -1 -f {folder} -conf {folder / 'config.yml'}"
    assert main(["train", *flags.split()]) == 0
    run = folder / "gauss_ppo" / "Pendulum-v1_1"
    return run / "Pendulum-v1.zip", run / "Pendulum-v1" / "vecnormalize.pkl"


def test_the_command_finds_the_statistics_of_a_zoo_run_or_refuses(tmp_path, capsys):
    wrapper = "env_wrapper: [{sb3_gauss.wrappers.ShrinkToBounds: {margin: 0.5}}]"
    archive, statistics = zoo_run(tmp_path, f"normalize: true, frame_stack: 2, {wrapper}")
    command = ["export", str(archive), "--out", str(tmp_path / "policy.pt2")]
    with pytest.warns(UserWarning, match="Frame stacking"), pytest.warns(UserWarning, match="ShrinkToBounds"):
        assert main(command) == 0
    env = VecNormalize.load(statistics, DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    assert_file_predicts(
        tmp_path / "policy.pt2",
        PPO.load(archive),
        normalize=lambda raw: np.hstack([env.normalize_obs(frame) for frame in np.hsplit(raw, 2)]),
    )
    for name in ("best_model.zip", "rl_model_16_steps.zip"):
        assert from_archive(shutil.copy(archive, archive.with_name(name)), None).moments
    foreign = shutil.copy(archive, archive.with_name("converted.zip"))
    with pytest.raises(ValueError, match="not one of that run's archives"):
        from_archive(foreign, None)
    assert from_archive(foreign, statistics).moments
    statistics.unlink()
    assert main(command) == 2
    assert "vecnormalize.pkl is missing" in capsys.readouterr().err


def test_a_zoo_run_that_normalised_only_rewards_needs_no_statistics(tmp_path):
    archive, statistics = zoo_run(tmp_path, "normalize: {norm_obs: false, norm_reward: true}")
    assert not from_archive(archive, None).moments
    statistics.unlink()
    assert not from_archive(archive, None).moments


@pytest.mark.parametrize("norm_obs", [True, False])
def test_our_off_policy_archives_tell_whether_they_need_statistics(norm_obs, tmp_path):
    env, other = normalized(norm_obs=norm_obs), normalized()
    other.reset()
    make(STD3, env).learn(20).save(tmp_path / "first.zip")
    STD3.load(tmp_path / "first.zip").save(tmp_path / "model.zip")
    model = STD3.load(tmp_path / "model.zip")
    if norm_obs:
        with pytest.raises(ValueError, match="--vec-normalize"):
            from_archive(tmp_path / "model.zip", None)
        with pytest.raises(ValueError, match="trained under VecNormalize"):
            from_model(model, None)
        assert from_model(model, env).moments
    else:
        assert not from_archive(tmp_path / "model.zip", None).moments
        with pytest.raises(ValueError, match="takes raw observations"):
            from_model(model, other)


def test_a_checkpoint_is_told_from_an_archive():
    checkpoint = next((Path(__file__).parents[1] / "stored/checkpoint_v1").rglob("checkpoint.zip"))
    with pytest.raises(ValueError, match="Unzip it"):
        from_archive(checkpoint, None)


@pytest.mark.parametrize("native", [False, True])
def test_the_precision_auto_counts_as_what_it_resolves_to(tmp_path, monkeypatch, native):
    monkeypatch.setattr("sb3_gauss.accelerate.hardware.has_native_bfloat16", lambda device: native)
    model = make(STD3, precision="auto")
    model.save(tmp_path / "model.zip")
    source = from_model(model, None)
    assert (source.original is not model.policy) == (BFLOAT16 in source.caveats) == native
    assert (BFLOAT16 in from_archive(tmp_path / "model.zip", None).caveats) == native


def test_an_archive_of_a_later_release_is_refused_before_it_is_unpickled(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sb3_gauss.storage.archives.FORMAT_VERSION", 99)
        make(STD3).save(tmp_path / "model.zip")
    monkeypatch.setattr("cloudpickle.loads", lambda data: pytest.fail("It was unpickled."))
    with pytest.raises(ValueError, match="format version 99"):
        from_archive(tmp_path / "model.zip", None)
