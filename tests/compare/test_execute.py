import os
import pickle
import shutil
import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.cli import main
from sb3_gauss.compare import progress
from sb3_gauss.compare import run as run_module
from sb3_gauss.compare.curve import Curve, Stopwatch
from sb3_gauss.compare.evaluation import EVAL_SEED_OFFSET
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.setup import Setup
from sb3_gauss.compare.worker import run_isolated
from sb3_gauss.storage.locks import locked
from tests.compare.helpers import arm, compare_args, faulty, hanging, have_ended, records
from tests.zoo.helpers import COMMAND, ENVIRON, OURS, PATIENCE, ROOT, toy_flags, wait_for

pytestmark = pytest.mark.usefixtures("no_plots")


def test_the_example_study(tmp_path, capsys):
    assert main(["compare", "--study", str(ROOT / "examples/study.yml"), "--out", str(tmp_path), "--jobs", "2"]) == 0
    out, log = capsys.readouterr()
    assert "3 of 3" in out and "interquartile mean" in (tmp_path / "report.md").read_text()
    assert "| gae_lambda | (0.95) | (0.95) | (0.95) |" in (tmp_path / "report.md").read_text()
    assert "[1/9]" in log and " left)" in log


def test_the_score_is_the_final_policys_on_a_separate_environment(tmp_path):
    arms = {"a": arm(normalize=True, learning_rate=0.05, env_kwargs={"bonus": 100})}
    assert main(compare_args(tmp_path, arms, seeds=[3])) == 0
    record = records(tmp_path)["a", 3]
    models = Folder(tmp_path / "out").models(("a", "Toy-v0", 3))
    saved = models / "ppo/Toy-v0_1"
    env = make_vec_env(lambda: gym.make("Toy-v0", bonus=100), seed=3 + EVAL_SEED_OFFSET)
    env = VecNormalize.load(saved / "Toy-v0/vecnormalize.pkl", env)
    env.training = False
    assert record["score"] == pytest.approx(evaluate_policy(PPO.load(saved / "Toy-v0.zip"), env, 2)[0], abs=1e-6)
    assert record["random_score"] == pytest.approx(8 * (100 - 0.625), abs=2)

    assert record["curve"]["steps"] == [8, 16, 24, 32]
    assert record["curve"]["returns"] == pytest.approx(list(load_results(saved)["r"]), abs=0.01)
    assert record["config"]["hyperparams"]["learning_rate"] == 0.05
    assert record["cpu"] and record["versions"]["stable-baselines3"] and record["wall_time"] > 0 < record["cpu_time"]
    (text,) = [path.read_text() for path in (tmp_path / "out/runs").iterdir()]
    assert "/" not in text.replace('"train/', "") and f'"{socket.gethostname()}"' not in text
    assert main(["enjoy", *toy_flags("ppo", models), "-n", "8", "--no-render"]) == 0


def test_every_algorithm_of_ours_runs_from_its_yaml(tmp_path):
    assert main(compare_args(tmp_path, {algo: arm(algo) | {"tuned": True} for algo in OURS})) == 0
    assert {run["source"] for run in records(tmp_path).values()} == {f"sb3_gauss/{a}.yml: default" for a in OURS}


def test_a_run_depends_on_its_seed_alone(tmp_path):
    arms = {"first": arm(), "between": arm("sac", normalize=True), "again": arm()}
    assert main(compare_args(tmp_path, arms, "--jobs", 1, seeds=2)) == 0
    score = {key: run["score"] for key, run in records(tmp_path).items()}
    assert score["first", 0] == score["again", 0] != score["first", 1] == score["again", 1]


def test_failures_are_counted_stop_nothing_and_are_retried(tmp_path, capsys):
    switch = tmp_path / "switch"
    arms = {fault: faulty(fault, switch) for fault in ("raise", "die")} | {"nan": faulty("nan", switch, "td3")}
    argv = compare_args(tmp_path, arms, seeds=[1, 2])
    assert main(argv) == 1
    before = records(tmp_path)
    assert before["raise", 1]["error"] == "RuntimeError: the motor in motor.cfg is on fire"
    assert "process died" in before["die", 1]["error"] and "diverged" in before["nan", 1]["error"]
    assert "Traceback" in (Folder(tmp_path / "out").models(("raise", "Toy-v0", 1)) / "log.txt").read_text()
    assert capsys.readouterr().out.count("1 of 2, 1 failed") == 3

    switch.rmdir()
    assert main(argv) == 0
    assert "3 runs to do" in capsys.readouterr().err
    assert all(records(tmp_path)[name, 2] == before[name, 2] for name in arms)


def test_a_rerun_adds_to_the_folder_even_without_models_and_refuses_changes(tmp_path, capsys):
    assert main(compare_args(tmp_path, {"a": arm()})) == 0
    first = records(tmp_path)["a", 0]
    shutil.rmtree(tmp_path / "out/models")
    assert main(compare_args(tmp_path, {"b": arm(gamma=0.5)})) == 0
    assert main(compare_args(tmp_path, {"a": arm(), "b": arm(gamma=0.5)}, "--arms", "a", "--seeds", 2)) == 0
    after = records(tmp_path)
    assert set(after) == {("a", 0), ("a", 1), ("b", 0)} and after["a", 0] == first
    assert "difference from a" in capsys.readouterr().out

    assert main(compare_args(tmp_path, {"b": arm(gamma=0.6)})) == 2
    assert "hyperparams.gamma was 0.5, and is now 0.6" in capsys.readouterr().err
    assert main(compare_args(tmp_path, {"c": arm()}, steps=64)) == 2
    assert "steps was 32, and is now 64" in capsys.readouterr().err
    with locked(tmp_path / "out"):
        assert main(compare_args(tmp_path, {"c": arm()})) == 2
    assert "Another process" in capsys.readouterr().err
    assert records(tmp_path) == after and list(Folder(tmp_path / "out").seeds) == ["a", "b"]


def test_runs_copied_from_another_folder_are_kept_and_checked(tmp_path, capsys):
    here = tmp_path / "here"
    for name, seed, gamma in (("here", 0, 0.5), ("other", 1, 0.6), ("same", 2, 0.5)):
        (tmp_path / name).mkdir()
        assert main(compare_args(tmp_path / name, {"a": arm(gamma=gamma)}, seeds=[seed])) == 0
        if name != "here":
            shutil.copytree(tmp_path / name / "out/runs", here / "out/runs", dirs_exist_ok=True)
    before = records(here)
    assert main(compare_args(here, {"a": arm(gamma=0.5)}, seeds=[0, 1, 2])) == 2
    assert "hyperparams.gamma was 0.6, and is now 0.5" in capsys.readouterr().err
    assert main(compare_args(here, {"a": arm(gamma=0.5)}, seeds=[0, 2])) == 0
    assert "2 of 2" in capsys.readouterr().out and records(here) == before


def test_arm_names_never_become_paths(tmp_path):
    names = ["../../up", "/tmp/x", "a b", "A/B", "..", "名" * 300]
    assert main(compare_args(tmp_path, {name: arm() for name in names})) == 0
    assert {name for name, _ in records(tmp_path)} == set(names)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "study.yml"]
    assert len({path.name.lower() for path in (tmp_path / "out/models").glob("*_seed0")}) == len(names)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_loses_only_the_runs_in_flight_and_leaves_no_process(tmp_path, capsys, number):
    switch = tmp_path / "switch"
    hangs = faulty("hang", switch)
    hangs["hyperparams"]["callback"] = "tests.compare.envs.MakesAProgressBar"
    argv = compare_args(tmp_path, {"a": hangs}, "--jobs", 1, seeds=3)
    with subprocess.Popen(
        [*COMMAND, *argv],
        env=ENVIRON,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        try:
            (run,) = wait_for(lambda: records(tmp_path) and hanging(switch))
            family = psutil.Process(process.pid).children(recursive=True)
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            _, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert run in family
    wait_for(lambda: have_ended(family))
    assert "Traceback" not in errors and process.returncode == (130 if number == signal.SIGINT else -number)
    assert "leaked semaphore" not in errors
    assert main(["report", str(tmp_path / "out")]) == 0
    assert "1 of 3, 2 pending" in capsys.readouterr().out

    shutil.rmtree(switch)
    assert main(argv) == 0
    assert "2 runs to do" in capsys.readouterr().err


def test_a_curve_has_at_most_fifty_points():
    curve = Curve(Stopwatch())
    curve.episodes = [dict(steps=step, seconds=step / 100, returns=step) for step in range(10, 1001, 10)]
    points = curve.points(1000)
    assert points["steps"] == points["returns"] == list(np.arange(15, 1000, 20))
    assert curve.points(990) == points  # the last rollout ran past the plan, and gets no point of its own


def test_the_time_left_goes_by_each_arms_own_speed():
    done = [(("fast", "e", 0), 1), (("slow", "e", 0), 99)]
    waiting = dict.fromkeys([("slow", "e", 1), ("slow", "other", 1), ("new", "e", 1)], 0)
    assert progress.seconds_left(waiting, done, slots=2) == (99 + 99 + 50) / 2
    assert progress.seconds_left({("slow", "e", 1): 1 / 3}, done, slots=8) == pytest.approx(66)
    assert progress.seconds_left(waiting, [], slots=1) is None


def test_a_log_shows_progress_before_any_run_has_ended(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now, keys = 0, [("a", "e", 0), ("a", "e", 1)]
    display = progress.Display(keys, {}, slots=1)
    for now in range(10, 80, 10):
        display.advanced(keys[0], now / 100)
    assert capsys.readouterr().err.splitlines()[1:] == ["30% done (about 0:02:20 left)"]


@pytest.mark.parametrize("before", [1, 10], ids=["at once", "after a warm-up"])
def test_compiles_are_not_extrapolated_over_the_whole_run(monkeypatch, before):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    now, share, key = 0, 0.0, ("a", "e", 0)
    display, shown = progress.Display([key], {}, slots=1), []
    usual, compiling = (1, 1e-3), (60, 1e-6)  # seconds, and share of the run
    for seconds, advance in [usual] * before + [compiling] * 2 + [usual] * 5:
        now, share = now + seconds, share + advance
        display.advanced(key, share)
        shown.append(display.bar.tasks[0].description)
    assert shown[-1] and all(text.startswith("about 0:16:") for text in shown if text)


def test_stored_times_count_only_until_this_machine_has_been_timed(capsys):
    old, first, second = (("a", "e", seed) for seed in range(3))
    records = {old: {"status": "done", "wall_time": 1000}}
    display = progress.Display([first, second], records, slots=1)
    assert display.bar.tasks[0].description == "about 0:33:20 left"
    records[first] = {"status": "done", "wall_time": 10, "score": 0}
    display.finished(first, slots=1)
    assert "about 0:00:10 left" in capsys.readouterr().err


def test_a_run_reports_its_steps_from_its_own_process():
    hyperparams = arm(callback={"tests.compare.test_execute.Pause": {}})["hyperparams"] | {"policy": "MlpPolicy"}
    setup, shares = Setup("a", "Pendulum-v1", "ppo", hyperparams, "", 16, 1, [], "cpu"), []
    assert run_isolated("test", pickle.dumps(setup), 0, {}, PATIENCE, shares.append).result["status"] == "done"
    assert 4 / 16 in shares and shares == sorted(shares)


class Pause(BaseCallback):
    def _on_step(self):
        time.sleep(run_module.REPORT_INTERVAL * (self.num_timesteps == 4))
        return True


def test_an_arm_may_name_its_class_by_a_dotted_path(tmp_path):
    assert main(compare_args(tmp_path, {"a": arm("tests.zoo.algorithms.Forwarding") | {"tuned": True}})) == 0
    assert records(tmp_path)["a", 0]["source"] == "sb3_gauss/mpo.yml: default"
