"""The manual's Slurm script, under bash with stand-ins for the two commands that it calls."""

import os
import re
import signal
import subprocess

import pytest

from tests.zoo.helpers import PATIENCE, ROOT, wait_for

TRAIN = "trap 'sleep 0.1; echo saved >> calls; exit 143' TERM; touch started; until [ -e done ]; do sleep 0.02; done"
# Holds the script back until the run has started and has been signalled, as a busy machine may.
STALL = "trap '[ -z \"$!\" ] || until [ -e sent ]; do sleep 0.02; done' DEBUG\n"


@pytest.mark.parametrize("prelude", ["", STALL], ids=["waiting", "just started"])
@pytest.mark.parametrize(
    ("number", "calls", "code"),
    [(signal.SIGUSR1, "saved\nrequeue 70_3\n", 0), (signal.SIGTERM, "saved\n", 143), (None, "", 0)],
    ids=["time limit", "cancelled", "complete"],
)
def test_the_job_is_requeued_at_its_time_limit_only_and_after_its_checkpoint(tmp_path, number, calls, code, prelude):
    (script,) = re.findall(r"(?s)```sh\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/zoo.md").read_text())
    for name, body in {"sb3-gauss": TRAIN, "scontrol": 'echo "$@" >> calls'}.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()
    env = dict(PATH=f"{tmp_path}:{os.environ['PATH']}", SLURM_ARRAY_JOB_ID="70", SLURM_ARRAY_TASK_ID="3")
    with subprocess.Popen(["bash", "-c", prelude + script], cwd=tmp_path, env=env) as job:
        try:
            wait_for((tmp_path / "started").exists)
            job.send_signal(number) if number else (tmp_path / "done").touch()
            (tmp_path / "sent").touch()
            assert job.wait(PATIENCE) == code
        finally:
            (tmp_path / "sent").touch()
            (tmp_path / "done").touch()
    assert (tmp_path / "calls").read_text() == calls
