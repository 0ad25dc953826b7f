"""Choose, sample and repair replay buffers. Their files hold SB3's own classes, so they work with SB3's algorithms."""

import warnings
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.checks import within_memory
from sb3_gauss.keys import map_keys, split_keys
from sb3_gauss.networks.critic import Batch

_STOCK = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


class _Positions:
    """A stand-in for an array of observations. Indexing it returns the index, which shows what SB3 has sampled."""

    def __getitem__(self, index: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.stack(index)


class _NStepDictView(NStepReplayBuffer):
    """SB3's n-step sampling over the arrays of a ``DictReplayBuffer``, for which SB3 has none."""

    def __init__(self, buffer: DictReplayBuffer, n_steps: int, gamma: float) -> None:
        vars(self).update(vars(buffer), n_steps=n_steps, gamma=gamma, buffer=buffer)
        vars(self).update(observations=_Positions(), next_observations=_Positions())

    def _normalize_obs(self, obs: Any, env: VecNormalize | None = None) -> Any:  # type: ignore[override]
        return obs

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        data, buffer, found = super().sample(batch_size, env), vars(self)["buffer"], {}
        for name in ("observations", "next_observations"):
            position = tuple(getattr(data, name).cpu().numpy())
            obs = buffer._normalize_obs({key: array[position] for key, array in getattr(buffer, name).items()}, env)
            found[name] = {key: self.to_torch(array) for key, array in obs.items()}
        return data._replace(**found)  # type: ignore[arg-type]


def sample(buffer: Any, batch_size: int, n_steps: int, gamma: float, normalize: VecNormalize | None) -> Batch:
    """Draw a batch of n-step transitions."""
    set_horizon(buffer, n_steps, gamma)  # a callback may have changed them
    if n_steps > 1 and type(buffer) is DictReplayBuffer:
        buffer = _NStepDictView(buffer, n_steps, gamma)
    return _as_batch(buffer.sample(batch_size, env=normalize), gamma)


def _as_batch(data: Any, gamma: float) -> Batch:
    """Return SB3's samples with all floats as float32, so that one compiled graph serves every buffer."""
    discounts = getattr(data, "discounts", None)
    discounts = (1 - data.dones) * (gamma if discounts is None else discounts)
    columns = data.observations, data.actions, data.rewards, discounts, data.next_observations
    return Batch(*(map_keys(lambda x: x.float() if x.dtype == th.float64 else x, column) for column in columns))


def one_step_only(buffer_class: type | None, optimize_memory_usage: bool) -> str | None:
    """Return the setting that rules out n-step returns, if there is one."""
    if buffer_class is not None and buffer_class not in _STOCK and not issubclass(buffer_class, NStepReplayBuffer):
        return f"replay_buffer_class={buffer_class.__name__}"
    return "optimize_memory_usage=True" if optimize_memory_usage else None


def make_buffer(model: Any) -> ReplayBuffer | None:
    """Return an empty buffer for ``model``: of the user's class, or else of the simplest SB3 class that fits."""
    kind, kwargs, space = model.replay_buffer_class, dict(model.replay_buffer_kwargs), model.observation_space
    if kind is None or kind in _STOCK:
        kind = DictReplayBuffer if isinstance(space, spaces.Dict) else kind or ReplayBuffer
        kwargs = {name: value for name, value in kwargs.items() if name not in ("n_steps", "gamma")}
        if model.get_vec_normalize_env() is None:  # VecNormalize subtracts a mean, which may need float64's digits
            space = as_float32(space)
    elif issubclass(kind, HerReplayBuffer):
        if model.env is None:
            return None  # a model that was loaded only to predict needs none
        kwargs["env"] = model.env
    kwargs.update(device=model.device, n_envs=model.n_envs, optimize_memory_usage=model.optimize_memory_usage)
    try:
        with within_memory("buffer_size", model.buffer_size):
            buffer = kind(model.buffer_size, space, model.actor.action_space, **kwargs)
    except TypeError as error:
        raise ValueError(f"replay_buffer_kwargs={model.replay_buffer_kwargs!r} does not fit: {error}.") from error
    set_horizon(buffer, model.n_steps, model.gamma)
    return buffer


def as_float32(space: spaces.Space) -> spaces.Space:
    """Return a float64 Box as float32. The networks round to that anyway, and the buffer is half the size."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.float64):
        return space
    with np.errstate(over="ignore"):
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32), dtype=np.float32)


def set_horizon(buffer: Any, n_steps: int, gamma: float) -> None:
    """Give a buffer the model's ``n_steps`` and ``gamma``, whatever it was built or saved with."""
    if n_steps > 1 and type(buffer) is ReplayBuffer and not buffer.optimize_memory_usage:
        buffer.__class__ = NStepReplayBuffer  # it stores the same arrays, and only samples differently
    if isinstance(buffer, NStepReplayBuffer):
        buffer.n_steps, buffer.gamma = n_steps, gamma
    elif n_steps > 1 and type(buffer) is not DictReplayBuffer:
        raise ValueError(f"n_steps={n_steps} does not work with this {type(buffer).__name__}. Use n_steps=1.")


def check_fits(buffer: ReplayBuffer, observation_space: spaces.Space, action_space: spaces.Space, n_envs: int) -> None:
    """Refuse a buffer that was filled with other spaces or another number of environments."""
    for name, saved, own in (
        ("observations of shape", buffer.obs_shape, get_obs_shape(observation_space)),
        ("actions from", buffer.action_space, action_space),
        ("n_envs =", buffer.n_envs, n_envs),
    ):
        if saved != own:
            raise ValueError(
                f"The replay buffer has {name} {saved}, and the model {own}. Use the environment that filled it"
                f"{', and the same action_scale' * ('actions' in name)}."
            )


def end_episodes(buffer: ReplayBuffer, n_steps: int) -> None:
    """Mark the running episodes as cut by a time limit, so that no return or goal reaches across a reset."""
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    elif buffer.size() > 0 and buffer.handle_timeout_termination:
        last = buffer.pos - 1
        buffer.timeouts[last][buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
    elif buffer.size() > 0 and n_steps > 1:
        buffer.dones[buffer.pos - 1] = 1  # this buffer was asked to treat every time limit as a termination


def check_takes_reset_steps(buffer: ReplayBuffer) -> None:
    """Refuse a buffer in which :func:`replace_reset_steps` cannot work."""
    if type(buffer) not in _STOCK or not buffer.handle_timeout_termination:
        raise ValueError(
            f"This {type(buffer).__name__} cannot leave out the steps that a VectorEnv in the next-step mode spends on "
            "resets. Use the default buffer with its default arguments, or the same-step or disabled autoreset mode."
        )


def replace_reset_steps(buffer: Any, resets: np.ndarray) -> None:
    """Overwrite the newest row of the environments that spent it on a reset, since a row cannot have gaps.

    Each gets a copy of one of its earlier transitions, drawn uniformly and cut off as by a time limit.
    """
    envs, row = resets.nonzero()[0], buffer.pos - 1  # a negative index wraps as the buffer does
    sources = row - np.random.randint(1, max(buffer.size(), 2), len(envs))
    for field in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        for array in split_keys(field).values():
            array[row, envs] = array[sources, envs]
    buffer.timeouts[row, envs] = np.where(buffer.dones[sources, envs], buffer.timeouts[sources, envs], 1)
    buffer.dones[row, envs] = 1


def n_transitions(buffer: ReplayBuffer, collected: int) -> int:
    """Return how many transitions can be sampled. A buffer that wraps another may not know, hence ``collected``."""
    if isinstance(buffer, HerReplayBuffer) and buffer.ep_length[0, 0] == 0 and not buffer.ep_length.any():
        return 0  # HER samples from finished episodes only
    return buffer.size() * buffer.n_envs or (0 if type(buffer) in _STOCK else collected)


def blank_batch(model: Any) -> Batch:
    """Return a batch of zeros with the shapes and types of a sampled one."""
    kind = DictReplayBuffer if isinstance(model.observation_space, spaces.Dict) else ReplayBuffer
    buffer = kind(1, model.observation_space, model.actor.action_space, model.device)
    return _as_batch(buffer._get_samples(np.zeros(model.batch_size, int)), model.gamma)
