"""Signals, kills, faults of the environment and full disks lose little, and never the last checkpoint."""

import random
import signal
from functools import partial

import numpy as np
import pytest
from rl_zoo3 import ALGOS

from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.jobs import checkpointer
from tests.zoo import envs
from tests.zoo.helpers import PATIENCE, in_process, run_folder, started, train_args, wait_for
from tests.zoo.jobs import hooks
from tests.zoo.jobs.helpers import checkpoint, load, logged_steps


@pytest.mark.parametrize(
    ("algo", "number", "grace", "kept"),
    [
        ("ppo", signal.SIGTERM, 1e9, 32),
        ("ppo", signal.SIGINT, 1e9, 32),
        ("ppo", signal.SIGTERM, 0, 16),  # too slow to finish its rollout: that one is lost
        ("sac", signal.SIGTERM, 0, 21),  # every stored transition is kept
    ],
)
def test_a_signal_loses_at_most_the_rollout_in_progress(run, tmp_path, algo, number, grace, kept):
    argv = train_args(algo, tmp_path, "--resume", steps=48)
    assert in_process(argv, partial(hooks.send, number, 22, grace)) == 128 + number
    assert checkpoint(tmp_path, algo).state["steps"] == kept
    if algo == "sac":
        assert load(tmp_path, algo).replay_buffer.pos == kept
    assert run(argv)[0] == 0


@pytest.mark.parametrize(("algo", "kept"), [("ppo", 16), ("sac", 21)])
def test_a_signal_that_ends_the_environments_too_still_saves(tmp_path, algo, kept):
    assert in_process(train_args(algo, tmp_path, "--resume"), partial(hooks.lose_workers, 22)) == 143
    assert checkpoint(tmp_path, algo).state["steps"] == kept


@pytest.mark.parametrize(("hook", "code"), [(hooks.fail, 1), (hooks.hang, 143)])
@pytest.mark.parametrize(
    ("algo", "eval_freq", "kept"), [("ppo", -1, 16), ("sac", -1, 21), ("sac", 20, 19)], ids=["ppo", "sac", "evaluating"]
)
def test_an_environment_that_raises_or_hangs_leaves_a_checkpoint(run, tmp_path, hook, code, algo, eval_freq, kept):
    argv = train_args(algo, tmp_path, "--resume", "--eval-freq", eval_freq, "--eval-episodes", 1, normalize=True)
    assert in_process(argv, partial(hook, 22)) == code
    assert checkpoint(tmp_path, algo).state["steps"] == kept
    assert algo == "ppo" or load(tmp_path, algo).replay_buffer.pos == kept
    assert run(argv)[0] == 0 and checkpoint(tmp_path, algo).state["complete"]


def test_diverged_weights_do_not_replace_a_good_checkpoint(tmp_path, monkeypatch):
    register()
    monkeypatch.setattr(ALGOS["td3"], "train", lambda model, **_: model.actor.mu[0].bias.data.fill_(np.nan))
    monkeypatch.setattr(envs, "steps_taken", 0)
    monkeypatch.setattr(envs, "step_hooks", [partial(hooks.fail, 14)])
    with pytest.raises(RuntimeError, match="on fire"):
        main(train_args("td3", tmp_path, "--resume", "--checkpoint-freq", 8))
    assert checkpoint(tmp_path, "td3").state["steps"] == 8


def test_a_run_is_complete_before_its_environments_are_closed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(envs.Toy, "close", lambda _: hooks.fail(0, 0))
    with pytest.raises(RuntimeError, match="on fire"):
        run(train_args("ppo", tmp_path, "--resume"))
    assert checkpoint(tmp_path, "ppo").state["complete"] and (run_folder(tmp_path, "ppo") / "Toy-v0.zip").exists()


def test_environments_that_cannot_close_cause_no_second_write(run, tmp_path, monkeypatch, capsys):
    def close(_):
        raise BrokenPipeError

    monkeypatch.setattr(envs.Toy, "close", close)
    assert run(train_args("sac", tmp_path, "--resume"), stop_at=22, grace=0) == (143, 22)
    assert capsys.readouterr().err.count("Stopped at step") == 1
    assert checkpoint(tmp_path, "sac").state["steps"] == 21


def test_sigterm_from_another_process(tmp_path):
    monitor = run_folder(tmp_path, "ppo") / "0.monitor.csv"
    with started(train_args("ppo", tmp_path, "--resume", steps=10**9), errors=tmp_path / "errors") as process:
        wait_for(lambda: monitor.exists() and len(monitor.read_text().splitlines()) > 6)
        process.terminate()
        process.join(PATIENCE)
    errors = (tmp_path / "errors").read_text()
    assert process.exitcode == 143
    assert "Run the same command" in errors and "Traceback" not in errors
    assert 0 <= logged_steps(tmp_path, "ppo") - checkpoint(tmp_path, "ppo").state["steps"] <= 16


def test_kills_lose_at_most_one_interval_each(run, tmp_path):
    interval, total, rng = 16, 544, random.Random(0)
    argv = train_args("sac", tmp_path, "--resume", "--checkpoint-freq", interval, steps=total, train_freq=8)
    folder, saved = run_folder(tmp_path, "sac"), 0
    for life in range(9):
        at = rng.randrange(1 if life else 17, 40)
        if life % 3 == 2:
            size = rng.randrange(20_000, (folder / "checkpoint.zip").stat().st_size - 1000)
            hook = partial(hooks.kill_while_writing, at, size)
        else:
            hook = partial(hooks.kill_soon, at, rng.uniform(0, 0.03))
        assert in_process(argv, hook) == -signal.SIGKILL
        assert life % 3 != 2 or len(list(folder.glob(".checkpoint*.tmp"))) == 1

        model = load(tmp_path, "sac")
        assert model.num_timesteps == model.replay_buffer.pos >= saved
        assert model._n_updates == model.num_timesteps // 8 - 1
        saved = model.num_timesteps
        assert 0 <= logged_steps(tmp_path, "sac") - saved <= interval
    assert run(argv) == (0, total - saved)
    assert logged_steps(tmp_path, "sac") == total
    assert not list(folder.glob(".checkpoint*"))


def test_a_kill_while_the_best_model_is_rewritten_keeps_the_earlier_one(tmp_path):
    argv = train_args("ppo", tmp_path, "--resume", "--eval-freq", 8, "--eval-episodes", 1)
    assert in_process(argv, partial(hooks.kill_at_next_best, 20)) == -signal.SIGKILL
    assert list(run_folder(tmp_path, "ppo").glob(".best_model.zip.*.tmp"))
    assert ALGOS["ppo"].load(run_folder(tmp_path, "ppo") / "best_model.zip").num_timesteps == 8


def test_a_full_disk_is_a_clear_error_and_keeps_the_last_checkpoint(run, tmp_path):
    argv = train_args("sac", tmp_path, "--resume", "--checkpoint-freq", 8)
    assert in_process(argv, partial(hooks.fill_disk, 20, 50_000)) == 2
    assert load(tmp_path, "sac").replay_buffer.pos == 16
    assert not list(run_folder(tmp_path, "sac").glob(".checkpoint*"))
    assert run(argv) == (0, 16)


def test_the_full_disk_message_says_what_to_do(run, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    argv = train_args("ppo", tmp_path, "--resume", "--checkpoint-freq", 8, steps=64)
    run(argv, stop_at=3)
    monkeypatch.setattr("sb3_gauss.zoo.jobs.checkpoint.atomic_path", full)
    assert run(argv)[0] == 2
    assert "No space left on device. The last checkpoint, if there is one, is intact." in capsys.readouterr().err


def test_the_clock_sets_the_interval_and_slow_writes_stretch_it(monkeypatch):
    now, saves = [0.0], []

    def save():
        saves.append(now[0])
        now[0] += 10 if len(saves) == 2 else 1

    monkeypatch.setattr(checkpointer, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    callback = checkpointer.Checkpointer(save, every=None)
    callback.model = type("Model", (), {"num_timesteps": 0})
    callback.on_training_start({}, {})
    while len(saves) < 3:
        now[0] += 1
        callback.on_rollout_start()
    assert saves == [120, 241, 501]


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_signal_ends_an_evaluation(run, tmp_path, algo):
    argv = train_args(algo, tmp_path, "--resume", "--eval-freq", 20, "--eval-episodes", 50)
    assert run(argv, stop_at=30, grace=0) == (143, 30)
    assert checkpoint(tmp_path, algo).state["steps"] == {"ppo": 16, "sac": 19}[algo]


def test_a_dropped_rollout_leaves_nothing_in_the_logs(run, tmp_path):
    argv = train_args("ppo", tmp_path, "--resume", "--eval-freq", 10, "--eval-episodes", 1, steps=48)
    assert run(argv, stop_at=28 + 2 * 8, grace=0)[0] == 143  # after an episode and an evaluation of the second rollout
    assert run(argv)[0] == 0
    assert np.load(run_folder(tmp_path, "ppo") / "evaluations.npz")["timesteps"].tolist() == [10, 20, 30, 40]
    assert logged_steps(tmp_path, "ppo") == 48
