"""The wrappers around a model's environment that an export leaves out."""

import contextlib
import sys
from collections.abc import Iterator

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack

STACKING = "Frame stacking is not part of the export: stack the raw frames as in training, and pass the stack."
_ACTION_WRAPPER = "The environment has an action wrapper, which is not part of the export. Apply it to the output."
_ZOO_WRAPPERS = "ActionSmoothingWrapper", "HistoryWrapper", "HistoryWrapperObsDict", "FrameSkip"


def stacks_frames(env: VecEnv | None) -> bool:
    """Tell whether a ``VecFrameStack`` is among the wrappers."""
    return any(isinstance(wrapper, VecFrameStack) for wrapper in vec_wrappers(env))


def wrapper_caveats(env: VecEnv) -> list[str]:
    """Return a sentence for each wrapper that the user must apply around the graph."""
    caveats = [STACKING] if stacks_frames(env) or _is_wrapped(env, gym.wrappers.FrameStackObservation) else []
    if _is_wrapped(env, gym.ActionWrapper):
        caveats.append(_ACTION_WRAPPER)
    return caveats + [
        f"The environment's {wrapper.__name__} is not part of the export. Apply it around the graph."
        for wrapper in _stateful_wrappers()
        if _is_wrapped(env, wrapper)
    ]


def vec_wrappers(env: VecEnv | None) -> Iterator[VecEnvWrapper]:
    """Yield the vectorised wrappers, the outermost first."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def _stateful_wrappers() -> list[type[gym.Wrapper]]:
    zoo = sys.modules.get("rl_zoo3.wrappers")  # slow to import, and loaded already if one of them is in use
    return [gym.wrappers.NormalizeObservation, *(getattr(zoo, name) for name in _ZOO_WRAPPERS if hasattr(zoo, name))]


def _is_wrapped(env: VecEnv, wrapper: type[gym.Wrapper]) -> bool:
    with contextlib.suppress(OSError, EOFError, NotImplementedError):  # a closed SubprocVecEnv cannot tell
        return any(env.env_is_wrapped(wrapper))
    return False
