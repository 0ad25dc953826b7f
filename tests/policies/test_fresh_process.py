"""What only a new interpreter can show."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_gauss import GaussPolicy, RecurrentGaussPolicy

HYPERPARAMS = Path(__file__).parents[2] / "hyperparams"
IMPORT = """
import random, sys, warnings
import gymnasium as gym, numpy as np, sb3_contrib, torch as th

def state():
    return dict(
        random=(random.getstate(), np.random.get_state()[1].tolist(), th.get_rng_state().tolist()),
        torch=(th.get_default_dtype(), th.get_num_threads(), th.is_grad_enabled(), th.get_float32_matmul_precision()),
        validation=(th.distributions.Distribution._validate_args, th.distributions.Normal._validate_args),
        gymnasium=(sorted(gym.registry), gym.wrappers.TimeLimit, gym.wrappers.TimeLimit.step),
        errors=(np.geterr(), list(warnings.filters)),
    )

before, modules = state(), set(sys.modules)  # SB3's logger has imported matplotlib and pandas already
import sb3_gauss
assert state() == before, [name for name, value in state().items() if value != before[name]]
heavy = ("rl_zoo3", "optuna", "dask", "distributed", "matplotlib", "onnx", "sb3_gauss.zoo", "sb3_gauss.compare")
imported = [name for name in set(sys.modules) - modules if name.startswith(heavy)]
assert not imported, imported
"""


def run(*arguments, cwd):
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_import_is_light_and_changes_no_global_state(tmp_path):
    run("-c", IMPORT, cwd=tmp_path)


def test_the_unmodified_zoo_trains_our_yaml(tmp_path):
    flags = "--algo ppo --env Pendulum-v1 -n 256 --eval-freq -1 --seed 0 -f logs -params n_steps:32 n_epochs:1"
    run("-m", "rl_zoo3.train", "-conf", HYPERPARAMS / "gauss_ppo.yml", *flags.split(), cwd=tmp_path)
    model = PPO.load(tmp_path / "logs/ppo/Pendulum-v1_1/Pendulum-v1.zip")
    assert (type(model.policy), model.num_timesteps) == (GaussPolicy, 256)


@pytest.mark.parametrize(
    ("name", "algorithm", "policy"),
    [("gauss_ppo", PPO, GaussPolicy), ("gauss_ppo_lstm", RecurrentPPO, RecurrentGaussPolicy)],
)
def test_every_entry_names_a_task_and_builds(name, algorithm, policy):
    entries = yaml.safe_load((HYPERPARAMS / f"{name}.yml").read_text())
    assert set(entries) - set(gym.registry) == {"default"}
    for entry in {id(entry): entry for entry in entries.values()}.values():
        assert entry.pop("policy") == f"sb3_gauss.{policy.__name__}"
        assert entry.pop("n_timesteps") > 0
        rate = float(str(entry.pop("learning_rate", 1)).removeprefix("lin_"))
        env = make_vec_env("Pendulum-v1", entry.pop("n_envs", 1))
        assert type(algorithm(policy, env, rate, **entry).policy) is policy
