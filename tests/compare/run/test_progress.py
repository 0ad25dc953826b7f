"""What a log shows of a study's progress."""

from types import SimpleNamespace

import pytest

from sb3_gauss.compare.run import progress

FIRST, SECOND, THIRD = KEYS = [("a", "e", seed) for seed in range(3)]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_log_shows_progress_before_any_run_has_ended(clock, capsys):
    display = progress.Display([FIRST, SECOND], slots=1)
    for clock.now in range(4, 100, 4):
        display.advanced(FIRST, clock.now / 128)
    assert capsys.readouterr().err.splitlines()[1:] == ["23% done (about 0:03:16 left)"]  # 256 s in all, at 60 s


def test_the_time_left_is_known_from_the_ends_of_runs_alone_as_on_a_cluster(clock, capsys):
    display = progress.Display(KEYS, slots=1)
    for clock.now, key in ((512, FIRST), (1024, SECOND)):
        display.finished(key, {"status": "done", "score": 1, "wall_time": 512})
    display.finished(THIRD, {"status": "failed", "error": "[bold]it broke", "model_kept": True})
    assert capsys.readouterr().err.splitlines()[2:] == [
        "[2/3] a on e, seed 1: 1.0 in 512 s (about 0:08:32 left)",
        "[3/3] a on e, seed 2: FAILED, with its model kept: [bold]it broke",
    ]
