"""Choose, build and check replay buffers. Their files hold SB3's own classes, so they work with SB3's algorithms."""

import warnings

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_gauss.checks import check_rows, is_auto, within_memory

STOCK_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


def is_stock(buffer: ReplayBuffer) -> bool:
    """Tell whether ``buffer`` stores and samples as SB3's plain buffers do, so that its arrays can be used directly."""
    return type(buffer) in STOCK_BUFFERS and not buffer.optimize_memory_usage and "sample" not in vars(buffer)


def check_buffer_arguments(model: OffPolicyAlgorithm, chose_recency: bool) -> None:
    """Refuse a class of buffer, or settings of it, that cannot work together or with the observations."""
    kind, has_keys = model.replay_buffer_class, isinstance(model.observation_space, spaces.Dict)
    if kind is not None and not (isinstance(kind, type) and issubclass(kind, ReplayBuffer)):
        raise ValueError(f"replay_buffer_class={kind!r} is not valid. Give a subclass of SB3's ReplayBuffer.")
    if kind is not None and issubclass(kind, HerReplayBuffer) and not has_keys:
        raise ValueError("HerReplayBuffer needs Dict observations with goals. Use a goal environment, or remove it.")
    if chose_recency and (model.optimize_memory_usage or kind not in (None, *STOCK_BUFFERS)):
        raise ValueError("recency has no effect on this replay buffer, which samples in its own way. Remove it.")
    if not model.optimize_memory_usage:
        return
    if kind is NStepReplayBuffer:
        raise ValueError("NStepReplayBuffer does not work with optimize_memory_usage. Leave it out.")
    if has_keys:
        raise ValueError("optimize_memory_usage=True does not work with Dict observations. Remove it.")
    if model.replay_buffer_kwargs.get("handle_timeout_termination", True):
        raise ValueError(
            "optimize_memory_usage=True needs replay_buffer_kwargs=dict(handle_timeout_termination=False)."
        )


def choose_n_steps(model: OffPolicyAlgorithm, auto: int) -> int:
    """Return the model's ``n_steps`` as a number that its buffer supports. ``auto`` is what it prefers."""
    kind, kwargs, n_steps = model.replay_buffer_class, model.replay_buffer_kwargs, model.n_steps
    obstacle = one_step_only(kind, model.optimize_memory_usage)
    if is_auto("n_steps", n_steps):
        n_steps = kwargs.get("n_steps", 1 if obstacle else auto)
    n_steps = check_rows("n_steps", n_steps)
    if obstacle and n_steps > 1:
        raise ValueError(f"n_steps={n_steps} does not work with {obstacle}. Use n_steps=1.")
    for name, own in (("n_steps", n_steps), ("gamma", model.gamma)):
        if kwargs.get(name, own) != own:
            raise ValueError(f"replay_buffer_kwargs has {name}={kwargs[name]!r}. Pass {name} to the algorithm instead.")
    return n_steps


def one_step_only(buffer_class: type | None, optimize_memory_usage: bool) -> str | None:
    """Return the setting that rules out n-step returns, if there is one."""
    if (
        buffer_class is not None
        and buffer_class not in STOCK_BUFFERS
        and not issubclass(buffer_class, NStepReplayBuffer)
    ):
        return f"replay_buffer_class={buffer_class.__name__}"
    return "optimize_memory_usage=True" if optimize_memory_usage else None


def make_buffer(model: OffPolicyAlgorithm, action_space: spaces.Space) -> ReplayBuffer | None:
    """Return an empty buffer for ``model``: of the user's class, or else of the simplest SB3 class that fits."""
    kind, kwargs, space = model.replay_buffer_class, dict(model.replay_buffer_kwargs), model.observation_space
    if kind is None or kind in STOCK_BUFFERS:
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
            buffer = kind(model.buffer_size, space, action_space, **kwargs)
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


def set_horizon(buffer: ReplayBuffer, n_steps: int, gamma: float) -> None:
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
