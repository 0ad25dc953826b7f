"""Check demonstrations against a model's spaces, and give them the shapes and types of those."""

import dataclasses
import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space

from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.storage.transitions import Transitions, first_row, label

_TOLERANCE = 0.05  # how far an action may lie outside its range, as a share of it, and still be clipped


def _conform(name: str, array: np.ndarray, space: Any) -> np.ndarray:
    """Return ``array`` in the shape and the type of ``space``."""
    if is_image_space(space) and array.ndim == 4 and array.shape[1:] != space.shape:
        transposed = array.transpose(0, 3, 1, 2)  # SB3 has put the channels of the model's space first
        array = transposed if transposed.shape[1:] == space.shape else array
    if array.shape[1:] != space.shape and not {array.shape[1:], space.shape} <= {(), (1,)}:
        raise ValueError(
            f"Each row of {name} has the shape {array.shape[1:]}, and the model needs {space.shape}. "
            "Record them in the model's environment, with the same wrappers."
        )
    array = array.reshape(-1, *space.shape)
    if space.dtype.kind != "f":
        count = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", 0))
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, count - 1)
        faults = (array < low) | (array > high) | (array % 1 != 0 if array.dtype.kind == "f" else False)
        if faults.any():
            raise ValueError(
                f"Row {first_row(faults)} of {name} has {array[faults][0]}, which is not in {space}. "
                "Give whole numbers in the environment's own units."
            )
    return array.astype(space.dtype, copy=False)


def _conform_observations(name: str, observations: Any, space: spaces.Space) -> Any:
    given, needed = split_keys(observations), split_keys(space)
    for key in [key for key in needed if key not in given]:
        fault = "is a dict" if key is None else f"lacks the key {key!r}"
        cure = "one array" if key is None else f"a dict with the keys {list(needed)}"
        raise ValueError(f"{name} {fault}. For the model's observation space, give {cure}.")
    return join_keys({key: _conform(label(name, key), given[key], part) for key, part in needed.items()})


def _clip(actions: np.ndarray, space: spaces.Box, cure: str) -> np.ndarray:
    # Normalised actions are tiny beside a wide range, so the tolerance follows their own size too.
    size = np.minimum(space.high.astype(np.float64) - space.low, abs(actions).max(0))
    clipped = actions.clip(space.low, space.high)
    if (faults := (abs(actions - clipped) > _TOLERANCE * size + 1e-6) & (space.low < space.high)).any():
        row, *index = np.argwhere(faults)[0].tolist()
        low, high = (bound[tuple(index)] for bound in (space.low, space.high))
        raise ValueError(
            f"Row {row} of actions has {actions[faults][0]:g} at index {index}, "
            f"well outside [{low:g}, {high:g}]. {cure}"
        )
    return clipped


def conform(demonstrations: object, policy: BasePolicy) -> Transitions:
    """Return the demonstrations, or those in a file, in the policy's spaces. Refuse those that do not fit."""
    data = Transitions.load(demonstrations) if isinstance(demonstrations, str | os.PathLike) else demonstrations
    if not isinstance(data, Transitions):
        raise ValueError(f"demonstrations is a {type(data).__name__}. Give a Demonstrations, or the path of its file.")
    changes = {
        name: _conform_observations(name, getattr(data, name), policy.observation_space)
        for name in ("observations", "next_observations")
        if getattr(data, name) is not None
    }
    actions = _conform("actions", data.actions, policy.action_space)
    if isinstance(policy.action_space, spaces.Box):
        cure = "Give actions in the environment's units, not normalised or in degrees; clip them if it does so."
        actions = _clip(actions, policy.action_space, cure)
        acting: Any = getattr(policy, "actor", policy).action_space
        actions = _clip(actions, acting, "The actor spans only that range. Raise action_scale.")
    return dataclasses.replace(data, actions=actions, **changes)
