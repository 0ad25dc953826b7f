"""What was written against a release goes on running. Never edit the files in tests/stored."""

import runpy
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "stored" / "release_0_1" / "program.py"


@pytest.mark.filterwarnings("error::DeprecationWarning:sb3_gauss")
def test_a_program_for_release_0_1_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(PROGRAM), run_name="__main__")  # it makes its own assertions
    assert (tmp_path / "policy.pt2").is_file()
