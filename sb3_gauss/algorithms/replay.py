"""Choose, sample and mend replay buffers. They stay SB3's own classes, so their files work with SB3's algorithms."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize


class Batch(NamedTuple):
    """Transitions over k <= n steps."""

    obs: PyTorchObs
    actions: th.Tensor  # [B, D]
    returns: th.Tensor  # [B, 1]: the discounted sum of the k rewards
    discounts: th.Tensor  # [B, 1]: gamma^k, or 0 after a termination
    next_obs: PyTorchObs


def sample(buffer: Any, batch_size: int, n_steps: int, gamma: float, normalize: VecNormalize | None) -> Batch:
    """Draw a batch. It is the one that ``buffer.sample`` gives."""
    if n_steps > 1 or type(buffer) is not ReplayBuffer or buffer.optimize_memory_usage or normalize is not None:
        set_horizon(buffer, n_steps, gamma)  # a callback may have changed them
        data = buffer.sample(batch_size, env=normalize)
        discounts = getattr(data, "discounts", None)
        discounts = (1 - data.dones) * (gamma if discounts is None else discounts)
        return Batch(data.observations, data.actions, data.rewards, discounts, data.next_observations)

    # The plainest case, in half the time: one index for each array, and no second copy.
    rows = np.random.randint(0, buffer.size(), batch_size)
    if buffer.n_envs > 1:
        rows = rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, batch_size)
    names = "observations", "actions", "rewards", "dones", "timeouts", "next_observations"
    arrays = (getattr(buffer, name) for name in names)
    obs, actions, rewards, dones, timeouts, next_obs = (
        array.reshape(-1, *array.shape[2:] or [1]).take(rows, axis=0) for array in arrays
    )
    discounts = (1 - dones * (1 - timeouts)) * np.float32(gamma)
    return Batch(*(th.from_numpy(array).to(buffer.device) for array in (obs, actions, rewards, discounts, next_obs)))


def one_step_only(space: spaces.Space, buffer_class: type | None, optimize_memory_usage: bool) -> str | None:
    """Return the setting that rules out n-step returns, if there is one."""
    if buffer_class not in (None, ReplayBuffer) and not issubclass(buffer_class, NStepReplayBuffer):  # type: ignore[arg-type]
        return f"replay_buffer_class={buffer_class.__name__}"  # type: ignore[union-attr]
    if isinstance(space, spaces.Dict):
        return "Dict observations"
    return "optimize_memory_usage=True" if optimize_memory_usage else None


def choose_class(space: spaces.Space, buffer_class: type[ReplayBuffer] | None, n_steps: int) -> type[ReplayBuffer]:
    """Return the user's class, or the plainest that does the job."""
    if buffer_class not in (None, ReplayBuffer):
        return buffer_class  # type: ignore[return-value]
    return DictReplayBuffer if isinstance(space, spaces.Dict) else NStepReplayBuffer if n_steps > 1 else ReplayBuffer


def as_float32(space: spaces.Space) -> spaces.Space:
    """Return a float64 Box as float32. The networks round to that anyway, and the buffer is half the size."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.float64):
        return space
    with np.errstate(over="ignore"):
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32), dtype=np.float32)


def set_horizon(buffer: Any, n_steps: int, gamma: float) -> None:
    """Make a buffer sum the model's number of rewards at the model's discount, whatever it was made or saved with."""
    if n_steps > 1 and type(buffer) is ReplayBuffer and not buffer.optimize_memory_usage:
        buffer.__class__ = NStepReplayBuffer  # it stores the same arrays, and only samples differently
    if isinstance(buffer, NStepReplayBuffer):
        buffer.n_steps, buffer.gamma = n_steps, gamma
    elif n_steps > 1:
        raise ValueError(f"n_steps={n_steps} does not work with this {type(buffer).__name__}. Use n_steps=1.")


def check_fits(buffer: ReplayBuffer, observation_space: spaces.Space, action_space: spaces.Space, n_envs: int) -> None:
    """Refuse a buffer that was filled in another setting."""
    for name, saved, own in (
        ("observations of shape", buffer.obs_shape, get_obs_shape(observation_space)),
        ("actions from", buffer.action_space, action_space),
        ("n_envs =", buffer.n_envs, n_envs),
    ):
        if saved != own:
            raise ValueError(
                f"The replay buffer has {name} {saved}, and the model {own}. Use the environment that filled it."
            )


def stored_observations(buffer: Any, rows: int = 4096) -> Iterator[Any]:
    """Yield the observations in a buffer, in batches."""
    for start in range(0, buffer.size(), rows):
        part = slice(start, min(start + rows, buffer.size()))
        if isinstance(buffer.observations, dict):
            yield {key: array[part].reshape(-1, *array.shape[2:]) for key, array in buffer.observations.items()}
        else:
            yield buffer.observations[part].reshape(-1, *buffer.obs_shape)


def end_episodes(buffer: ReplayBuffer) -> None:
    """Mark the running episodes as cut by a time limit, so that no return or goal reaches across a reset."""
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    elif buffer.size() > 0 and buffer.handle_timeout_termination:
        last = buffer.pos - 1
        buffer.timeouts[last][buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
    elif buffer.size() > 0 and isinstance(buffer, NStepReplayBuffer):
        buffer.dones[buffer.pos - 1] = 1  # this buffer was asked to treat every time limit as a termination


def can_sample(buffer: ReplayBuffer, wanted: int) -> bool:
    """Tell whether the buffer holds ``wanted`` transitions, or all that it can."""
    if isinstance(buffer, HerReplayBuffer) and buffer.ep_length[0, 0] == 0 and not buffer.ep_length.any():
        return False  # HER samples from finished episodes only
    return buffer.full or buffer.pos * buffer.n_envs >= max(wanted, 1)
