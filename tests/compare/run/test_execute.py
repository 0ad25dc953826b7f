import os
import pickle
import re
import shutil
import signal
import socket
import subprocess

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.cli import main
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.run.curve import Curve, Stopwatch
from sb3_gauss.compare.run.evaluation import EVAL_SEED_OFFSET
from sb3_gauss.compare.run.executors import LocalPool
from sb3_gauss.compare.run.worker import run_isolated
from sb3_gauss.compare.setup import Setup
from tests.compare.helpers import arm, compare_args, faulty, hanging, have_ended, records
from tests.zoo.helpers import COMMAND, ENVIRON, OURS, PATIENCE, ROOT, started, toy_flags, wait_for

pytestmark = pytest.mark.usefixtures("no_plots")


def test_the_example_study(tmp_path, capsys):
    assert main(["compare", "--study", str(ROOT / "examples/study.yml"), "--out", str(tmp_path), "--jobs", "2"]) == 0
    out, log = capsys.readouterr()
    assert "3 of 3" in out and "interquartile mean" in (tmp_path / "report.md").read_text()
    assert re.search(r"\| gae_lambda( +\| \(0.95\)){3} +\|", (tmp_path / "report.md").read_text())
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


def test_arm_names_never_become_paths(tmp_path, in_this_process):
    names = ["../../up", "/tmp/x", "a b", "A/B", "..", "名" * 300]
    assert main(compare_args(tmp_path, {name: arm() for name in names})) == 0
    assert {name for name, _ in records(tmp_path)} == set(names)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "study.yml"]
    assert len({path.name.lower() for path in (tmp_path / "out/models").glob("*_seed0")}) == len(names)


@pytest.fixture
def hanging_study(tmp_path):
    """Return the command of a study whose second run hangs, and makes a progress bar before."""
    hangs = faulty("hang", tmp_path / "switch")
    hangs["hyperparams"]["callback"] = "tests.compare.envs.MakesAProgressBar"
    return compare_args(tmp_path, {"a": hangs}, "--jobs", 1, seeds=3)


def family_once_hanging(pid, folder):
    (run,) = wait_for(lambda: records(folder) and hanging(folder / "switch"))
    family = psutil.Process(pid).children(recursive=True)
    assert run in family
    return family


def assert_only_the_run_in_flight_is_lost(argv, folder, capsys):
    assert main(["report", str(folder / "out")]) == 0
    assert "1 of 3, 2 pending" in capsys.readouterr().out
    shutil.rmtree(folder / "switch")
    assert main(argv) == 0
    assert "2 runs to do" in capsys.readouterr().err


def test_ctrl_c_loses_only_the_run_in_flight_and_leaves_no_process(hanging_study, tmp_path, capsys):
    with subprocess.Popen(
        [*COMMAND, *hanging_study],
        env=ENVIRON,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        try:
            family = family_once_hanging(process.pid, tmp_path)
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    wait_for(lambda: have_ended(family))
    assert process.returncode == 130
    assert "Traceback" not in errors and "leaked semaphore" not in errors
    assert_only_the_run_in_flight_is_lost(hanging_study, tmp_path, capsys)


def test_a_kill_loses_only_the_run_in_flight_and_leaves_no_process(hanging_study, tmp_path, capsys):
    with started(hanging_study, errors=tmp_path / "errors") as process:
        family = family_once_hanging(process.pid, tmp_path)
        process.kill()
        process.join(PATIENCE)
    wait_for(lambda: have_ended(family))
    assert "Traceback" not in (tmp_path / "errors").read_text()
    assert_only_the_run_in_flight_is_lost(hanging_study, tmp_path, capsys)


def test_the_default_number_of_jobs_is_that_of_the_usable_cores(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib treats this as it does a container's quota
    assert [LocalPool(jobs, PATIENCE).slots() for jobs in (None, 3)] == [1, 3]


def test_a_curve_has_at_most_fifty_points():
    curve = Curve(Stopwatch(), [])
    curve.episodes = [dict(steps=step, seconds=step / 100, returns=step) for step in range(10, 1001, 10)]
    points = curve.points(1000)
    assert points["steps"] == points["returns"] == list(np.arange(15, 1000, 20))
    assert curve.points(990) == points  # the last rollout ran past the plan, and gets no point of its own


def test_a_run_reports_its_steps_from_its_own_process():
    hyperparams = arm(callback={"tests.compare.envs.Pause": {}})["hyperparams"] | {"policy": "MlpPolicy"}
    setup, shares = Setup("a", "Pendulum-v1", "ppo", hyperparams, "", 16, 1, [], "cpu"), []
    assert run_isolated("test", pickle.dumps(setup), 0, {}, PATIENCE, shares.append).result["status"] == "done"
    assert 4 / 16 in shares and shares == sorted(shares)


def test_an_arm_may_name_its_class_by_a_dotted_path(tmp_path):
    assert main(compare_args(tmp_path, {"a": arm("tests.zoo.algorithms.Forwarding") | {"tuned": True}})) == 0
    assert records(tmp_path)["a", 0]["source"] == "sb3_gauss/mpo.yml: default"
