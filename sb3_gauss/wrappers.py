"""Gymnasium wrappers that change an action on its way to the environment.

The policy still learns from the log-probability of the action that it sampled.
"""

from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.checks import check_action_space, check_int, check_keys, check_number, per_dimension, resolve
from sb3_gauss.networks.scaling import centre_and_half_width, has_bounds

__all__ = ["GuidedAction", "ShrinkToBounds"]


class GuidedAction(gym.ActionWrapper, RecordConstructorArgs):
    """Executes ``(1 - weight) * action + weight * guide(observation)``, clipped to the Box.

    The attribute ``guide_steps`` counts this environment's steps, and may be set to go on with a fade.
    Each step's ``info["guide_weight"]`` is the weight that it used.

    Each copy counts its own steps, so with 4 copies a fade over 50,000 ends after 200,000 steps of the model, and an
    evaluation environment stays guided for longer. ``sb3-gauss`` restores the counter in ``--resume``, ``enjoy`` and
    ``compare``. After loading a model yourself, set it with ``env_method("set_wrapper_attr", "guide_steps", n)``. A
    seeded reset takes back the steps of an unfinished episode, so that it is repeatable.

    :param env: an environment with Box actions
    :param guide: a function from the latest observation to an action in the environment's units, or its dotted path
    :param weight: a number from 0 to 1, or ``dict(initial=, final=, steps=)`` for a linear fade over ``guide_steps``
    """

    def __init__(self, env: gym.Env, guide: Callable[[Any], Any] | str, weight: float | Mapping[str, float]) -> None:
        RecordConstructorArgs.__init__(self, guide=guide, weight=weight, _disable_deepcopy=True)
        gym.ActionWrapper.__init__(self, env)
        self._box = _action_box(env, "GuidedAction")
        self._guide = _parse_guide(guide)
        self._initial, self._final, self._fade_steps = _parse_weight(weight)
        self._observation: Any = None
        self._unfinished_steps = 0
        self.guide_steps = 0

    @property
    def guide_weight(self) -> float:
        """The weight of the next step."""
        return float(np.interp(self.guide_steps, [0, self._fade_steps], [self._initial, self._final]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Gymnasium requires a seeded reset to be reproducible, so do not count the steps of an abandoned episode.
        if seed is not None:
            self.guide_steps = max(self.guide_steps - self._unfinished_steps, 0)
        self._unfinished_steps = 0
        self._observation, info = super().reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        weight = self.guide_weight
        self._observation, reward, terminated, truncated, info = super().step(action)
        self.guide_steps += 1
        self._unfinished_steps = 0 if terminated or truncated else self._unfinished_steps + 1
        return self._observation, reward, terminated, truncated, {**info, "guide_weight": weight}

    def action(self, action: Any) -> np.ndarray:
        """Return the blend. A guide that has faded out is no longer called."""
        if self._observation is None:
            raise gym.error.ResetNeeded("The guide has no observation yet. Call reset() before step().")
        blend = np.asarray(action, dtype=np.float64)
        if weight := self.guide_weight:
            advice = np.asarray(self._guide(self._observation), dtype=np.float64)
            if advice.shape != self._box.shape or not np.isfinite(advice).all():
                raise ValueError(f"The guide returned {advice!r}. Return finite numbers of shape {self._box.shape}.")
            blend = (1 - weight) * blend + weight * advice
        return blend.clip(self._box.low, self._box.high).astype(self._box.dtype)


def continue_fade(env: VecEnv, steps: int) -> None:
    """Have each ``GuidedAction`` in ``env`` go on as if its environment had taken ``steps``."""
    env.env_method("set_wrapper_attr", "guide_steps", steps)


class ShrinkToBounds(gym.ActionWrapper, RecordConstructorArgs):
    """Shrinks an action outside the Box towards the centre. Unlike clipping, this keeps its direction.

    SB3 clips an action to the Box that it sees before any wrapper gets it, so this wrapper offers a wider one.

    :param env: an environment whose actions are a bounded Box
    :param margin: what is added on each side, in half-widths: 0.5 turns [-2, 2] into [-3, 3]. A number, or one per
        dimension
    """

    def __init__(self, env: gym.Env, margin: Any) -> None:
        RecordConstructorArgs.__init__(self, margin=margin)
        gym.ActionWrapper.__init__(self, env)
        self._box = box = _action_box(env, "ShrinkToBounds")
        if not has_bounds(box).all():
            raise ValueError(f"ShrinkToBounds needs real bounds, but those of {box} are infinite or huge. Narrow them.")
        self._centre, self._half_width = centre_and_half_width(box)
        extra = per_dimension("margin", margin, box.shape).reshape(box.shape) * self._half_width
        dtype: Any = box.dtype
        self.action_space = spaces.Box((box.low - extra).astype(dtype), (box.high + extra).astype(dtype), dtype=dtype)

    def action(self, action: Any) -> np.ndarray:
        """Return the action, or the point where the line from the centre to it leaves the Box."""
        action = np.asarray(action, dtype=np.float64)
        offset, varies = action - self._centre, self._half_width > 0
        excess = np.abs(offset[varies] / self._half_width[varies]).max()
        if excess > 1:
            action = self._centre + offset / excess
        return action.clip(self._box.low, self._box.high).astype(self._box.dtype)  # the clip corrects rounding


def _action_box(env: gym.Env, owner: str) -> spaces.Box:
    check_action_space(env.action_space, (spaces.Box,), owner)
    assert isinstance(env.action_space, spaces.Box)
    return env.action_space


def _parse_guide(guide: Any) -> Callable[[Any], Any]:
    function = resolve("guide", guide) if isinstance(guide, str) else guide
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"guide={guide!r} is not valid. Give a function or a callable object, or its dotted path.")
    return function


def _parse_weight(weight: Any) -> tuple[float, float, int]:
    """Return the first weight, the last, and the steps between them."""
    if not isinstance(weight, Mapping):
        constant = check_number("weight", weight, 0, 1)
        return constant, constant, 1
    check_keys("weight", weight, ("initial", "final", "steps"))
    if len(weight) != 3:
        raise ValueError(f"weight={weight!r} is not valid. Give all keys: dict(initial=0.8, final=0, steps=50_000).")
    initial, final = (check_number(f"weight[{key!r}]", weight[key], 0, 1) for key in ("initial", "final"))
    return initial, final, check_int("weight['steps']", weight["steps"])
