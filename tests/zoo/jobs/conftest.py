import signal
from functools import partial

import pytest

from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.jobs import checkpointer
from tests.zoo import envs
from tests.zoo.jobs import hooks


@pytest.fixture
def run(monkeypatch):
    """Run a command here, with SIGTERM arriving at a given step. Return its exit code and the steps it took."""
    register()

    def run(argv, stop_at=None, grace=1e9):
        monkeypatch.setattr(checkpointer, "GRACE", grace)
        monkeypatch.setattr(envs, "steps_taken", 0)
        monkeypatch.setattr(envs, "step_hooks", [partial(hooks.send, signal.SIGTERM, stop_at, grace)])
        try:
            return main(argv), envs.steps_taken
        except SystemExit as stop:
            return stop.code, envs.steps_taken

    return run
