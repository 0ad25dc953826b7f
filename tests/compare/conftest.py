import pytest

from sb3_gauss.compare.folder import read_files
from sb3_gauss.compare.run.executors import LocalPool
from sb3_gauss.compare.run.heartbeat import Heartbeat
from sb3_gauss.compare.run.training import train_and_score
from sb3_gauss.compare.run.worker import Outcome


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take longer than these tests' runs, and have tests of their own."""
    monkeypatch.setattr("sb3_gauss.compare.report.write.write_figures", lambda *args: {})


@pytest.fixture
def in_this_process(monkeypatch, tmp_path_factory):
    """Do the runs of a study here, which is quicker, and where a test's patches hold."""

    def train_here(self, runs, report):
        for run in runs:
            folder = tmp_path_factory.mktemp("run")
            result = train_and_score(run.setup, run.seed, str(folder), lambda share: None, Heartbeat())
            yield run, Outcome({"status": "done", **result}, read_files(folder))

    monkeypatch.setattr(LocalPool, "map", train_here)
