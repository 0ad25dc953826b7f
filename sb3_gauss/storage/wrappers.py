"""What the wrappers between an environment and a policy did in training. Archives hold pickles of these classes."""

from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd


@dataclass
class Normalization:
    """``(observation - mean) / sqrt(var + epsilon)``, limited to ``clip`` on both sides."""

    moments: RunningMeanStd
    epsilon: float
    clip: float = np.inf
    key: str | None = None  # of a Dict observation
    raw_space: spaces.Box | None = None  # of the observations that it takes, if that is not the policy's space
    spread: float = 0.0  # how far one environment's own statistics are from these, in standard deviations


@dataclass
class Rescaling:
    """Gymnasium's ``RescaleAction``, which takes actions in ``outer`` and gives them in ``inner``."""

    outer: spaces.Box
    inner: spaces.Box


@dataclass
class Wrappers:
    """The wrappers that may change observations or actions, but for ``VecNormalize``, which has its own file."""

    #: Each ``NormalizeObservation`` and ``RescaleAction`` that can be folded in, in the order in which they act.
    normalizations: list[Normalization] = field(default_factory=list)
    rescalings: list[Rescaling] = field(default_factory=list)
    #: The names of the other wrappers, from the environment to the policy.
    left_out: list[str] = field(default_factory=list)
    #: The images that SB3 transposed, or None if that is not known. The key None is an observation that is no Dict.
    channels_last: set[str | None] | None = None
    #: Whether all wrappers are known. The environments of a closed ``SubprocVecEnv``, for one, cannot be asked.
    complete: bool = False
