"""A job goes on under the shipped entry and the defaults that it began with."""

import inspect
import json
import shutil
import signal
from functools import partial

import pytest
from rl_zoo3 import ALGOS
from stable_baselines3.common.utils import LinearSchedule

from sb3_gauss import GaussPolicy
from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.checkpoint import Checkpoint
from sb3_gauss.zoo.defaults import RELEASE_0_1, changed_defaults, current_defaults, under_defaults
from tests.zoo import envs, hooks
from tests.zoo.helpers import OURS, ROOT, run_folder, train_args
from tests.zoo.later_release import activations, change_arguments, change_entries, change_everything, change_policy

JOBS = {"mpo": "-n 1100 --hyperparams buffer_size:2000", "gauss_ppo": "-n 3072"}


@pytest.mark.parametrize(
    ("stored", "algo", "settings"),
    [
        ("release_0_1/jobs", "mpo", dict(num_timesteps=1100, gamma=0.98, n_envs=1, reward_scale=1.0)),
        ("release_0_1/jobs", "gauss_ppo", dict(num_timesteps=3072, gamma=0.95, n_envs=8, vf_coef=0.5)),
        ("checkpoint_v2", "mpo", dict(num_timesteps=1100, gamma=0.98, n_envs=1, reward_scale=1.0)),
    ],
)
def test_a_stored_job_goes_on_under_its_own_defaults(tmp_path, monkeypatch, capsys, stored, algo, settings):
    logs = shutil.copytree(ROOT / "tests/stored" / stored, tmp_path / "logs")
    argv = ["train", "-f", str(logs), *f"--resume --algo {algo} --env Pendulum-v1 --seed 0 {JOBS[algo]}".split()]
    change_everything(monkeypatch, tmp_path)

    assert main([*argv, "--hyperparams", "buffer_size:2000" if algo == "mpo" else "n_envs:8", "gamma:0.5"]) == 2
    assert f"hyperparams.gamma was {settings['gamma']}, and is now 0.5" in capsys.readouterr().err
    assert main([*argv, "-conf", str(tmp_path / "shipped" / f"{algo}.yml")]) == 2
    assert "The config differs" in capsys.readouterr().err

    assert main(argv) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "defaults that it began with" in line]
    assert all(change in line for change in ("and is now 0.5", "and is now 0.123", "was relu, and is now elu"))
    model = ALGOS[algo].load(logs / algo / "Pendulum-v1_1/Pendulum-v1.zip")
    assert {name: getattr(model, name) for name in settings} == settings
    assert "ReLU" in activations(model) and "ELU" not in activations(model)

    with pytest.raises(SystemExit, match="0"):
        main(argv)
    assert "is complete" in capsys.readouterr().out


def test_a_job_keeps_the_defaults_of_its_first_start_over_several_restarts(tmp_path, monkeypatch, capsys):
    def run(stop_at, **hyperparams):
        monkeypatch.setattr(envs, "steps_taken", 0)
        monkeypatch.setattr(envs, "step_hooks", [partial(hooks.send, signal.SIGTERM, stop_at, 60)])
        with pytest.raises(SystemExit, match="143"):
            main(train_args("mpo", tmp_path, "--resume", steps=64, **hyperparams))
        return capsys.readouterr().out

    def saved():
        return Checkpoint(run_folder(tmp_path, "mpo") / "checkpoint.zip").load_model(ALGOS["mpo"], None)

    change_entries(monkeypatch, tmp_path, "mpo", gamma=0.7)
    change_arguments(monkeypatch, "mpo", tau=0.3, compile="auto")
    assert "began with" not in run(10)
    change_arguments(monkeypatch, "mpo", tau=0.3, batch_size=5, compile=False)  # the command sets batch_size
    assert "began with" not in run(10, compile=False)
    assert saved().compile is False
    change_entries(monkeypatch, tmp_path, "mpo", gamma=0.6)
    change_arguments(monkeypatch, "mpo", tau=0.4)
    for _ in range(2):
        out = run(10)
        assert "gamma was 0.7, and is now 0.6" in out and "mpo.tau was 0.3, and is now 0.4" in out
    model = saved()
    assert (model.gamma, model.tau) == (0.7, 0.3) and model.num_timesteps >= 40


@pytest.mark.parametrize("algo", [algo for algo in OURS if algo in RELEASE_0_1])
def test_every_default_is_plain_data_that_release_0_1_had_or_can_be_reproduced(algo):
    register()
    policy = next(iter(ALGOS[algo].policy_aliases.values()))
    today = current_defaults(algo, policy, f"sb3_gauss/{algo}.yml: default")
    assert today.keys() == {algo, policy.__name__, f"{algo}.yml"} <= RELEASE_0_1.keys()
    assert today[algo].keys() <= {*RELEASE_0_1[algo], *getattr(ALGOS[algo], "added_arguments", {})}
    assert policy.defaults.keys() <= {*RELEASE_0_1[policy.__name__], *policy.added_options}
    json.dumps([policy.defaults, today], allow_nan=False)


def test_what_came_later_gets_the_value_that_reproduces_the_record(monkeypatch):
    register()
    before = current_defaults("mpo", "MlpPolicy", "")
    monkeypatch.setattr(ALGOS["mpo"], "added_arguments", {"novelty": False}, raising=False)
    change_arguments(monkeypatch, "mpo", novelty=False)
    assert "novelty" not in changed_defaults(before, current_defaults("mpo", "MlpPolicy", ""), "Toy-v0", {})

    change_arguments(monkeypatch, "mpo", novelty=True)
    assert "novelty" in changed_defaults(before, current_defaults("mpo", "MlpPolicy", ""), "Toy-v0", {})
    assert under_defaults(before, "mpo", {"policy": "MlpPolicy"})["novelty"] is False
    assert under_defaults(before, "mpo", {"policy": "MlpPolicy", "novelty": True})["novelty"] is True


def test_a_subclass_of_our_policy_has_its_parents_recorded_defaults_unless_it_declares_its_own(monkeypatch):
    class Inheriting(GaussPolicy):
        pass

    class Declaring(GaussPolicy):
        defaults = GaussPolicy.defaults | {"activation_fn": "tanh"}

    change_policy(monkeypatch, "gauss_ppo", activation_fn="elu")
    for policy, activation in ((Inheriting, "ReLU"), (Declaring, "Tanh")):
        model = ALGOS["ppo"](env="Pendulum-v1", **under_defaults(RELEASE_0_1, "ppo", {"policy": policy}))
        assert activations(model) == {activation}


@pytest.mark.parametrize("later", [3e-4, LinearSchedule(1e-2, 0.0, 0.5)], ids=["number", "schedule"])
def test_a_schedule_is_built_again_after_its_default_has_changed(monkeypatch, later):
    register()
    first = inspect.signature(ALGOS["gauss_sac"]).parameters["learning_rate"].default
    before = json.loads(json.dumps(current_defaults("gauss_sac", "MlpPolicy", "")))
    change_arguments(monkeypatch, "gauss_sac", learning_rate=later)
    arguments = under_defaults(before, "gauss_sac", {"policy": "MlpPolicy", "buffer_size": 10})
    model = ALGOS["gauss_sac"](env="Pendulum-v1", **arguments)
    assert [model.lr_schedule(left) for left in (1, 0.5, 0)] == [first(left) for left in (1, 0.5, 0)]


@pytest.mark.parametrize("algo", OURS)
def test_every_default_of_a_constructor_comes_back_from_its_record(monkeypatch, algo):
    register()
    policy = next(iter(ALGOS[algo].policy_aliases))
    before = json.loads(json.dumps(current_defaults(algo, policy, "")))
    signature = inspect.signature(ALGOS[algo]).parameters
    first = {name: signature[name].default for name in before[algo] if name in signature}
    change_arguments(monkeypatch, algo, **dict.fromkeys(first, "changed"))
    rebuilt = under_defaults(before, algo, {"policy": policy})
    for name, value in first.items():
        assert repr(rebuilt[name]) == repr(list(value) if isinstance(value, tuple) else value)
    ALGOS[algo](env="Pendulum-v1", **rebuilt)


def test_no_other_object_is_built_from_a_record():
    register()
    recorded = {"mpo": {"learning_rate": {"my_lab.Cosine": {"start": 1e-3}}, "reward_scale": "inf"}}
    with pytest.raises(ValueError, match=r"learning_rate has changed.*my_lab\.Cosine"):
        under_defaults(recorded, "mpo", {"policy": "MlpPolicy"})
    given = under_defaults(recorded, "mpo", {"policy": "MlpPolicy", "learning_rate": 0.1})
    assert (given["learning_rate"], given["reward_scale"]) == (0.1, float("inf"))


def test_a_job_resumes_though_its_default_cannot_be_built_from_a_record(tmp_path, monkeypatch):
    argv = train_args("gauss_sac", tmp_path, "--resume", steps=32)
    change_arguments(monkeypatch, "gauss_sac", critic_learning_rate=lambda left: 0.25)
    monkeypatch.setattr(envs, "steps_taken", 0)
    monkeypatch.setattr(envs, "step_hooks", [partial(hooks.send, signal.SIGTERM, 10, 60)])
    with pytest.raises(SystemExit, match="143"):
        main(argv)
    monkeypatch.setattr(envs, "step_hooks", [])
    change_arguments(monkeypatch, "gauss_sac", critic_learning_rate=0.5)
    assert main(argv) == 0
    model = ALGOS["gauss_sac"].load(run_folder(tmp_path, "gauss_sac") / "Toy-v0.zip")
    assert model.critic_learning_rate(1.0) == 0.25
