"""List the wrappers around each environment: SB3's, Gymnasium's vector wrappers, and those of a single environment."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, vector
from gymnasium.wrappers import NormalizeObservation, RescaleAction
from gymnasium.wrappers import vector as vector_wrappers
from gymnasium.wrappers.utils import RunningMeanStd as GymStatistics
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from sb3_gauss.storage.wrappers import Normalization, Rescaling

# Wrappers that have their own step or reset, and yet pass on the values of observations and actions as they are.
_PASSIVE = frozenset(
    [
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "RecordEpisodeStatistics", "DictInfoToList"),
        *("RenderCollection", "RecordVideo", "HumanRendering", "NormalizeReward"),
        *("ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch"),
        *("Monitor", "VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage"),
        *("PatchedTimeLimit", "TruncatedOnSuccessWrapper", "DelayedRewardWrapper"),
    ]
)
_ON_OBSERVATIONS = frozenset(["FrameStackObservation", "VecFrameStack", "VecExtractDictObs", "VecNormalize"])

#: Calls a method of each environment that runs in another process, and returns the results.
Ask = Callable[..., Sequence[Any]]


@dataclass
class Layer:
    """A wrapper, whether it may change observations and actions, and what it does to them if that is known."""

    name: str
    observations: bool
    actions: bool
    effect: Normalization | Rescaling | None = None


_NONE = Layer("", observations=False, actions=False)


def vec_wrappers(env: VecEnv) -> list[VecEnvWrapper]:
    """Return SB3's wrappers, the outermost first."""
    wrappers = []
    while isinstance(env, VecEnvWrapper):
        wrappers.append(env)
        env = env.venv
    return wrappers


def vec_layers(env: VecEnv) -> list[Layer]:
    """Return the layers of SB3's wrappers, the outermost first, without the ``VecNormalize`` that the model knows."""
    wrappers = vec_wrappers(env)
    normalizers = [wrapper for wrapper in wrappers if isinstance(wrapper, VecNormalize)]
    skipped = normalizers[:1] + [wrapper for wrapper in normalizers if not wrapper.norm_obs]
    return [_layer(type(wrapper).__name__, type(wrapper)) for wrapper in wrappers if wrapper not in skipped]


def inner_layers(env: VecEnv) -> list[list[Layer]] | None:
    """Return the layers below SB3's wrappers for each environment, the outermost first. None if it cannot be asked."""
    env = env.unwrapped
    if isinstance(env, DummyVecEnv):
        return [_gym_layers(single) for single in env.envs]
    if isinstance(env, SubprocVecEnv):
        return None if env.closed or env.waiting else _remote_layers(env.env_method)
    batch = getattr(env, "env", None)  # of a VectorEnvAdapter
    if not isinstance(batch, vector.VectorEnv):
        return [[]]
    shared, base = _gym_layers(batch), batch.unwrapped
    if isinstance(base, vector.SyncVectorEnv):
        return [shared + _gym_layers(single) for single in base.envs]
    if isinstance(base, vector.AsyncVectorEnv):
        own = _remote_layers(base.call)
        return None if own is None else [shared + layers for layers in own]
    return [shared]


def _layer(name: str, cls: type) -> Layer:
    """Tell from a wrapper's class what it may change. One that replaces ``step`` or ``reset`` may change anything."""
    if name in _PASSIVE or issubclass(cls, gym.RewardWrapper | vector.VectorRewardWrapper):
        return Layer(name, observations=False, actions=False)
    if name in _ON_OBSERVATIONS or issubclass(cls, gym.ObservationWrapper | vector.VectorObservationWrapper):
        return Layer(name, observations=True, actions=False)
    if issubclass(cls, gym.ActionWrapper | vector.VectorActionWrapper):
        return Layer(name, observations=False, actions=True)
    for base in (gym.Wrapper, vector.VectorWrapper):
        if issubclass(cls, base) and cls.step is base.step:
            return Layer(name, observations=cls.reset is not base.reset, actions=False)
    return Layer(name, observations=True, actions=True)


def _gym_layers(env: gym.Env | vector.VectorEnv) -> list[Layer]:
    layers = []
    while isinstance(env, gym.Wrapper | vector.VectorWrapper):
        layer = _layer(type(env).__name__, type(env))
        layer.effect = _effect(env)
        layers.append(layer)
        env = env.env
    return layers


def _effect(wrapper: gym.Wrapper | vector.VectorWrapper) -> Normalization | Rescaling | None:
    """Return what one of the two known wrappers does. A subclass may do something else."""
    if type(wrapper) is NormalizeObservation:
        return _normalization(wrapper.obs_rms, wrapper.epsilon, wrapper.env.observation_space)
    if type(wrapper) is vector_wrappers.NormalizeObservation:
        return _normalization(wrapper.obs_rms, wrapper.epsilon, wrapper.env.single_observation_space)
    if type(wrapper) is RescaleAction:
        return _rescaling(wrapper.action_space, wrapper.env.action_space)
    if type(wrapper) is vector_wrappers.RescaleAction:
        return _rescaling(wrapper.single_action_space, wrapper.env.single_action_space)
    return None


def _rescaling(outer: spaces.Space, inner: spaces.Space) -> Rescaling | None:
    return Rescaling(outer, inner) if isinstance(outer, spaces.Box) and isinstance(inner, spaces.Box) else None


def _normalization(statistics: GymStatistics, epsilon: float, space: spaces.Space) -> Normalization | None:
    """Copy Gymnasium's running statistics, which go on changing."""
    if not isinstance(space, spaces.Box):
        return None
    moments = RunningMeanStd(statistics.count)
    moments.mean, moments.var = np.array(statistics.mean, np.float64), np.array(statistics.var, np.float64)
    return Normalization(moments, float(epsilon), raw_space=space)


def _remote_layers(ask: Ask) -> list[list[Layer]] | None:
    """Return the layers of environments in other processes, which offer no more than their methods and attributes.

    So a wrapper is known by its name, and only the outermost one on each side can tell what it does.
    """
    try:
        stacks = [_named_layers(text) for text in ask("__str__")]
        _ask_normalizers(ask, [next((layer for layer in stack if layer.observations), _NONE) for stack in stacks])
        _ask_rescalers(ask, [next((layer for layer in stack if layer.actions), _NONE) for stack in stacks])
    except Exception:  # The processes have ended, or are in the middle of a step. That must not prevent a save.
        return None
    return stacks


def _named_layers(text: str) -> list[Layer]:
    """Read a text such as ``<Monitor<RescaleAction<PendulumEnv<Pendulum-v1>>>>``, whose last name is no wrapper."""
    environment = r"<\w+(<[^<>\s]*>| instance)>+$"  # Gymnasium gives its id, or else the word "instance"
    names = re.findall(r"<(\w+)", re.sub(environment, "", text))
    return [_layer(name, getattr(gym.wrappers, name) if name in dir(gym.wrappers) else object) for name in names]


def _ask_normalizers(ask: Ask, layers: list[Layer]) -> None:
    if not _are_all(ask, layers, "NormalizeObservation", ["obs_rms", "epsilon", "update_running_mean"]):
        return
    statistics, epsilons = ask("get_wrapper_attr", "obs_rms"), ask("get_wrapper_attr", "epsilon")
    for layer, own, epsilon in zip(layers, statistics, epsilons, strict=True):
        layer.effect = _normalization(own, epsilon, spaces.Box(-np.inf, np.inf, own.mean.shape, own.mean.dtype))


def _ask_rescalers(ask: Ask, layers: list[Layer]) -> None:
    if not _are_all(ask, layers, "RescaleAction", ["action", "func"]):
        return
    outer = ask("get_wrapper_attr", "action_space")[0]
    lows, highs = ask("action", outer.low.astype(np.float64)), ask("action", outer.high.astype(np.float64))
    for layer, low, high in zip(layers, lows, highs, strict=True):
        inner = spaces.Box(low.astype(outer.dtype), high.astype(outer.dtype), dtype=outer.dtype)
        layer.effect = Rescaling(outer, inner)


def _are_all(ask: Ask, layers: list[Layer], name: str, attributes: list[str]) -> bool:
    """Tell whether all layers are the wrapper of this name. Asking for a missing attribute would end a worker."""
    if any(layer.name != name for layer in layers):
        return False
    return all(all(ask("has_wrapper_attr", attribute)) for attribute in attributes)
