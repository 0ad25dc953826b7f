"""Wrap an environment for SB3, and tell the collectors what they must know of a ``VectorEnv``."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage, unwrap_vec_normalize

from sb3_gauss.envs.vector_env import VectorEnvAdapter


def is_vector_only(env_id: str) -> bool:
    """Tell whether an id is registered with a ``vector_entry_point`` alone."""
    return env_id in gym.registry and gym.registry[env_id].entry_point is None


def make_env(env: Any, verbose: int = 0) -> Any:
    """Return an environment that SB3 can wrap, for an id, a ``VectorEnv``, or whatever SB3 takes."""
    if isinstance(env, str):
        env = gym.make_vec(env) if is_vector_only(env) else maybe_make_env(env, verbose)
    return VectorEnvAdapter(env) if isinstance(env, VectorEnv) else env


def wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """Wrap ``env`` in a ``VecEnv``. This replaces SB3's ``_wrap_env``, which ``load`` and ``set_env`` also call."""
    return BaseAlgorithm._wrap_env(make_env(env, verbose), verbose, monitor_wrapper)


def reset_steps(env: Any) -> np.ndarray | None:
    """Return which environments spent the last step on a reset, or None if ``env`` has no such steps."""
    inner = getattr(env, "unwrapped", None)
    return inner.resets if isinstance(inner, VectorEnvAdapter) and inner.has_reset_steps else None


def needs_reset(env: Any) -> bool:
    """Tell whether ``env`` is an adapted ``VectorEnv`` that has not been reset, so its episodes cannot be continued."""
    inner = getattr(env, "unwrapped", None)
    return isinstance(inner, VectorEnvAdapter) and inner.needs_reset


@contextmanager
def any_action_bounds(model: Any, env: Any) -> Iterator[None]:
    """Hide infinite action bounds from SB3's constructor, which refuses them. The model keeps the true bounds."""
    space = getattr(env, "action_space", None)
    if not isinstance(space, spaces.Box) or space.is_bounded():
        yield
        return
    env.action_space = spaces.Box(-1, 1, space.shape)
    try:
        yield
    finally:
        env.action_space = model.action_space = space


def unwrap_raw(env: VecEnv) -> tuple[VecEnv, VecNormalize | None]:
    """Return ``env`` with its own observations and rewards, and the ``VecNormalize`` that was around it."""
    normalizer, skips = None, False
    while isinstance(env, VecNormalize | VecTransposeImage):
        if isinstance(env, VecNormalize):
            normalizer = env
        else:
            skips |= env.skip
        env = env.venv
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(
            f"env has a {type(env).__name__} around its VecNormalize, which hides the raw steps. "
            "Make VecNormalize the outermost wrapper; frames stacked after it cannot be carried over."
        )
    # A VecTransposeImage that skips changes nothing, and keeps SB3 from adding one that does.
    return VecTransposeImage(env, skip=True) if skips else env, normalizer
