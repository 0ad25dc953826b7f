"""Check demonstrations against a model's spaces, and mix them into an off-policy model's batches."""

import dataclasses
import os
import zlib
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.returns import ReturnTracker, update_scale
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.networks.critic import Batch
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


def conform(demonstrations: Any, model: Any) -> Transitions:
    """Return the demonstrations, or those in a file, in the model's spaces. Refuse those that do not fit."""
    data = Transitions.load(demonstrations) if isinstance(demonstrations, str | os.PathLike) else demonstrations
    if not isinstance(data, Transitions):
        raise ValueError(f"demonstrations is a {type(data).__name__}. Give a Demonstrations, or the path of its file.")
    changes = {
        name: _conform_observations(name, getattr(data, name), model.observation_space)
        for name in ("observations", "next_observations")
        if getattr(data, name) is not None
    }
    actions = _conform("actions", data.actions, model.action_space)
    if isinstance(model.action_space, spaces.Box):
        cure = "Give actions in the environment's units, not normalised or in degrees; clip them if it does so."
        actions = _clip(actions, model.action_space, cure)
        acting = getattr(model.policy, "actor", model).action_space
        actions = _clip(actions, acting, "The actor spans only that range. Raise action_scale.")
    return dataclasses.replace(data, actions=actions, **changes)


class DemonstrationReplay:
    """The demonstrations of an off-policy model, in a replay buffer of their own that is never overwritten."""

    def __init__(self, model: Any) -> None:
        self.source = model.demonstrations
        data = conform(self.source, model)
        missing = [name for name in ("rewards", "next_observations") if getattr(data, name) is None]
        missing += ["terminated"] if data.terminated is None and data.truncated is None else []
        if missing:
            raise ValueError(
                f"The demonstrations lack {' and '.join(missing)}, which the critic learns from. "
                "Add that, or give them to sb3_gauss.imitation.clone, which needs only observations and actions."
            )
        space, ends = model.observation_space, data.episode_ends()
        kind = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
        self.buffer: Any = kind(len(data), space, model.actor.action_space, model.device)
        columns = dict(
            observations=data.observations,
            next_observations=data.next_observations,
            actions=model.policy.scale_action(data.actions) if model.policy.squash_output else data.actions,
            rewards=data.rewards,
            dones=ends,
            timeouts=ends if data.terminated is None else ends & ~data.terminated,
        )
        for name, column in columns.items():
            for key, stored in split_keys(getattr(self.buffer, name)).items():
                stored[:] = split_keys(column)[key].reshape(stored.shape)
        self.buffer.full = True
        self.checksum = zlib.crc32(self.buffer.rewards.tobytes() + self.buffer.actions.tobytes())


def read_demonstrations(model: Any) -> DemonstrationReplay | None:
    """Return the model's demonstrations. They are read and checked whenever its argument has changed."""
    if model.demonstrations is None:
        model._demo_replay = None
    elif getattr(model, "_demo_replay", None) is None or model._demo_replay.source is not model.demonstrations:
        model._demo_replay = DemonstrationReplay(model)
    return model._demo_replay


def count_demonstrations(model: Any) -> None:
    """Add them once to the statistics of observations and returns, which would otherwise clip them."""
    shown, normalize = read_demonstrations(model), model.get_vec_normalize_env()
    if shown is None or shown.checksum == getattr(model, "_counted_demonstrations", None):
        return
    model._counted_demonstrations = shown.checksum
    for obs in replay.newest_observations(shown.buffer, shown.buffer.size()):
        model.policy.observe(obs if normalize is None else normalize.normalize_obs(obs))
    model.policy.commit_statistics()
    if model._normalizes_rewards:
        returns = ReturnTracker(1).read(shown.buffer, model.gamma, normalize, everything=True)
        update_scale(model.policy.return_moments, *returns)


def sample_mixed(model: Any, batch_size: int) -> Batch:
    """Draw a batch of n-step transitions, of which ``demo_ratio`` are demonstrations if the model has any."""
    shown, normalize = read_demonstrations(model), model.get_vec_normalize_env()
    n_shown = 0 if shown is None else round(model.demo_ratio * batch_size)
    parts = [(model.replay_buffer, batch_size - n_shown), *([(shown.buffer, n_shown)] if shown else [])]
    batches = [replay.sample(buffer, size, model.n_steps, model.gamma, normalize) for buffer, size in parts if size]
    return batches[0] if len(batches) == 1 else Batch(*map(_concatenate, *batches))


def _concatenate(first: Any, second: Any) -> Any:
    later = split_keys(second)
    return join_keys({key: th.cat([part, later[key].to(part.dtype)]) for key, part in split_keys(first).items()})
