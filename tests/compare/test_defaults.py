"""An arm goes on under the shipped entries and the defaults that it began with, and no others are pooled with it."""

import json
import shutil

import pytest
from rl_zoo3 import ALGOS

from sb3_gauss.cli import main
from sb3_gauss.compare import executors
from sb3_gauss.compare.folder import Folder, run_name
from sb3_gauss.compare.machine import machine
from sb3_gauss.compare.run import train_and_score
from sb3_gauss.compare.worker import Outcome
from sb3_gauss.zoo.defaults import RELEASE_0_1
from tests.compare.helpers import arm, compare_args, records
from tests.zoo.helpers import ROOT
from tests.zoo.later_release import activations, change_arguments, change_entries, change_everything, change_policy

RELEASE = ROOT / "tests/stored/release_0_1"
pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def trained(monkeypatch, tmp_path):
    """Train in this process, where the changed defaults hold. Return the models by arm, environment and seed."""
    models = {}

    def train_here(self, runs, report):
        for run in runs:
            folder = tmp_path / "trained" / str(len(list(tmp_path.glob("trained/*"))))
            result = train_and_score(run.setup, run.seed, str(folder), lambda share: None)
            models[run.key] = ALGOS[run.setup.algo].load(next(folder.rglob("*.zip")))
            yield run, Outcome({"status": "done", **result, **machine()}, {})

    monkeypatch.setattr(executors.LocalPool, "map", train_here)
    return models


@pytest.mark.parametrize("stored", [RELEASE / "comparison", ROOT / "tests/stored/comparison_v2"], ids=["v1", "v2"])
def test_a_stored_folder_takes_more_seeds_under_its_own_defaults(tmp_path, monkeypatch, capsys, trained, stored):
    out = shutil.copytree(stored, tmp_path / "out")
    change_everything(monkeypatch, tmp_path)
    assert main(["compare", "--study", str(RELEASE / "study.yml"), "--out", str(out), "--seeds", "2"]) == 0
    report, progress = capsys.readouterr()
    assert progress.count("goes on under the defaults that it began with") == 4
    assert report.count("2 of 2") == 4 and "pools" not in report

    for (name, env, _), model in trained.items():
        archive = next(Folder(RELEASE / "comparison").models((name, env, 0)).rglob("*.zip"))
        algo = archive.parts[-3]
        released = ALGOS[algo].load(archive)
        # The attributes are resolved: they also show a change to what a default of None stands for.
        names = [n for n in RELEASE_0_1.get(algo, []) if isinstance(getattr(released, n, None), int | float | str)]
        assert {n: getattr(model, n) for n in [*names, "n_envs"]} == {
            n: getattr(released, n) for n in [*names, "n_envs"]
        }
        assert "ReLU" in activations(model) and "ELU" not in activations(model)
        shapes = [[p.shape for p in m.policy.parameters()] for m in (model, released)]
        assert shapes[0] == shapes[1]
    assert len(trained) == 4 and trained["mpo", "Pendulum-v1", 1].gamma == 0.98


def test_pending_runs_and_new_environments_keep_an_arms_defaults_and_a_new_arm_has_todays(
    tmp_path, monkeypatch, capsys, trained
):
    def change(gamma, tau, activation):
        change_entries(monkeypatch, tmp_path, "mpo", gamma=gamma)
        change_arguments(monkeypatch, "mpo", tau=tau)
        change_policy(monkeypatch, "mpo", activation_fn=activation)

    def settings(name, env):
        model = trained[name, env, 0]
        return model.gamma, model.tau, activations(model) - {"Tanh"}

    tuned = arm("mpo") | {"tuned": True}
    change(0.7, 0.3, "elu")
    assert main(compare_args(tmp_path, {"old": tuned})) == 0
    assert "began with" not in capsys.readouterr().err
    next((tmp_path / "out/runs").iterdir()).unlink()  # only study.json knows the defaults now

    change(0.6, 0.4, "relu")
    argv = compare_args(tmp_path, {"old": tuned, "new": tuned}, envs=["Toy-v0", "MountainCarContinuous-v0"])
    assert main([*argv, "--eval-episodes", "1"]) == 0
    progress = capsys.readouterr().err
    assert progress.count("Arm 'old' goes on under") == 1 and "Arm 'new'" not in progress
    for env in ("Toy-v0", "MountainCarContinuous-v0"):
        assert settings("old", env) == (0.7, 0.3, {"ELU"}) and settings("new", env) == (0.6, 0.4, {"ReLU"})
    record = records(tmp_path)["old", 0]
    assert record["config"]["hyperparams"]["gamma"] == 0.7 and "gamma" not in record["defaults"]["mpo"]
    assert (record["defaults"]["mpo"]["tau"], record["defaults"]["MPOPolicy"]["activation_fn"]) == (0.3, "elu")

    assert (
        main([*compare_args(tmp_path, {"old": arm("mpo", gamma=0.6) | {"tuned": True}}), "--eval-episodes", "1"]) == 2
    )
    assert "hyperparams.gamma was 0.7, and is now 0.6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("std3", lambda patch, _: change_arguments(patch, "std3", tau=0.3), "std3.tau was 0.005, and is now 0.3"),
        ("gauss_policy", lambda patch, _: change_policy(patch, "gauss_ppo", std_init=0.2), "std_init was 0.5"),
        ("mpo", lambda patch, path: change_entries(patch, path, "mpo", gamma=0.5), "gamma was 0.98, and is now 0.5"),
    ],
    ids=["constructor", "policy", "entry"],
)
def test_a_released_record_is_not_pooled_in_silence(tmp_path, monkeypatch, capsys, trained, name, change, words):
    change(monkeypatch, tmp_path)
    out, file = tmp_path / "out", f"runs/{run_name((name, 'Pendulum-v1', 0))}.json"
    argv = ["compare", "--study", str(RELEASE / "study.yml"), "--out", str(out), "--arms", name]
    assert main(argv) == 0
    assert "other defaults" not in capsys.readouterr().out
    shutil.copy(RELEASE / "comparison" / file, out / file)  # no other run is left to tell it from

    assert main(["report", str(out)]) == 0
    assert "trained under other defaults" in capsys.readouterr().out
    assert words in (out / "report.md").read_text()
    assert main([*argv, "--seeds", "2"]) == 2
    error = capsys.readouterr().err
    assert words in error and str(out / file) in error


def test_a_later_record_is_not_pooled_into_a_released_folder(tmp_path, capsys):
    out = shutil.copytree(RELEASE / "comparison", tmp_path / "out")
    file = f"runs/{run_name(('std3', 'Pendulum-v1', 0))}.json"
    record = json.loads((ROOT / "tests/stored/comparison_v2" / file).read_text())
    for tau, odd in ((0.005, False), (0.3, True)):
        record["defaults"]["std3"]["tau"] = tau
        (out / file).write_text(json.dumps(record))
        assert main(["report", str(out)]) == 0
        assert ("trained under other defaults" in capsys.readouterr().out) == odd


STUDIES = sorted((ROOT / "benchmarks/studies").glob("*.yml"))
WITH_RESULTS = [study for study in STUDIES if (ROOT / "benchmarks/results" / study.stem).is_dir()]


@pytest.mark.parametrize("study", WITH_RESULTS, ids=lambda path: path.stem)
def test_the_committed_results_still_count_after_a_change(tmp_path, monkeypatch, capsys, study):
    pytest.importorskip("mujoco")
    change_everything(monkeypatch, tmp_path)
    assert (
        main(["compare", "--study", str(study), "--out", str(ROOT / "benchmarks/results" / study.stem), "--dry-run"])
        == 0
    )
    assert " 0 finished" not in capsys.readouterr().out
