"""A job that is stopped and started again ends as one that ran through."""

import errno
import zipfile

import numpy as np
import pytest
import torch as th
from filelock import FileLock
from rl_zoo3 import ALGOS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_gauss.cli import main
from sb3_gauss.storage.locks import locked
from sb3_gauss.wrappers import GuidedAction
from tests.zoo import envs
from tests.zoo.helpers import (
    OURS,
    run_folder,
    toy_flags,
    train_args,
)
from tests.zoo.jobs.helpers import checkpoint, load, logged_steps
from tests.zoo.later_release import change_arguments, change_entries


@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm", "sac", "td3", *OURS])
def test_a_stopped_run_does_only_the_rest_and_ends_with_as_many_updates(run, tmp_path, algo):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert run(train_args(algo, whole, "--resume", steps=64, normalize=True)) == (0, 64)
    argv = train_args(algo, parts, "--resume", steps=64, normalize=True)
    assert run(argv, stop_at=30) == (143, 32)
    assert not (run_folder(parts, algo) / "Toy-v0.zip").exists()
    assert run(argv) == (0, 32)

    expected, model = (ALGOS[algo].load(run_folder(folder, algo) / "Toy-v0.zip") for folder in (whole, parts))
    assert (model.num_timesteps, model._n_updates) == (64, expected._n_updates)
    for name, state in model.get_parameters().items():  # Adam counts its steps: the optimizers came back
        if "param_groups" in state:
            counts = [float(entry["step"]) for entry in state["state"].values()]
            assert counts == [float(entry["step"]) for entry in expected.get_parameters()[name]["state"].values()]
    assert checkpoint(parts, algo).normalize(make_vec_env(envs.Toy)).obs_rms.count == pytest.approx(66, abs=0.01)
    assert logged_steps(parts, algo) == 64


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_checkpoint_is_the_model_that_a_shorter_run_ends_with(run, tmp_path, algo):
    run(train_args(algo, tmp_path / "short", "--save-replay-buffer", steps=32))
    run(train_args(algo, tmp_path, "--resume", steps=64), stop_at=30)
    short = ALGOS[algo].load(run_folder(tmp_path / "short", algo) / "Toy-v0.zip")
    stopped = load(tmp_path, algo)
    th.testing.assert_close(stopped.policy.state_dict(), short.policy.state_dict(), rtol=0, atol=0)
    if algo == "sac":
        short.load_replay_buffer(run_folder(tmp_path / "short", algo) / "replay_buffer.pkl")
        np.testing.assert_array_equal(stopped.replay_buffer.observations, short.replay_buffer.observations)


def test_schedules_evaluations_and_logs_carry_on(run, tmp_path):
    flags = "--resume", "-tb", tmp_path / "tb", "--eval-freq", 24, "--eval-episodes", 1
    argv = train_args("ppo", tmp_path, *flags, steps=80, learning_rate="lin_1e-2")
    assert run(argv, stop_at=36)[0] == 143  # 28 steps of training and 8 of evaluation
    assert checkpoint(tmp_path, "ppo").state["steps"] == 32
    (tmp_path / "tb/Toy-v0/PPO_2").mkdir()  # another seed has started since
    assert run([*argv, "--eval-episodes", "2"]) == (2, 0)  # evaluations.npz holds one array
    assert run(argv)[0] == 0

    events = EventAccumulator(str(tmp_path / "tb/Toy-v0/PPO_1")).Reload()
    rates = {event.step: event.value for event in events.Scalars("train/learning_rate")}
    assert rates[64] == pytest.approx(1e-2 * (1 - 48 / 80))  # an update is logged after the next rollout
    assert min(rates) < 32
    assert list(np.load(run_folder(tmp_path, "ppo") / "evaluations.npz")["timesteps"]) == [24, 48, 72]
    assert list(load_results(run_folder(tmp_path, "ppo"))["index"]) == list(range(10))  # in order of time


def test_a_guides_fade_carries_on_in_training_and_in_evaluation(run, tmp_path, monkeypatch):
    weights, blend = [], GuidedAction.action
    monkeypatch.setattr(GuidedAction, "action", lambda self, a: weights.append(self.guide_weight) or blend(self, a))
    guided = {"sb3_gauss.wrappers.GuidedAction": dict(guide="numpy.tanh", weight=dict(initial=1, final=0, steps=40))}
    flags = "--resume", "--eval-freq", 32, "--eval-episodes", 1
    whole, parts = (
        train_args("ppo", tmp_path / name, *flags, steps=64, n_envs=2, env_wrapper=[guided]) for name in "ab"
    )
    assert run(whole) == (0, 80)
    assert [run(parts, stop_at=30), run(parts)] == [(143, 40), (0, 40)]
    assert weights[80:] == weights[:80] and min(weights) == pytest.approx(1 - 31 / 40)


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # a false alarm of SB3's load
def test_no_return_runs_across_a_restart_and_new_episodes_are_new(run, tmp_path):
    argv = train_args("sac", tmp_path, "--resume", "--save-replay-buffer", steps=32, n_steps=3)
    run(argv, stop_at=11)  # stops at step 12, in the middle of an episode
    run(argv)
    model = load(tmp_path, "sac")
    model.load_replay_buffer(run_folder(tmp_path, "sac") / "replay_buffer.pkl")
    buffer = model.replay_buffer
    assert buffer.pos == 32
    assert list(np.flatnonzero(buffer.dones)) == list(np.flatnonzero(buffer.timeouts)) == [7, 11, 19, 27]
    assert len(np.unique(buffer.observations[:32, 0, 0])) == 32


def test_her_resumes(run, tmp_path):
    her = dict(policy="MultiInputPolicy", replay_buffer_class="HerReplayBuffer")
    argv = train_args("sac", tmp_path, "--resume", env="GoalToy-v0", **her)
    assert run(argv, stop_at=19) == (143, 20)
    assert run(argv) == (0, 12)


def test_the_her_of_a_default_entry_resumes_with_the_settings_that_it_began_with(run, tmp_path, monkeypatch):
    argv = train_args("gauss_td3", tmp_path, "--resume", env="GoalToy-v0")
    assert run(argv, stop_at=19) == (143, 20)
    monkeypatch.setattr("sb3_gauss.zoo.config.entries.off_policy_settings", lambda *_: {})
    assert run(argv) == (0, 12)
    model = ALGOS["gauss_td3"].load(run_folder(tmp_path, "gauss_td3", env="GoalToy-v0") / "GoalToy-v0.zip")
    assert model.replay_buffer_class.__name__ == "HerReplayBuffer"


def test_several_environments_resume(run, tmp_path):
    argv = train_args("ppo", tmp_path, "--resume", steps=96, n_envs=2, frame_stack=2, normalize=True)
    assert run(argv, stop_at=40) == (143, 64)
    assert run(argv) == (0, 32)
    assert logged_steps(tmp_path, "ppo") == 96


def test_a_complete_run_is_left_alone_and_a_changed_config_is_refused(run, tmp_path, capsys):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    argv = train_args("sac", tmp_path, "--resume")
    run(argv, stop_at=10)
    before = files()
    assert run(train_args("sac", tmp_path, "--resume", batch_size=4)) == (2, 0)
    assert "hyperparams.batch_size was 8, and is now 4" in capsys.readouterr().err
    assert run(train_args("sac", tmp_path, "--resume", steps=40)) == (2, 0)
    assert files() == before

    run(argv)
    before = files()
    assert run(argv) == (0, 0)
    assert "is complete" in capsys.readouterr().out
    assert files() == before
    assert "replay_buffer.pkl" not in zipfile.ZipFile(checkpoint(tmp_path, "sac").path).namelist()


def test_a_job_keeps_its_shipped_entry_and_its_defaults_over_several_restarts(run, tmp_path, monkeypatch):
    argv = train_args("mpo", tmp_path, "--resume", steps=64)
    change_entries(monkeypatch, tmp_path, "mpo", gamma=0.7)
    change_arguments(monkeypatch, "mpo", tau=0.3)
    assert run(argv, stop_at=10) == (143, 12)
    change_entries(monkeypatch, tmp_path, "mpo", gamma=0.6, frame_stack=2)
    change_arguments(monkeypatch, "mpo", tau=0.4)
    assert run(argv, stop_at=10) == (143, 12)
    assert run([*argv, "compile:False"]) == (0, 40)
    model = load(tmp_path, "mpo")
    assert (model.gamma, model.tau, model.compile) == (0.7, 0.3, False)


def test_a_changed_lambda_on_the_command_line_is_refused(run, tmp_path, capsys):
    argv = train_args("ppo", tmp_path, "--resume")
    assert run([*argv, "learning_rate:lambda left: left / 100"], stop_at=3) == (143, 16)
    assert run([*argv, "learning_rate:lambda left: left * 100"]) == (2, 0)
    assert "hyperparams.learning_rate" in capsys.readouterr().err
    assert run([*argv, "learning_rate:lambda left: left / 100"]) == (0, 16)


def test_each_seed_is_a_run_of_its_own_and_a_drawn_seed_is_kept(run, tmp_path):
    run(train_args("ppo", tmp_path))  # an ordinary run has taken number 1
    for seed in (5, -1):
        run(train_args("ppo", tmp_path, "--resume", "--seed", seed), stop_at=3)
    drawn = checkpoint(tmp_path, "ppo", number=3).state["seed"]
    for seed in (-1, 5):
        assert run(train_args("ppo", tmp_path, "--resume", "--seed", seed)) == (0, 16)
    assert [checkpoint(tmp_path, "ppo", number=n).state["seed"] for n in (2, 3)] == [5, drawn]
    assert len(list((tmp_path / "ppo").iterdir())) == 3


def test_a_config_that_never_trained_can_be_corrected(run, tmp_path):
    assert run(train_args("ppo", tmp_path, "--resume", batch_size=1)) == (2, 0)
    assert run(train_args("ppo", tmp_path, "--resume")) == (0, 32)


def test_fine_tuning_resumes_from_its_checkpoint_not_from_the_agent(run, tmp_path):
    run(train_args("ppo", tmp_path / "first"))
    argv = train_args("ppo", tmp_path, "--resume", "-i", run_folder(tmp_path / "first", "ppo") / "Toy-v0.zip")
    assert run(argv, stop_at=3) == (143, 16)
    assert run(argv) == (0, 16)
    assert load(tmp_path, "ppo")._n_updates == 4


def test_a_busy_damaged_or_newer_run_is_refused(run, tmp_path, capsys):
    argv = train_args("ppo", tmp_path, "--resume")
    run(argv, stop_at=3)
    path = checkpoint(tmp_path, "ppo").path
    with locked(path.parent):
        assert run(argv) == (2, 0)
    path.write_bytes(path.read_bytes()[:1000])
    assert run(argv) == (2, 0)
    with zipfile.ZipFile(path, "w") as unit:
        unit.writestr("state.json", '{"format": "sb3-gauss checkpoint", "version": 99}')
    assert run(argv) == (2, 0)
    busy, damaged, newer = capsys.readouterr().err.splitlines()[-3:]
    assert "Another process" in busy and "is damaged" in damaged and "Upgrade sb3-gauss" in newer


def test_the_lock_is_on_a_regular_file_and_a_run_goes_on_where_there_are_no_locks(run, tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    argv = train_args("ppo", tmp_path, "--resume")
    run(argv, stop_at=3)
    with FileLock(run_folder(tmp_path, "ppo") / ".lock"):
        assert run(argv) == (2, 0)
    monkeypatch.setattr(FileLock, "acquire", unsupported)
    assert run(argv) == (0, 16)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resume", "-optimize"], "--storage"),
        (["--resume", "--uuid"], "--uuid"),
        (["--resume", "--algo", "ars"], "ars is not"),
        (["--resume", "--checkpoint-freq", "0"], "at least 1"),
        (["--checkpoint-freq", "5"], "without --resume"),
    ],
)
def test_flags_that_cannot_work_are_refused(run, tmp_path, capsys, flags, message):
    assert run(train_args("ppo", tmp_path, *flags)) == (2, 0)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_python_schedule_trains_and_a_change_of_its_global_is_refused(run, tmp_path, capsys):
    conf = tmp_path / "conf.py"
    conf.write_text("LR = 0.01\nhyperparams = {'default': dict(learning_rate=lambda left: LR * left)}")
    argv = train_args("ppo", tmp_path, "--resume", "-conf", conf)
    assert [run(argv, stop_at=3), run(argv)] == [(143, 16), (0, 16)]
    assert load(tmp_path, "ppo").lr_schedule(0.5) == 0.005
    assert main(["enjoy", *toy_flags("ppo", tmp_path), "-n", "1", "--no-render"]) == 0
    conf.write_text(conf.read_text().replace("0.01", "0.02"))
    assert run(argv) == (2, 0)
    assert "LR was 0.01, and is now 0.02" in capsys.readouterr().err
