"""One run: train through the Zoo's experiment manager, then score the final policy."""

import argparse
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import sync_envs_normalization

from sb3_gauss.checks import NonFiniteError
from sb3_gauss.compare.curve import Curve
from sb3_gauss.zoo.adapter import Manager, register
from sb3_gauss.zoo.config import import_packages
from sb3_gauss.zoo.defaults import Defaults
from sb3_gauss.zoo.fingerprint import fingerprint, without

REPORT_INTERVAL = 1.0  # seconds
EVAL_SEED_OFFSET = 1_000_000  # far from the training environments' seed, seed + 1, ...
MAX_EPISODE_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Setup:
    """An arm on an environment: all that a worker needs besides the seed, with no file left to read."""

    arm: str
    env: str
    algo: str
    hyperparams: dict[str, Any]
    source: str
    steps: int
    eval_episodes: int
    gym_packages: list[str]
    device: str
    defaults: Defaults = field(default_factory=dict)  # those that the arm began with
    changes: str = ""  # how today's differ from them

    @property
    def config(self) -> dict[str, Any]:
        """What must be equal for two runs to be seeds of one experiment."""
        hyperparams = fingerprint(without(self.hyperparams, ["compile"]))
        return {"algo": self.algo, "steps": self.steps, "eval_episodes": self.eval_episodes, "hyperparams": hyperparams}


class _PlannedManager(Manager):
    def entry(self) -> dict[str, Any]:
        return {}  # the plan has read the files, and hands over the result as the command line's hyperparameters


def make_manager(setup: Setup, seed: int, folder: str, device: str) -> Manager:
    """Return a manager that trains into ``folder``, with no evaluation on the way."""
    args = argparse.Namespace(algo=setup.algo, env=setup.env, seed=seed, env_kwargs=None)  # `enjoy` reads these
    manager = _PlannedManager(
        args,
        setup.algo,
        setup.env,
        folder,
        n_timesteps=setup.steps,
        hyperparams=setup.hyperparams,
        seed=seed,
        device=device,
        eval_freq=-1,
        log_interval=-1,
        verbose=0,
    )
    manager.recorded = setup.defaults
    return manager


class _Reporter(BaseCallback):
    """Tells ``report`` what share of ``steps`` is done, now and then."""

    def __init__(self, steps: int, report: Callable[[float], None]) -> None:
        super().__init__()
        self.steps, self.report, self.reported_at = steps, report, time.monotonic()

    def _on_step(self) -> bool:
        if time.monotonic() - self.reported_at >= REPORT_INTERVAL:
            self.reported_at = time.monotonic()
            self.report(min(1.0, self.num_timesteps / self.steps))
        return True


def train_and_score(setup: Setup, seed: int, folder: str, report: Callable[[float], None]) -> dict[str, Any]:
    """Do one run in this process, leave the Zoo's files in ``folder``, and return what was measured."""
    torch.set_num_threads(1)
    register()
    import_packages(setup.gym_packages)
    manager = make_manager(setup, seed, folder, setup.device)
    model, _ = manager.setup_experiment()  # type: ignore[misc]

    curve, cpu_start = Curve(), time.process_time()
    manager.callbacks += [curve, _Reporter(setup.steps, report)]
    manager.learn(model)
    wall_time, cpu_time = time.perf_counter() - curve.start, time.process_time() - cpu_start

    if not all(parameter.isfinite().all() for parameter in model.policy.parameters()):
        raise NonFiniteError("The run diverged: the policy's weights are not finite.")
    returns = _evaluate(manager, model, model, setup.eval_episodes)
    random_returns = _evaluate(manager, model, _RandomPolicy(model.action_space, seed), setup.eval_episodes)
    manager.save_trained_model(model)
    Path(manager.params_path, "command.txt").unlink()  # the worker's command line, which reproduces nothing
    return {
        "score": float(np.mean(returns)),
        "returns": [float(f"{x:.6g}") for x in returns],
        "random_score": float(f"{np.mean(random_returns):.6g}"),
        "steps": int(model.num_timesteps),
        "wall_time": round(wall_time, 3),
        "cpu_time": round(cpu_time, 3),
        "device": str(model.device),
        "curve": curve.points(setup.steps),
    }


class _RandomPolicy:
    """Uniform actions. Their return is the zero of the scale on which the report compares tasks."""

    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self.space.seed(seed)

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return np.array([self.space.sample()]), None


def _evaluate(manager: Manager, model: BaseAlgorithm, actor: PolicyPredictor, episodes: int) -> list[float]:
    """Return the returns of ``actor`` on a new environment, wrapped as the one that ``model`` trained on."""

    def stop_if_endless(local: dict[str, Any], _: dict[str, Any]) -> None:
        if local["current_lengths"][0] > MAX_EPISODE_STEPS:
            raise ValueError(f"An episode passed {MAX_EPISODE_STEPS:,} steps. Register it with max_episode_steps.")

    with contextlib.closing(manager.create_envs(1, eval_env=True)) as env:
        env.seed(manager.seed + EVAL_SEED_OFFSET)
        if model.env is not None and model.get_vec_normalize_env() is not None:
            sync_envs_normalization(model.env, env)
        returns, _ = evaluate_policy(
            actor, env, episodes, deterministic=True, callback=stop_if_endless, return_episode_rewards=True
        )
    if not np.isfinite(returns).all():
        raise NonFiniteError("The run diverged: an evaluation episode's return is not finite.")
    return np.asarray(returns).tolist()
