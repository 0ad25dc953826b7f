"""What a run measures, and what it keeps when its evaluation fails."""

import json
import time

import pandas as pd
import pytest
import torch as th
from rl_zoo3 import ALGOS

from sb3_gauss.cli import main
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.run import evaluation, heartbeat
from sb3_gauss.compare.run.training import train_and_score
from sb3_gauss.compare.setup import Setup
from tests.compare.helpers import arm, compare_args, records

pytestmark = pytest.mark.usefixtures("no_plots")
GOAL = dict(envs=["Goal-v0"], gym_packages=["tests.compare.envs"])


def run_here(folder, algo="ppo", keys=None, **hyperparams):
    hyperparams = {"policy": "MlpPolicy"} | arm(algo, **hyperparams)["hyperparams"]
    setup = Setup("a", "Goal-v0", algo, hyperparams, "", 32, 4, GOAL["gym_packages"], "cpu", **keys or {})
    return train_and_score(setup, 0, str(folder), print, heartbeat.Heartbeat())


def archive(folder, name="a"):
    return next(Folder(folder / "out").models((name, "Goal-v0", 0)).rglob("*.zip"))


def test_success_and_metrics_on_another_variant_and_a_metric_named_afterwards(tmp_path, capsys):
    arms = {"a": arm(env_kwargs=dict(bonus=100, period=2))}
    keys = GOAL | dict(eval_episodes=4, eval_hyperparams={"env_kwargs": {"period": 4}})
    assert main(compare_args(tmp_path, arms, "--eval-every", 12, metrics="height", **keys)) == 0
    record = records(tmp_path)["a", 0]
    assert record["metrics"] == {"height": 40, "effort": 7, "is_success": 0.25}
    assert record["score"] == pytest.approx(400, abs=4)  # the arm's other env_kwargs stay
    assert record["curve"]["info/is_success"] == [0, 1] * 4 and record["curve"]["info/height"] == [40] * 8
    curve = record["eval_curve"]
    assert (curve["steps"], curve["info/is_success"]) == ([12, 24, 32], [0.25] * 3)
    assert curve["returns"][-1] == pytest.approx(record["score"], abs=0.01)
    out = capsys.readouterr().out
    assert "success rate" in out and '"period": 4' in out and "effort" not in out

    assert main(compare_args(tmp_path, arms, "--metrics", "effort", **keys)) == 0
    assert main(compare_args(tmp_path, arms, **keys)) == 0
    out, log = capsys.readouterr()
    assert out.count("7.00") == 2 and log.count("0 runs to do") == 2
    assert main(compare_args(tmp_path, {"new": arm()}, **GOAL, eval_episodes=4)) == 2
    assert "eval_hyperparams was" in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["gauss_ppo", "gauss_ppo_lstm", "mpo", "sac"])
def test_evaluations_do_not_disturb_training(tmp_path, algo):
    results, weights = [], []
    for every in (None, 7):
        results.append(run_here(tmp_path / str(every), algo, dict(eval_every=every), normalize=True))
        weights.append(ALGOS[algo].load(next((tmp_path / str(every)).rglob("*.zip"))).policy.state_dict())
    th.testing.assert_close(*weights, rtol=0, atol=0)
    assert results[0]["returns"] == results[1]["returns"] and results[1]["eval_curve"]["steps"] == [7, 14, 21, 28, 32]


def test_evaluations_are_not_timed(tmp_path, monkeypatch):
    score, clock, hours = evaluation.Evaluator.score, time.perf_counter, []
    monkeypatch.setattr(evaluation.Evaluator, "score", lambda *args: hours.append(3600) or score(*args))
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(hours))
    monkeypatch.setattr(time, "process_time", time.perf_counter)
    result = run_here(tmp_path, keys=dict(eval_every=16))
    assert len(hours) == 2 and max(result["wall_time"], result["cpu_time"], *result["curve"]["seconds"]) < 3600


@pytest.mark.parametrize(("fade", "n_envs", "weight"), [(16, 1, 0), (64, 1, 0.5), (64, 2, 0.75)])
def test_a_guide_is_held_at_the_weight_where_training_ended(tmp_path, fade, n_envs, weight):
    guide = dict(guide="tests.compare.envs.push", weight=dict(initial=1, final=0, steps=fade))
    wrapper = [{"sb3_gauss.wrappers.GuidedAction": guide}]
    result = run_here(tmp_path, keys=dict(eval_every=8), env_wrapper=wrapper, n_envs=n_envs, learning_rate=0.0)
    assert result["metrics"]["guide_weight"] == weight
    assert result["returns"] == pytest.approx([4 * weight] * 4, abs=0.1)  # the policy's own actions are near 0
    assert result["eval_curve"]["returns"][0] == pytest.approx(4 * (1 - 8 / n_envs / fade), abs=0.1)


def test_eval_hyperparams_can_take_the_guide_away(tmp_path):
    wrapper = [{"sb3_gauss.wrappers.GuidedAction": dict(guide="tests.compare.envs.push", weight=1)}]
    keys = dict(eval_hyperparams={"env_wrapper": None})
    result = run_here(tmp_path, keys=keys, env_wrapper=wrapper, learning_rate=0.0)
    assert result["curve"]["returns"][-1] == 4 and result["score"] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("algo", "fault", "error"),
    [
        ("ppo", "evaluation raises", "RuntimeError: arm.cfg is missing"),
        ("mpo", "training cannot close", "OSError: the simulator is gone"),
        ("sac", "evaluation hangs", "The run stalled while evaluating: no step for 2 s."),
    ],
)
def test_a_trained_model_is_kept_and_a_retry_only_evaluates(tmp_path, capsys, algo, fault, error):
    switch = tmp_path / "switch"
    switch.write_text(fault)
    arms = {"a": arm(algo, normalize=True, env_kwargs=dict(switch=str(switch)))}
    assert main(compare_args(tmp_path, arms, **GOAL, stall_timeout=2 if "hangs" in fault else 60)) == 1
    assert records(tmp_path)["a", 0]["error"].startswith(error)
    assert "a retry only evaluates" in capsys.readouterr().out
    saved = archive(tmp_path).read_bytes()

    switch.write_text("training raises")
    assert main(compare_args(tmp_path, arms, **GOAL)) == 0
    switch.unlink()
    assert main(compare_args(tmp_path, {"whole": arms["a"]}, **GOAL)) == 0
    retried, whole = (records(tmp_path)[name, 0] for name in ("a", "whole"))
    assert retried["returns"] == pytest.approx(whole["returns"], abs=1e-5) and retried["log"] == whole["log"]
    assert archive(tmp_path).read_bytes() == saved and "model_kept" not in retried


def test_a_kept_model_serves_another_evaluation_but_not_another_config(tmp_path):
    switch = tmp_path / "switch"
    switch.write_text("evaluation raises")
    arms = {name: arm(env_kwargs=dict(switch=str(switch))) for name in ("a", "b")}
    assert main(compare_args(tmp_path, arms, "--jobs", 1, **GOAL, eval_every=8)) == 1
    saved = archive(tmp_path).read_bytes()
    arms["b"]["hyperparams"]["gamma"] = 0.5
    assert main(compare_args(tmp_path, arms, **GOAL, eval_hyperparams={"env_kwargs": {"switch": ""}})) == 0
    assert archive(tmp_path).read_bytes() == saved and ALGOS["ppo"].load(archive(tmp_path, "b")).gamma == 0.5
    assert records(tmp_path)["a", 0]["eval_failed_at"] == 8  # which did not stop its training


def test_an_episode_without_end_fails_and_the_cure_works(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 20)
    (switch := tmp_path / "switch").write_text("evaluation goes on")
    with pytest.raises(ValueError, match=r"after 20 steps.*max_episode_steps"):
        run_here(tmp_path, env_kwargs=dict(switch=str(switch)))
    keys = dict(eval_hyperparams={"env_kwargs": {"max_episode_steps": 9}})
    assert run_here(tmp_path, keys=keys, env_kwargs=dict(switch=str(switch)))["metrics"]["height"] == 90
    assert len(list(tmp_path.rglob("*.zip"))) == 1


def test_a_stall_is_named_but_a_long_update_or_evaluation_is_none(tmp_path):
    (switch := tmp_path / "switch").write_text("training hangs")
    arms = {"stuck": arm(env_kwargs=dict(switch=str(switch))), "slow": arm(callback="tests.compare.envs.SlowUpdate")}
    keys = dict(eval_episodes=4, eval_hyperparams={"env_kwargs": {"pause": 0.16}})
    assert main(compare_args(tmp_path, arms, "--stall-timeout", 2, **GOAL, **keys)) == 1
    stuck, slow = (records(tmp_path)[name, 0] for name in arms)
    assert "stalled while collecting steps" in stuck["error"] and "model_kept" not in stuck
    assert "in step" in (Folder(tmp_path / "out").models(("stuck", "Goal-v0", 0)) / "log.txt").read_text()
    assert slow["status"] == "done" and slow["wall_time"] > 2.6


def test_an_update_has_time_to_compile_but_not_for_ever():
    watched = heartbeat.Heartbeat()
    watched.beat(heartbeat.UPDATING)
    stalls = [watched.stall(60, timeout=5) for _ in range(12)]
    assert not any(stalls[:-1]) and "while updating the model: no step for 605 s" in stalls[-1]


@pytest.mark.parametrize(("algo", "key"), [("ppo", "train/approx_kl"), ("mpo", "train/critic_loss")])
def test_a_run_keeps_its_training_log(tmp_path, algo, key):
    result = run_here(tmp_path, algo, callback="tests.compare.envs.LogsAnImage")
    table = pd.read_csv(next(tmp_path.rglob("progress.csv")))
    assert table["time/total_timesteps"].iloc[-1] == result["log"]["steps"][-1] == 32
    for name in (key, "train/std"):
        assert result["log"][name][-1] == pytest.approx(table[name].iloc[-1], rel=0.01)
    assert "train/n_updates" in table and "train/n_updates" not in result["log"] and len(json.dumps(result)) < 3000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(metrics=["hieght"]), "Did you mean 'height'"),
        (dict(metrics=["pose"]), "no episode ended with a number of that name"),
        (dict(metrics={"height": 1}), "Use a list of names"),
        (dict(eval_every=32), "fewer than 32"),
        (dict(eval_every=1, steps=1000), "at least 2 steps"),
        (dict(eval_hyperparams={"gamma": 0.9}), "Use one of: 'env_kwargs', 'env_wrapper'"),
        (dict(eval_hyperparams={"env_kwargs": {"bonsu": 1}}), "with eval_hyperparams: TypeError"),
        (dict(eval_hyperparams={"env_kwargs": {"size": 5}}), "Keep its shape"),
        (dict(eval_hyperparams={"env_kwargs": {"bonus": "9.81"}}), "with eval_hyperparams: TypeError"),
        (dict(stall_timeout=0), "stall_timeout=0"),
        (dict(device="cuda:99"), "device='cuda:99' is not available"),
    ],
)
def test_a_fault_stops_the_study_before_anything_is_written(tmp_path, capsys, keys, message):
    assert main(compare_args(tmp_path, {"a": arm()}, **GOAL, **keys)) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
