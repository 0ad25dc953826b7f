"""Comparison folders that are stored must go on working. Never write them again."""

import re
import shutil

import numpy as np
import pytest
from rl_zoo3 import ALGOS

from sb3_gauss.cli import main
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.report.plots import figures
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.tables import sections
from tests.zoo.helpers import ROOT
from tests.zoo.later_release import change_arguments, change_policy

STORED = ROOT / "tests/stored/comparison_v1"
OBSERVATIONS = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], dtype=np.float32)


@pytest.mark.parametrize(
    ("arm", "actions"), [("ppo", [0.0003665, -0.0201960, 0.0224591]), ("sac", [0.2768748, 0.3729913, 0.6102993])]
)
def test_its_models_predict_the_same(arm, actions):
    model = ALGOS[arm].load(Folder(STORED).models((arm, "Pendulum-v1", 0)) / arm / "Pendulum-v1_1/Pendulum-v1.zip")
    np.testing.assert_allclose(model.predict(OBSERVATIONS, deterministic=True)[0].ravel(), actions, atol=1e-5)


def test_it_reports_and_takes_another_seed(tmp_path, capsys, no_plots, in_this_process):
    out = shutil.copytree(STORED, tmp_path / "out")
    assert main(["report", str(out)]) == 0
    report = capsys.readouterr().out
    assert " -752 " in report and " -207 " in report and "too few seeds" in report
    assert main(["compare", "--study", str(out / "study.yml"), "--out", str(out), "--seeds", "2"]) == 0
    report, progress = capsys.readouterr()
    assert "2 runs to do" in progress and report.count("2 of 2") == 2


def test_a_folder_with_metrics_reports_and_takes_another_seed(tmp_path, capsys, no_plots):
    out = shutil.copytree(STORED.with_name("comparison_v2_metrics"), tmp_path / "out")
    assert main(["compare", "--study", str(out / "study.yml"), "--out", str(out), "--seeds", "2"]) == 0
    report, progress = capsys.readouterr()
    assert "1 runs to do" in progress and " 0.25 " in report and " 40.0 " in report and "Only" not in report


@pytest.mark.parametrize(
    ("stored", "scores"),
    [
        ("release_0_1/comparison", dict(gauss_policy=-742, gauss_ppo=-1291, mpo=-873, std3=-931)),
        ("comparison_v2", dict(gauss_policy=-742, gauss_ppo=-1291, mpo=-873, std3=-931)),
        ("release_0_2/comparison", dict(stock=-754, gauss_ppo=-633, gauss_sac=-968)),
        ("comparison_v3", dict(stock=-864, ours=-863)),
    ],
)
def test_a_folder_of_any_version_reports_whole(tmp_path, no_plots, stored, scores):
    out = shutil.copytree(STORED.parent / stored, tmp_path / "out")
    assert main(["report", str(out)]) == 0
    report = (out / "report.md").read_text(encoding="utf-8")
    for name, score in scores.items():
        assert re.search(rf"\| {name} +\| 1 of 1 +\| {score} ", report)
    assert "## Settings on Pendulum-v1" in report and "pools" not in report
    assert {name for name, _, _ in figures(Results(out))} >= {"aggregate", "curves_steps", "curves_seconds"}


@pytest.mark.parametrize(
    ("stored", "study", "name", "words"),
    [
        ("release_0_1/comparison", "release_0_1/study.yml", "std3", "did not record them"),
        ("comparison_v2", "release_0_1/study.yml", "gauss_policy", "activation_fn was relu"),
        ("release_0_2/comparison", "release_0_2/comparison/study.yml", "gauss_ppo", "gauss_ppo.vf_coef was 0.5"),
    ],
)
def test_a_released_arm_of_ours_takes_no_seed_under_other_defaults(
    tmp_path, monkeypatch, capsys, stored, study, name, words
):
    change_arguments(monkeypatch, "gauss_ppo", vf_coef=0.123)
    change_policy(monkeypatch, "gauss_ppo", activation_fn="elu")
    out = shutil.copytree(STORED.parent / stored, tmp_path / "out")
    argv = ["compare", "--study", str(STORED.parent / study), "--out", str(out), "--arms", name, "--dry-run"]
    assert main(argv) == 0
    assert "0 runs to do, 1 finished" in capsys.readouterr().out
    assert main([*argv, "--seeds", "2"]) == 2
    error = capsys.readouterr().err
    assert f"Arm {name!r} can take no more runs" in error and words in error


@pytest.mark.parametrize("stored", ["release_0_2/comparison", "comparison_v3"])
def test_a_stock_arm_takes_another_seed(capsys, stored):
    out = STORED.parent / stored
    flags = ["--arms", "stock", "--seeds", "2", "--dry-run"]
    assert main(["compare", "--study", str(out / "study.yml"), "--out", str(out), *flags]) == 0
    assert "1 runs to do, 1 finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    "study", sorted(ROOT.glob("benchmarks/results/*/study.json")), ids=lambda path: path.parent.name
)
def test_the_committed_results_open_with_all_their_runs(study):
    results = Results(study.parent)
    assert sum(run["status"] != "pending" for run in results.records) == len(list(study.parent.glob("runs/*.json")))
    assert not [note for section in sections(results) for note in section.notes if "pools" in note]
