"""Command lines with tiny networks, and ways to run them."""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from sb3_gauss.cli import main
from sb3_gauss.compare.run.worker import process_context
from tests.zoo import envs

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "sb3_gauss"]
ENVIRON = {**os.environ, "PYTHONPATH": str(ROOT)}
PATIENCE = 240  # seconds; only a failing test waits this long
ON_POLICY = ["ppo", "ppo_lstm", "gauss_ppo", "gauss_ppo_lstm"]
OURS = ["gauss_ppo", "gauss_ppo_lstm", "mpo", "virel", "d2td3", "std3", "nastd3", "gauss_sac", "gauss_td3"]


def tiny(algo):
    """Return hyperparameters under which 32 steps include several updates."""
    net = {"net_arch": [8]} | ({"lstm_hidden_size": 4} if "lstm" in algo else {})
    if algo in ON_POLICY:
        policy = "MlpLstmPolicy" if "lstm" in algo else "MlpPolicy"
        return dict(policy=policy, n_envs=1, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs=net)
    return dict(
        n_envs=1, learning_starts=8, train_freq=4, gradient_steps=1, batch_size=8, buffer_size=2000, policy_kwargs=net
    )


def toy_flags(algo, folder, env="Toy-v0"):
    return ["--algo", algo, "--env", env, "--gym-packages", "tests.zoo.envs", "-f", str(folder)]


def train_args(algo, folder, *flags, steps=32, env="Toy-v0", **hyperparams):
    pairs = [f"{key}:{value!r}" for key, value in (tiny(algo) | hyperparams).items()]
    fixed = ["-n", str(steps), "--seed", "1", "--verbose", "0", "--eval-freq", "-1", "--device", "cpu"]
    return ["train", *toy_flags(algo, folder, env), *fixed, *map(str, flags), "-params", *pairs]


def run_folder(folder, algo, number=1, env="Toy-v0"):
    return folder / algo / f"{env}_{number}"


@contextmanager
def started(argv, hook=None, errors=None):
    """Yield a real process that runs a command. It is forked from one that has done its imports."""
    process = process_context().Process(target=_main, args=(argv, hook, errors))
    process.start()
    try:
        yield process
    finally:
        process.kill()


def in_process(argv, hook=None):
    """Run a command in a process of its own, and return its exit code."""
    with started(argv, hook) as process:
        process.join(PATIENCE)
        return process.exitcode


def _main(argv, hook, errors):
    envs.step_hooks[:] = [hook] if hook else []
    if errors:
        os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT), 2)
    sys.exit(main(argv))


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
