"""Each model of a run is exported, shown and trained further under the statistics that it was saved with."""

import shutil
import sys

import numpy as np
import pytest
import rl_zoo3.train
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.cli import main
from sb3_gauss.export.source import from_archive
from tests.zoo import envs
from tests.zoo.helpers import run_folder, toy_flags, train_args

FLAGS = "--eval-freq", 16, "--eval-episodes", 1, "--save-freq", 48
# The steps at which each is saved. Its statistics have counted one observation for each, and the first.
MODELS = [
    ("best_model", ["--load-best"], 32),
    ("rl_model_48_steps", ["--load-checkpoint", "48"], 48),
    ("Toy-v0", [], 64),
]


def train_with_an_early_best(command):
    """The second evaluation, which comes after 32 steps of training and 8 of the first, is the best."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(envs, "steps_taken", 0)
        bonus = property(lambda _: 100.0 if 40 < envs.steps_taken <= 48 else 0.0, lambda *_: None)
        patch.setattr(envs.Toy, "bonus", bonus, raising=False)
        command()


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    logs = tmp_path_factory.mktemp("ours")
    train_with_an_early_best(lambda: main(train_args("ppo", logs, *FLAGS, steps=64, normalize=True)))
    return logs


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """A run of the Zoo's own script, which keeps the files that release 0.2 did."""
    monkeypatch.setattr(rl_zoo3.train, "ExperimentManager", rl_zoo3.exp_manager.ExperimentManager)
    monkeypatch.setattr(sys, "argv", train_args("ppo", tmp_path, *FLAGS, steps=64, normalize=True))
    train_with_an_early_best(rl_zoo3.train.train)
    return tmp_path


@pytest.fixture
def counts(monkeypatch):
    """Return the number of observations behind the statistics of each ``VecNormalize`` that is reset."""
    seen, reset = [], VecNormalize.reset
    monkeypatch.setattr(VecNormalize, "reset", lambda env: seen.append(round(env.obs_rms.count)) or reset(env))
    return seen


def exported_count(archive):
    return round(from_archive(archive, None).moments[None].count)


@pytest.mark.parametrize(("name", "flags", "steps"), MODELS)
def test_export_enjoy_and_further_training_use_a_models_own_statistics(
    ours, tmp_path, capsys, counts, name, flags, steps
):
    archive = run_folder(ours, "ppo") / f"{name}.zip"
    assert PPO.load(archive).num_timesteps == steps
    assert exported_count(archive) == steps + 1
    assert main(["enjoy", *toy_flags("ppo", ours), *flags, "-n", "1", "--no-render"]) == 0
    assert main(train_args("ppo", tmp_path, "-i", archive, steps=16, normalize=True)) == 0
    assert counts == [steps + 1] * 2
    assert "Warning" not in capsys.readouterr().err


def test_only_the_last_best_models_statistics_are_kept(ours):
    assert [path.name for path in run_folder(ours, "ppo").glob("best_model*.pkl")] == [
        "best_model_vecnormalize_32_steps.pkl"
    ]


def test_a_run_without_those_statistics_is_never_silently_wrong(plain, capsys, counts):
    run = run_folder(plain, "ppo")
    assert exported_count(run / "Toy-v0.zip") == 65
    for name, flags, _ in MODELS[:2]:
        with pytest.raises(ValueError, match="--vec-normalize"):
            exported_count(run / f"{name}.zip")
        assert main(["enjoy", *toy_flags("ppo", plain), *flags, "-n", "1", "--no-render"]) == 0
        assert f"has not kept the VecNormalize statistics of {name}.zip" in capsys.readouterr().err
    assert counts[-2:] == [65, 65]


def test_the_only_statistics_of_an_unfinished_run_are_those_of_its_best_model(tmp_path, monkeypatch):
    monkeypatch.setattr(rl_zoo3.exp_manager.ExperimentManager, "save_trained_model", lambda *_: None)
    monkeypatch.setattr(rl_zoo3.train, "ExperimentManager", rl_zoo3.exp_manager.ExperimentManager)
    monkeypatch.setattr(sys, "argv", train_args("ppo", tmp_path, *FLAGS, steps=64, normalize=True))
    train_with_an_early_best(rl_zoo3.train.train)
    assert exported_count(run_folder(tmp_path, "ppo") / "best_model.zip") == 33
    with pytest.raises(ValueError, match="--vec-normalize"):
        exported_count(run_folder(tmp_path, "ppo") / "rl_model_48_steps.zip")


def test_a_best_model_that_was_saved_just_before_a_kill_does_not_get_the_earlier_statistics(ours, tmp_path):
    run = shutil.copytree(run_folder(ours, "ppo"), tmp_path / "run")
    (run / "Toy-v0.zip").replace(run / "best_model.zip")
    with pytest.raises(ValueError, match=r"best_model_vecnormalize_64_steps\.pkl is missing"):
        exported_count(run / "best_model.zip")


def test_the_final_statistics_are_saved_for_a_vec_normalize_that_the_config_names_as_a_wrapper(tmp_path):
    argv = train_args(
        "ppo", tmp_path, *FLAGS, steps=64, vec_env_wrapper="stable_baselines3.common.vec_env.VecNormalize"
    )
    train_with_an_early_best(lambda: main(argv))
    counts = [exported_count(run_folder(tmp_path, "ppo") / f"{name}.zip") for name, _, _ in MODELS]
    np.testing.assert_array_equal(counts, [33, 49, 65])


def test_an_automatic_discount_works_with_normalized_rewards(tmp_path):
    assert main(train_args("gauss_sac", tmp_path, steps=32, normalize=True, gamma="auto")) == 0
