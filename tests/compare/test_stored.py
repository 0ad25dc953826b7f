"""Comparison folders that are stored must go on working. Never write them again."""

import shutil

import numpy as np
import pytest
from rl_zoo3 import ALGOS

from sb3_gauss.cli import main
from sb3_gauss.compare.folder import Folder
from tests.zoo.helpers import ROOT

STORED = ROOT / "tests/stored/comparison_v1"
OBSERVATIONS = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], dtype=np.float32)


@pytest.mark.parametrize(
    ("arm", "actions"), [("ppo", [0.0003665, -0.0201960, 0.0224591]), ("sac", [0.2768748, 0.3729913, 0.6102993])]
)
def test_its_models_predict_the_same(arm, actions):
    model = ALGOS[arm].load(Folder(STORED).models((arm, "Pendulum-v1", 0)) / arm / "Pendulum-v1_1/Pendulum-v1.zip")
    np.testing.assert_allclose(model.predict(OBSERVATIONS, deterministic=True)[0].ravel(), actions, atol=1e-5)


def test_it_reports_and_takes_another_seed(tmp_path, capsys, no_plots):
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
