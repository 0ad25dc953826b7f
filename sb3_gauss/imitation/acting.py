"""Run a model or a controller in an environment, and keep the steps in the environment's own units."""

from collections.abc import Iterator
from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_gauss.envs.wrapping import make_env, reset_steps, unwrap_raw
from sb3_gauss.finite import NonFiniteError
from sb3_gauss.keys import join_keys, map_keys, split_keys
from sb3_gauss.storage.transitions import first_row
from sb3_gauss.storage.vec_normalize import trained_under_vec_normalize

#: The fields of ``Demonstrations``, with a row for each environment; and ``kept``, false where the step was a reset.
Step = dict[str, Any]


def raw_env(env: Any) -> tuple[VecEnv, VecNormalize | None]:
    """Return ``env`` as a ``VecEnv`` with its own observations and rewards, and the ``VecNormalize`` taken off it."""
    env = make_env(env)
    return unwrap_raw(env) if isinstance(env, VecEnv) else (DummyVecEnv([lambda: env]), None)


class Agent:
    """Gives the actions of a model, which may be recurrent, or of a function of one observation.

    :param normalize: what a model's observations go through; by default the ``VecNormalize`` that it has itself
    """

    def __init__(self, name: str, actor: Any, deterministic: bool, normalize: VecNormalize | None = None) -> None:
        if not (hasattr(actor, "predict") or callable(actor)):
            raise ValueError(f"{name}={actor!r} is not valid. Give a model, or a function of one observation.")
        self.name, self.actor, self.deterministic, self.state = name, actor, deterministic, None
        self.normalize = normalize or getattr(actor, "_vec_normalize_env", None)
        if self.normalize is None and isinstance(actor, BaseAlgorithm) and trained_under_vec_normalize(vars(actor)):
            raise ValueError(f"The {name} was trained under VecNormalize. Pass that as env when you load the {name}.")

    def __call__(self, obs: Any, starts: np.ndarray, shape: Any) -> np.ndarray:
        """Return an action of ``shape`` for each environment."""
        if hasattr(self.actor, "predict"):
            obs = obs if self.normalize is None else self.normalize.normalize_obs(obs)
            actions, self.state = self.actor.predict(obs, self.state, starts, deterministic=self.deterministic)
        else:
            # A controller may write into its observation, or return the same array each time.
            actions = [deepcopy(self.actor(deepcopy(map_keys(itemgetter(i), obs)))) for i in range(len(starts))]
        try:
            batch = np.array(actions, float).reshape(len(starts), *shape)
        except (ValueError, TypeError):
            raise ValueError(f"The {self.name} gave {actions[0]!r}. Return one action of shape {shape}.") from None
        if (faults := ~np.isfinite(batch)).any():  # before a machine is sent it
            raise NonFiniteError(f"The {self.name} gave {actions[first_row(faults)]!r}. Return a finite action.")
        return batch


def run(env: VecEnv, agent: Agent, teacher: Agent | None = None) -> Iterator[Step]:
    """Reset ``env``, and yield the steps that ``agent`` takes; with a teacher, they hold the teacher's actions."""
    obs, starts, space = env.reset(), np.ones(env.num_envs, bool), env.action_space
    while True:
        obs = map_keys(np.copy, obs)  # VecFrameStack writes the next one into the same array
        actions = agent(obs, starts, space.shape)
        shown = actions if teacher is None else teacher(obs, starts, space.shape)
        new_obs, rewards, starts, infos = env.step(actions.astype(space.dtype))
        last_obs, truncated, resets = map_keys(np.copy, new_obs), np.zeros_like(starts), reset_steps(env)
        for index in starts.nonzero()[0]:
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
            for key, part in split_keys(last_obs).items():
                part[index] = split_keys(infos[index]["terminal_observation"])[key]
        step = dict(observations=obs, actions=shown, rewards=rewards, terminated=starts & ~truncated)
        step |= dict(truncated=truncated, kept=np.ones_like(starts) if resets is None else ~resets)
        yield step if teacher else step | dict(next_observations=last_obs)
        obs = new_obs


def as_rows(steps: list[Step]) -> dict[str, Any]:
    """Return the steps that are kept, one environment's after another's. An episode that still runs is truncated."""
    columns = {
        name: {key: np.stack([split_keys(step[name])[key] for step in steps], 1) for key in split_keys(first)}
        for name, first in steps[0].items()
    }
    kept = columns.pop("kept")[None]
    columns["truncated"][None][:, -1] |= ~columns["terminated"][None][:, -1]
    return {name: join_keys({key: part[kept] for key, part in parts.items()}) for name, parts in columns.items()}
