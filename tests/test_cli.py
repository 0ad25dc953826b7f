import subprocess
import sys

import pytest

from sb3_gauss.cli import main
from tests.zoo.helpers import run_folder, train_args


def test_help_imports_neither_the_zoo_nor_dask_nor_scipy():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_gauss", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("train", "enjoy", "compare", "report", "export"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "sb3_gauss.cli" in imported
    assert not imported & {"rl_zoo3", "optuna", "distributed", "scipy.stats"}


def test_the_help_of_train_has_our_flags_and_the_zoos(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    out = capsys.readouterr().out
    assert "--resume" in out and "--optimize-hyperparameters" in out and "gauss_ppo" in out


@pytest.mark.parametrize(
    "argv",
    [
        "",
        "compare --out x",
        "compare --algos ppo --out x --steps 1.5",
        "compare --algos ppo --out x --jobs 0",
        "compare --algos ppo --out x --jobs 2 --scheduler y",
    ],
)
def test_bad_usage_is_refused(capsys, argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv.split())
    assert "error:" in capsys.readouterr().err


def test_an_error_is_one_line_unless_a_traceback_is_asked_for(tmp_path, monkeypatch, capsys):
    assert main(["report", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"sb3-gauss: error: {tmp_path} has no study.json")
    monkeypatch.setenv("SB3_GAUSS_TRACEBACK", "1")
    with pytest.raises(ValueError, match="has no study"):
        main(["report", str(tmp_path)])


def test_export_takes_what_train_wrote(tmp_path, capsys):
    assert main(train_args("gauss_ppo", tmp_path, normalize=True)) == 0
    argv = ["export", str(run_folder(tmp_path, "gauss_ppo") / "Toy-v0.zip"), "--out", str(tmp_path / "policy.pt2")]
    assert main([*argv, "--vec-normalize", str(tmp_path / "missing.pkl")]) == 2
    assert "missing.pkl" in capsys.readouterr().err
    assert main(argv) == 0
    assert (tmp_path / "policy.pt2").exists()
