import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rl_zoo3.train
import torch as th
import yaml
from rl_zoo3 import ALGOS
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_gauss import GaussPolicy, RecurrentGaussPolicy, from_stock
from sb3_gauss.cli import main
from sb3_gauss.wrappers import GuidedAction
from sb3_gauss.zoo import register
from tests.zoo.helpers import ENVIRON, ON_POLICY, OURS, PATIENCE, run_folder, tiny, toy_flags, train_args


@pytest.mark.parametrize("algo", [*OURS, "crossq"])
def test_train_then_enjoy_without_a_full_buffer(tmp_path, monkeypatch, capsys, algo):
    monkeypatch.chdir(tmp_path)
    assert main(train_args(algo, "logs", normalize=True)) == 0
    assert ALGOS[algo].load(run_folder(tmp_path / "logs", algo) / "Toy-v0.zip")._n_updates > 0

    sizes, build = [], ReplayBuffer.__init__

    def spy(buffer, *args, **kwargs):
        build(buffer, *args, **kwargs)
        sizes.append(buffer.buffer_size)

    monkeypatch.setattr(ReplayBuffer, "__init__", spy)
    flags = toy_flags(algo, "")[:-2]  # no -f, which in the Zoo means "download"
    assert main(["enjoy", *flags, "-n", "16", "--no-render"]) == 0
    assert "2 Episodes" in capsys.readouterr().out
    assert sizes == ([] if algo in ON_POLICY else [1])


@pytest.mark.parametrize(
    ("algo", "alias", "policy"),
    [("gauss_ppo", "MlpPolicy", GaussPolicy), ("gauss_ppo_lstm", "MlpLstmPolicy", RecurrentGaussPolicy)],
)
def test_gauss_ppo_always_uses_our_policy(tmp_path, capsys, algo, alias, policy):
    assert main(train_args(algo, tmp_path, policy=alias)) == 0
    stock = ALGOS[algo.removeprefix("gauss_")]
    assert type(stock.load(run_folder(tmp_path, algo) / "Toy-v0.zip").policy) is policy
    other = stock.policy_aliases[alias] if "lstm" in algo else RecurrentGaussPolicy  # SB3's MlpPolicy means ours
    assert main(train_args(algo, tmp_path, policy=f"{other.__module__}.{other.__name__}")) == 2
    assert f"always uses {policy.__name__}" in capsys.readouterr().err


def test_a_stock_run_is_the_zoos_own_and_register_alone_is_enough(tmp_path, monkeypatch):
    register()
    for algo in ("ppo", "gauss_ppo"):
        assert main(train_args(algo, tmp_path)) == 0
        monkeypatch.setattr(sys, "argv", train_args(algo, tmp_path))
        rl_zoo3.train.train()
        ours, zoos = (PPO.load(run_folder(tmp_path, algo, number) / "Toy-v0.zip") for number in (1, 2))
        th.testing.assert_close(ours.policy.state_dict(), zoos.policy.state_dict(), rtol=0, atol=0)


def test_the_policy_works_in_the_plain_zoo(tmp_path):
    conf = tmp_path / "conf.yml"
    conf.write_text(yaml.dump({"default": tiny("ppo") | dict(policy="sb3_gauss.GaussPolicy", n_timesteps=16)}))
    command = [sys.executable, "-m", "rl_zoo3.train", *toy_flags("ppo", tmp_path), "-conf", conf]
    subprocess.run(command, env=ENVIRON, check=True, timeout=PATIENCE)
    assert type(PPO.load(run_folder(tmp_path, "ppo") / "Toy-v0.zip").policy) is GaussPolicy


def test_a_package_in_the_working_directory_may_add_an_algorithm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(ALGOS, "my_ppo", None)  # so that it is removed afterwards
    del ALGOS["my_ppo"]
    (tmp_path / "my_algos.py").write_text("from rl_zoo3 import ALGOS\nALGOS['my_ppo'] = ALGOS['ppo']\n")
    assert main(train_args("ppo", tmp_path, "--algo", "my_ppo", "--gym-packages", "my_algos")) == 0
    assert "from rl_zoo3/ppo.yml: default" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "env", "source", "policy"),
    [
        ("Forwarding", "Toy-v0", "sb3_gauss/mpo.yml: default", "MlpPolicy"),
        ("Narrow", "GoalToy-v0", "constructor defaults", "MultiInputPolicy"),
    ],
)
def test_a_class_named_by_its_path_trains_resumes_and_is_enjoyed(tmp_path, capsys, name, env, source, policy):
    path = f"tests.zoo.algorithms.{name}"
    flags = toy_flags(path, tmp_path, env)
    argv = ["train", *flags, "--resume", "-n", "8", "--verbose", "0", "-params", "buffer_size:16"]
    assert main(argv) == 0
    out = capsys.readouterr().out
    assert f"from {source}" in out and f"'policy': '{policy}'" in out
    assert (tmp_path / path / f"{env}_1" / f"{env}.zip").exists()
    with pytest.raises(SystemExit, match="0"):
        main(argv)
    assert main(["enjoy", *flags, "-n", "8", "--no-render"]) == 0


def test_params_need_no_python_quotes(tmp_path):
    typed = ["learning_rate:lin_1e-2", "policy:sb3_gauss.GaussPolicy", "normalize_advantage:false", "n_epochs:1e0"]
    assert main([*train_args("ppo", tmp_path), *typed]) == 0
    model = PPO.load(run_folder(tmp_path, "ppo") / "Toy-v0.zip")
    assert (model.lr_schedule(0.5), model.policy_class, model.normalize_advantage) == (0.005, GaussPolicy, False)


@pytest.mark.parametrize(
    ("algo", "keys"),
    [
        ("ppo", dict(learning_rate="lr_schedule", clip_range="clip_range", clip_range_vf="clip_range_vf")),
        ("gauss_ppo_lstm", dict(learning_rate="lr_schedule")),
        ("sac", dict(learning_rate="lr_schedule")),
        ("mpo", dict(learning_rate="lr_schedule", critic_learning_rate="critic_learning_rate")),
    ],
)
def test_a_linear_schedule_ends_at_0_when_the_last_rollout_overshoots(tmp_path, algo, keys):
    assert main(train_args(algo, tmp_path, steps=26, **dict.fromkeys(keys, "lin_0.01"))) == 0
    model = ALGOS[algo].load(run_folder(tmp_path, algo) / "Toy-v0.zip")
    assert model.num_timesteps > 26
    optimizers = [state for state in model.get_parameters().values() if "param_groups" in state]
    assert min(group["lr"] for state in optimizers for group in state["param_groups"]) == 0
    for name in keys.values():
        assert [getattr(model, name)(left) for left in (1, 0.5, -0.1)] == [0.01, 0.005, 0]


def test_the_exploration_of_ars_ends_at_0_too(tmp_path):
    flags = [*toy_flags("ars", tmp_path), "-n", "8", "--eval-freq", "-1"]
    assert main(["train", *flags, "-params", "n_delta:1", "n_top:1", "n_envs:1", "delta_std:lin_0.01"]) == 0
    assert ALGOS["ars"].load(run_folder(tmp_path, "ars") / "Toy-v0.zip").delta_std_schedule(-0.1) == 0


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("sac", dict(buffer_size=10**16)),
        ("ppo", dict(n_steps=10**16)),
        ("ppo", dict(policy_kwargs=dict(net_arch=[10**16]))),
    ],
    ids=["buffer", "rollout", "network"],
)
def test_a_config_that_no_memory_holds_is_a_plain_message(tmp_path, capsys, algo, settings):
    assert main(train_args(algo, tmp_path, **settings)) == 2
    assert "more memory than this machine has" in capsys.readouterr().err


def test_evaluation_gets_the_configs_env_kwargs(tmp_path):
    assert main(train_args("ppo", tmp_path, "--eval-freq", 16, env_kwargs={"bonus": 100})) == 0
    assert np.load(run_folder(tmp_path, "ppo") / "evaluations.npz")["results"].min() > 700


@pytest.mark.parametrize("key", ["env_kwargs", "normalize", "monitor_kwargs"])
def test_a_misspelt_argument_of_the_environment_is_a_plain_message(tmp_path, capsys, key):
    assert main(train_args("ppo", tmp_path, **{key: {"bonsu": 1}})) == 2
    assert "unexpected keyword argument 'bonsu'" in capsys.readouterr().err


def test_a_trained_agent_must_match_the_config(tmp_path, capsys):
    assert main(train_args("ppo", tmp_path)) == 0
    agent = run_folder(tmp_path, "ppo") / "Toy-v0.zip"
    for change, message in [
        (dict(policy="sb3_gauss.GaussPolicy"), "from_stock"),
        (dict(policy_kwargs=dict(net_arch=[4])), "net_arch was [8], and is now [4]"),
        (dict(gama=0.5), "Did you mean 'gamma'"),
    ]:
        assert main(train_args("ppo", tmp_path, "-i", agent, **change)) == 2
        assert message in capsys.readouterr().err
    assert main(train_args("ppo", tmp_path, "-i", agent, gamma=0.5)) == 0
    model = PPO.load(run_folder(tmp_path, "ppo", 2) / "Toy-v0.zip")
    assert (model.gamma, model._n_updates) == (0.5, 4)


@pytest.mark.parametrize("algo", ["gauss_ppo", "mpo"])
def test_our_agents_go_on_training(tmp_path, algo):
    kwargs = dict(policy_kwargs=dict(net_arch=(8,), activation_fn="elu"))
    assert main(train_args(algo, tmp_path, **kwargs)) == 0
    assert main(train_args(algo, tmp_path, "-i", run_folder(tmp_path, algo) / "Toy-v0.zip", **kwargs)) == 0
    first, second = (ALGOS[algo].load(run_folder(tmp_path, algo, number) / "Toy-v0.zip") for number in (1, 2))
    assert second._n_updates > first._n_updates


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["train", "--algo", "gaus_ppo"], "Did you mean 'gauss_ppo'"),
        (["train", "--algo", "sb3_gauss.MOP"], "cannot be imported"),
        (["train", "--algo", "sb3_gauss.GaussPolicy"], "is not an algorithm"),
        (["train", "--algo", "stable_baselines3.common.base_class.BaseAlgorithm"], "that defines _setup_model, learn"),
        (["train", "--algo", "sb3_gauss:MPO"], "my_module.MyClass"),
        (["train", "--algo", "../algos.MPO"], "my_module.MyClass"),
        (["train", "--env", "Pendulum-v9"], "Did you mean 'Pendulum-v1'"),
        (["train", "--gym-packages", "no_such_robot"], "Cannot import 'no_such_robot'"),
        (["train", "-conf", "missing.yml"], "missing.yml is not a file"),
        (["train", "-params", "gamma=0.9"], "Write key:value"),
        (["train", "-params", "env_wrapper:gymnasium.wrappers.Nope"], "does not exist"),
        (["train", "--device", "cuda:99"], "'cuda:99' is not available"),
        (["train", "--device", "gpu"], "'gpu' is not known"),
        (["enjoy", "--device", "cuda:99"], "'cuda:99' is not available"),
        (["train", "-i", "missing.zip"], "valid path"),
        (["enjoy", "--algo", "gauss_ppo"], "logs/gauss_ppo folder was not found"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(tmp_path, monkeypatch, capsys, argv, message):
    monkeypatch.chdir(tmp_path)
    assert main(argv) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_an_agent_never_goes_on_with_observations_on_another_scale(tmp_path, capsys):
    def refusal(agent, normalize):
        argv = train_args("ppo", tmp_path / "next", "-i", agent, steps=16, normalize=normalize, policy_kwargs=None)
        policy = "MlpPolicy" if agent == stock else "sb3_gauss.GaussPolicy"
        return main([*argv, f"policy:{policy!r}"]) and capsys.readouterr().err

    assert main(train_args("ppo", tmp_path, steps=16, normalize=True)) == 0
    run = run_folder(tmp_path, "ppo")
    stock, statistics = run / "Toy-v0.zip", run / "Toy-v0/vecnormalize.pkl"
    converted = from_stock(stock, "Toy-v0", vec_normalize=statistics)
    for folder in (run, tmp_path):
        converted.save(folder / "converted.zip")
    for normalize in (True, {"norm_obs": False}):
        assert "The model takes raw observations" in refusal(run / "converted.zip", normalize)
    assert "norm_obs: false" in refusal(tmp_path / "converted.zip", True)
    assert "the config does not" in refusal(stock, False)
    assert not (tmp_path / "next").exists()
    assert refusal(stock, True) == refusal(tmp_path / "converted.zip", {"norm_obs": False}) == 0


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("sac", dict(frame_stack=2)), ("mpo", dict(env="CameraArm-v0", policy="MultiInputPolicy", buffer_size=8))],
)
def test_normalize_is_refused_where_the_buffer_would_get_another_shape(tmp_path, capsys, algo, settings):
    packages = "--gym-packages", "tests.zoo.envs", "examples.camera_arm"
    keys = {"norm_obs_keys": ["joints"]} if "env" in settings else True
    assert main(train_args(algo, tmp_path, *packages, normalize=keys, **settings)) == 2
    assert "Remove 'normalize'" in capsys.readouterr().err


def test_no_file_of_a_run_is_written_in_place_but_the_monitors_log(tmp_path, monkeypatch):
    renamed, rename = set(), Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: renamed.add(new.name) or rename(old, new))
    flags = "--eval-freq", 16, "--eval-episodes", 1, "--save-freq", 32, "--save-replay-buffer"
    assert main(train_args("sac", tmp_path, *flags, normalize=True)) == 0
    names = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert names - renamed == {"0.monitor.csv"}
    assert names >= {"best_model.zip", "evaluations.npz", "vecnormalize.pkl", "replay_buffer.pkl", "config.yml"}


def test_enjoy_shows_a_guided_agent_at_the_weight_where_training_ended(tmp_path, monkeypatch):
    guided = {"sb3_gauss.wrappers.GuidedAction": dict(guide="numpy.tanh", weight=dict(initial=1, final=0, steps=32))}
    assert main(train_args("ppo", tmp_path, n_envs=2, env_wrapper=[guided])) == 0
    weights, blend = [], GuidedAction.action
    monkeypatch.setattr(GuidedAction, "action", lambda self, a: weights.append(self.guide_weight) or blend(self, a))
    assert main(["enjoy", *toy_flags("ppo", tmp_path), "-n", "1", "--no-render"]) == 0
    assert weights == [0.5]
