"""Run ``cases.py`` in a process of its own, because the device that it adds to torch cannot be removed."""

import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this version of torch cannot add a device from Python",
)
def test_the_cases_pass_on_a_second_device():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    result = subprocess.run([*command, Path(__file__).with_name("cases.py")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
