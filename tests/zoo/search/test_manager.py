"""``train -optimize``, from the config to the best trial."""

import gymnasium as gym
import numpy as np
import optuna
import pytest
import torch as th
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.config.entries import load_entry
from tests.zoo.helpers import OURS, run_folder, tiny, toy_flags, train_args


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """The Zoo collects all garbage after each trial, which takes longer than these trials do."""
    monkeypatch.setattr("gc.collect", lambda: 0)


@pytest.mark.parametrize("algo", OURS)
def test_optimize_keeps_the_configs_policy_kwargs_and_a_trial_can_be_trained(tmp_path, monkeypatch, algo):
    register()
    built, learn = [], ALGOS[algo].learn

    def spy(model, *args, **kwargs):
        built.append(model.policy_kwargs)
        return learn(model, *args, **kwargs)

    monkeypatch.setattr(ALGOS[algo], "learn", spy)
    storage = str(tmp_path / "study.log")
    backend = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(storage))
    study = optuna.create_study(storage=backend, study_name="s", direction="maximize")
    kwargs = tiny(algo)["policy_kwargs"] | dict(weight_init="normal")
    flags = ["--storage", storage, "--study-name", "s", "--eval-episodes", 1]
    search = ["-optimize", "--n-trials", 1, "--no-optim-plots"]
    assert main(train_args(algo, tmp_path, *flags, *search, steps=16, policy_kwargs=kwargs)) == 0
    assert np.isfinite(study.best_value)
    assert built[0]["weight_init"] == "normal" and built[0]["net_arch"] == [8]
    assert not study.best_params.keys() & {"net_arch", "batch_size_pow", "n_steps_pow", "n_epochs", "train_freq"}

    argv = train_args(algo, tmp_path / "final", *flags, "--trial-id", 0, steps=16)
    assert main(argv[: argv.index("-params")]) == 0
    model = ALGOS[algo].load(run_folder(tmp_path / "final", algo) / "Toy-v0.zip")
    assert model.gamma == 1 - study.best_params["one_minus_gamma"]


def test_a_diverged_trial_is_pruned_and_a_search_without_a_result_says_so(tmp_path, capsys):
    storage = str(tmp_path / "study.log")
    flags = ["-optimize", "--n-trials", 1, "--no-optim-plots", "--storage", storage, "--study-name", "s"]
    assert main(train_args("mpo", tmp_path, *flags, env_kwargs=dict(fault="nan", fault_seed=1))) == 2
    backend = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(storage))
    assert [trial.state.name for trial in optuna.load_study(storage=backend, study_name="s").trials] == ["PRUNED"]
    assert "No trials are completed" in capsys.readouterr().err


CONF = """\
default:
  policy: MlpPolicy
  n_timesteps: 16
  n_steps: 16
  batch_size: 16
  n_epochs: 1
  gamma: 0.5
  normalize: true
  policy_kwargs: dict(net_arch=[4], activation_fn=nn.ELU)
"""


@pytest.fixture
def tune(tmp_path):
    def tune(text, *flags, algo="gauss_ppo", trials=1, name="conf.yml", env="Toy-v0"):
        (tmp_path / name).write_text(text)
        study = ["--storage", str(tmp_path / "study.log"), "--study-name", "s", "--no-optim-plots"]
        search = ["-optimize", "--n-trials", str(trials), "--eval-episodes", "1", "--seed", "0", *study]
        return main(["train", *toy_flags(algo, tmp_path, env), "-conf", str(tmp_path / name), *search, *flags])

    return tune


def stored_study(folder):
    backend = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "study.log")))
    return optuna.create_study(storage=backend, study_name="s", direction="maximize", load_if_exists=True)


def train_best(folder, algo, name="best_trial.yml", env="Toy-v0"):
    best = run_folder(folder, algo, env=env) / name
    assert main(["train", *toy_flags(algo, folder / "final", env), "-conf", str(best), "--verbose", "0"]) == 0
    archive = run_folder(folder / "final", algo, env=env) / f"{env}.zip"
    return ALGOS[algo].load(archive, gym.make(env))


def test_a_users_space_is_searched_alone_and_its_best_trial_is_a_config(tmp_path, tune):
    space = """\
  search:
    gamma: {uniform: [0.8, 0.9]}
    learning_rate: {log: [1e-5, 1e-2]}
    n_epochs: {int: [2, 3]}
    env_kwargs.bonus: [0, 100]
    policy_kwargs.net_arch: [[3], [5, 5]]
    policy_kwargs.distribution: [gaussian, beta]
"""
    for bonus in (0, 100, 0):
        stored_study(tmp_path).enqueue_trial({"env_kwargs.bonus": bonus, "policy_kwargs.net_arch": "[5, 5]"})
    assert tune(CONF + space, trials=3) == 0
    best = stored_study(tmp_path).best_trial
    assert best.number == 1 and best.value > 700 and len(best.params) == 6

    model = train_best(tmp_path, "gauss_ppo")
    assert (model.gamma, model.n_epochs) == (best.params["gamma"], best.params["n_epochs"])
    assert (model.lr_schedule(1), model.n_steps) == (best.params["learning_rate"], 16)
    distribution = best.params["policy_kwargs.distribution"]
    assert model.policy_kwargs == dict(net_arch=[5, 5], activation_fn=th.nn.ELU, distribution=distribution)
    entry = load_entry("gauss_ppo", "Toy-v0", str(run_folder(tmp_path, "gauss_ppo") / "best_trial.yml"))[0]
    assert entry["env_kwargs"] == {"bonus": 100} and "search" not in entry

    flags = ["--storage", str(tmp_path / "study.log"), "--study-name", "s", "--trial-id", "1", "-params", "n_epochs:1"]
    assert main(["train", *toy_flags("gauss_ppo", tmp_path), "-conf", str(tmp_path / "conf.yml"), *flags]) == 0
    again = ALGOS["gauss_ppo"].load(run_folder(tmp_path, "gauss_ppo", 2) / "Toy-v0.zip")
    assert (again.gamma, again.n_epochs, again.policy_kwargs) == (model.gamma, 1, model.policy_kwargs)


@pytest.mark.parametrize(
    ("algo", "env", "config", "searched"),
    [
        ("td3", "Toy-v0", "train_freq: 4, gamma: 0.5", {"tau", "noise_type", "noise_std"}),
        ("td3", "Toy-v0", "noise_type: normal, noise_std: 0.1, tau: 0.5, train_freq: 4", {"one_minus_gamma"}),
        (
            "dqn",
            "CartPole-v1",
            "gamma: 0.5, train_freq: 4, exploration_fraction: 0.5, exploration_final_eps: 0",
            {"target_update_interval"},
        ),
        (
            "sac",
            "GoalToy-v0",
            "gamma: 0.5, tau: 0.5, train_freq: 4, replay_buffer_class: HerReplayBuffer, "
            "replay_buffer_kwargs: dict(n_sampled_goal=7)",
            {"goal_selection_strategy"},
        ),
    ],
    ids=["td3", "noise", "dqn", "her"],
)
def test_a_stock_space_leaves_what_the_config_sets(tmp_path, monkeypatch, tune, algo, env, config, searched):
    policy = "MultiInputPolicy" if env == "GoalToy-v0" else "MlpPolicy"
    common = f"policy: {policy}, n_timesteps: 8, buffer_size: 32, batch_size: 8, learning_rate: 0.01"
    built, learn = [], ALGOS[algo].learn
    monkeypatch.setattr(ALGOS[algo], "learn", lambda model, *a, **k: built.append(model) or learn(model, *a, **k))
    if "noise_type" in searched:
        stored_study(tmp_path).enqueue_trial({"noise_type": "ornstein-uhlenbeck"})
    assert tune(f"default: {{{common}, {config}, policy_kwargs: {{net_arch: [4]}}}}", algo=algo, env=env) == 0
    assert stored_study(tmp_path).best_params.keys() == searched
    train_best(tmp_path, algo, env=env)
    names = "gamma tau batch_size train_freq gradient_steps action_noise replay_buffer_kwargs target_update_interval"
    tried, trained = ({name: repr(getattr(model, name, None)) for name in names.split()} for model in built)
    assert tried == trained and (built[0].batch_size, built[0].train_freq.frequency) == (8, 4)


def test_a_shipped_entry_is_searched_over(tmp_path):
    flags = ["--storage", str(tmp_path / "study.log"), "--study-name", "s", "--eval-episodes", "1", "--no-optim-plots"]
    argv = ["train", *toy_flags("mpo", tmp_path, "Pendulum-v1"), "-n", "2", "-optimize", "--n-trials", "1", *flags]
    assert main([*argv, "-params", "buffer_size:8", "tau:0.5"]) == 0
    assert stored_study(tmp_path).best_params.keys() & {"one_minus_gamma", "tau"} == {"one_minus_gamma"}


def test_the_best_trial_of_a_config_with_python_objects_keeps_them(tmp_path, tune):
    entry = "dict(policy='MlpPolicy', learning_rate=lambda left: left / 100, search={'gamma': [0.25]})"
    flags = "-n", "16", "-params", "n_steps:16", "batch_size:16", "n_epochs:1"
    assert tune(f"hyperparams = dict(default={entry})", *flags, algo="ppo", name="conf.py") == 0
    model = train_best(tmp_path, "ppo", "best_trial.py")
    assert (model.gamma, model.lr_schedule(0.5), model.num_timesteps) == (0.25, 0.005, 16)


def test_a_trial_of_the_plain_zoo_can_be_trained(tmp_path, capsys):
    study = stored_study(tmp_path)
    study.enqueue_trial(dict(n_steps_pow=5, batch_size_pow=4, n_epochs=1, net_arch="tiny"))
    HYPERPARAMS_SAMPLER["ppo"](trial := study.ask(), 2, 1, {})
    argv = ["train", *toy_flags("ppo", tmp_path), "-n", "8", "--storage", str(tmp_path / "study.log"), "--study-name"]
    assert main([*argv, "t", "--trial-id", "0"]) == main([*argv, "s", "--trial-id", "1"]) == 2
    assert "no study named 't'" in (errors := capsys.readouterr().err) and "no trial 1" in errors
    assert main([*argv, "s", "--trial-id", "0"]) == 0
    model = ALGOS["ppo"].load(run_folder(tmp_path, "ppo") / "Toy-v0.zip")
    assert (model.n_steps, model.gamma) == (32, 1 - trial.params["one_minus_gamma"])


def test_values_that_do_not_combine_are_pruned(tmp_path, tune):
    for distribution in ("beta", "gaussian"):
        stored_study(tmp_path).enqueue_trial({"policy_kwargs.distribution": distribution})
    space = "  search: {policy_kwargs.distribution: [gaussian, beta], policy_kwargs.covariance: [full]}"
    assert tune(CONF + space, trials=2) == 0
    assert [trial.state.name for trial in stored_study(tmp_path).trials] == ["PRUNED", "COMPLETE"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("", "Indent"),
        ("{gama: [0.9]}", "Did you mean 'gamma'"),
        ("{gamma: 0.9}", "a list of choices"),
        ("{gamma: []}", "a list of choices"),
        ("{gamma: [0.9, 99]}", "gamma=99"),
        ("{gamma: {uniform: [0.9, 1.1]}}", "at most 1"),
        ("{gamma: {uniform: [0.9, 0.8]}}", "high end of search.gamma"),
        ("{gamma: {uniform: [0.8, 0.9, 0.99]}}", "two ends"),
        ("{gamma: {unifrom: [0.8, 0.9]}}", "Did you mean 'uniform'"),
        ("{ent_coef: {log: [0, 0.1]}}", "above 0"),
        ("{n_steps: {log: [16, 64]}}", "'log_int'"),
        ("{n_steps: {int: [16.5, 64]}}", "whole number"),
        ("{policy_kwargs: {distribution: [beta]}}", "with a dot"),
        ("{policy_kwargs.distribution: [gaussian, betta], gamma: [0.9]}", "Did you mean 'beta'"),
        ("{env_kwargs.bonsu: [1]}", "bonsu"),
        pytest.param("{env_kwargs" + ".a" * 400 + ": [1]}", "limit of 100 levels", id="deep"),
    ],
)
def test_a_fault_of_a_space_is_named_before_any_trial(tmp_path, tune, capsys, space, message):
    assert tune(f"{CONF}  search: {space}") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study.log").exists()
