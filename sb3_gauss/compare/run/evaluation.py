"""Evaluate a policy on a separate environment, during or after training."""

import contextlib
import copy
import random
import traceback
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_gauss.compare.folder import SUCCESS
from sb3_gauss.compare.run.columns import Row, info_columns, numbers
from sb3_gauss.compare.run.curve import Stopwatch
from sb3_gauss.compare.run.heartbeat import EVALUATING, STARTING, Heartbeat
from sb3_gauss.compare.setup import Setup
from sb3_gauss.finite import NonFiniteError
from sb3_gauss.wrappers import GuidedAction
from sb3_gauss.zoo.manager import Manager

EVAL_SEED_OFFSET = 1_000_000  # far from the training environments' seed, seed + 1, ...
MAX_EPISODE_STEPS = 1_000_000


class EndlessEpisodeError(ValueError):
    """An evaluation episode exceeded the step limit."""


class RandomPolicy:
    """Takes uniformly random actions. Its return counts as 0 when the report normalises scores across tasks."""

    def __init__(self, space: gym.Space, seed: int) -> None:
        self.space = space
        self.space.seed(seed)

    def predict(self, *args: object, **kwargs: object) -> tuple[np.ndarray, None]:
        return np.array([self.space.sample()]), None


class Evaluator:
    """Plays the same seeded episodes at every evaluation.

    Each evaluation builds a new environment, from the training config with the study's ``eval_hyperparams`` applied.
    """

    def __init__(self, setup: Setup, manager: Manager, model: BaseAlgorithm, heartbeat: Heartbeat) -> None:
        self.setup, self.manager, self.model, self.heartbeat = setup, manager, model, heartbeat

    def guide_steps(self) -> int:
        """Return how many steps of a ``GuidedAction``'s fade training has completed."""
        env = self.model.env
        assert env is not None
        counted = env.get_attr("guide_steps", 0)[0] if env.has_attr("guide_steps") else 0
        return int(counted or self.model.num_timesteps // self.manager.n_envs)  # ARS may step copies of ``env``

    def make_env(self, guide_steps: int) -> VecEnv:
        """Return a new environment, with the model's observation statistics."""
        changes, manager = copy.deepcopy(self.setup.eval_hyperparams), copy.copy(self.manager)
        wrap = get_wrapper_class(changes) if "env_wrapper" in changes else manager.env_wrapper
        manager.env_wrapper = lambda env: _hold_guides(wrap(env) if wrap else env, guide_steps)
        manager.eval_env_kwargs = manager.env_kwargs | changes.get("env_kwargs", {})
        env = manager.create_envs(1, eval_env=True)
        env.seed(manager.seed + EVAL_SEED_OFFSET)
        if self.model.env is not None and self.model.get_vec_normalize_env() is not None:
            sync_envs_normalization(self.model.env, env)
        return env

    def play(
        self, actor: PolicyPredictor, episodes: int, guide_steps: int, limit: int | None = None
    ) -> tuple[list[float], list[Row]]:
        """Return each episode's return, and the numbers in the ``info`` of its last step."""
        infos, limit = [], limit or MAX_EPISODE_STEPS

        def on_step(local: dict[str, Any], _: object) -> None:
            self.heartbeat.beat(EVALUATING)
            if "episode" in local["info"]:
                infos.append(numbers(local["info"] | {"TimeLimit.truncated": None}))  # SB3 adds that key
            elif local["current_lengths"][0] >= limit:
                raise EndlessEpisodeError(
                    f"An evaluation episode had not ended after {limit:,} steps. Register the environment with "
                    "max_episode_steps, or give that in the env_kwargs of eval_hyperparams."
                )

        self.heartbeat.beat(STARTING)
        seed = self.manager.seed + EVAL_SEED_OFFSET
        with _own_random_numbers(seed, self.model.action_space), contextlib.closing(self.make_env(guide_steps)) as env:
            self.heartbeat.beat(EVALUATING)
            returns, _ = evaluate_policy(
                actor, env, episodes, deterministic=True, callback=on_step, return_episode_rewards=True
            )
        if not np.isfinite(returns).all():
            raise NonFiniteError("The run diverged: an evaluation episode's return is not finite.")
        return np.asarray(returns).tolist(), infos

    def score(self, guide_steps: int) -> tuple[list[float], Row]:
        """Return the model's returns, and the mean of each number that the episodes ended with."""
        returns, infos = self.play(self.model, self.setup.eval_episodes, guide_steps)
        means = pd.DataFrame(infos).fillna({SUCCESS: 0.0}).mean()  # some environments give it only on a success
        return returns, {str(name): float(f"{x:.6g}") for name, x in means.items() if np.isfinite(x)}


class EvaluationCurve(BaseCallback):
    """Evaluates every ``eval_every`` steps. An evaluation that fails ends the curve, and training goes on."""

    def __init__(self, evaluator: Evaluator, stopwatch: Stopwatch) -> None:
        super().__init__()
        self.evaluator, self.stopwatch, self.setup = evaluator, stopwatch, evaluator.setup
        self.due = self.every = self.setup.eval_every or self.setup.steps
        self.rows: list[Row] = []
        self.failed_at: int | None = None

    def _on_step(self) -> bool:
        if self.due <= self.num_timesteps < self.setup.steps:  # the final score is the curve's last point
            self.due = (self.num_timesteps // self.every + 1) * self.every
            with self.stopwatch.paused():
                try:
                    returns, metrics = self.evaluator.score(self.evaluator.guide_steps())
                    self.rows.append(curve_row(self.setup, self.num_timesteps, returns, metrics))
                except Exception:
                    traceback.print_exc()
                    self.failed_at, self.due = self.num_timesteps, self.setup.steps
        return True


def curve_row(setup: Setup, steps: int, returns: list[float], metrics: Row) -> Row:
    """Return one evaluation as a point of the curve."""
    return {"steps": steps, "returns": float(np.mean(returns))} | info_columns(metrics, setup.metrics)


class _HeldGuides(gym.Wrapper):
    """Freezes the fade of each ``GuidedAction`` at ``steps``."""

    def __init__(self, env: gym.Env, guides: list[GuidedAction], steps: int) -> None:
        super().__init__(env)
        self.guides, self.steps = guides, steps

    def step(self, action: np.ndarray) -> tuple:
        for guide in self.guides:
            guide.guide_steps = self.steps
        return super().step(action)


def _hold_guides(env: gym.Env, steps: int) -> gym.Env:
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    guides = [layer for layer in layers if isinstance(layer, GuidedAction)]
    return _HeldGuides(env, guides, steps) if guides else env


@contextlib.contextmanager
def _own_random_numbers(seed: int, actions: gym.Space) -> Iterator[None]:
    """Seed the global random generators within the block, and restore their states afterwards.

    An environment may draw from them, and an evaluation must not change the course of training.

    The generator of the action space is restored too, because warm-up samples from it. If the space is a class
    attribute of the environment, all instances share it, and SB3 reseeds it for every new one.
    """
    actions_state = actions.np_random.bit_generator.state
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            actions.np_random.bit_generator.state = actions_state
