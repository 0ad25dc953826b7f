"""The adapter between the head's normalised units and the environment's."""

from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from torch import nn

from sb3_gauss.distributions import ActionDistribution

Array = TypeVar("Array", np.ndarray, th.Tensor)

HUGE = 1e9  # a half-width beyond this stands for "no bound"
_INSIDE = 1 - 2.0**-24  # the last float32 before 1


def flat_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the Box's bounds as flat float64 arrays."""
    return space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()


def centre_and_half_width(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the half-width of a bounded Box, in its shape and in float64."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    return (high + low) / 2, (high - low) / 2


def has_bounds(space: spaces.Box) -> np.ndarray:
    """Return, per dimension, whether the Box gives a range that actions can be scaled by."""
    low, high = flat_bounds(space)
    return high / 2 - low / 2 <= HUGE


def unscale(u: Array, centre: Array, half_width: Array, low: Array, high: Array) -> Array:
    """Map [-1, 1] onto a Box, in NumPy or in torch. Rounding cannot take the result outside it."""
    return (centre + half_width * u).clip(low, high)


def _round_outward(bound: np.ndarray, direction: float) -> np.ndarray:
    """Return the nearest float32 that is not inside the Box, so that SB3's clip gives a float64 bound exactly."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
        return np.where(direction * rounded < direction * bound, np.nextafter(rounded, direction * np.inf), rounded)


def _constant(array: np.ndarray) -> th.Tensor:
    return nn.Buffer(th.tensor(array, dtype=th.float32), persistent=False)


class ActionScaling(nn.Module):
    """``action = centre + scale * u`` on the dimensions that can vary. Those with ``low == high`` are constants.

    ``centre`` and ``scale`` have one value per dimension of the flattened Box. If ``bounded``, u = -1 and u = 1 are
    exactly ``low`` and ``high``, and nothing else is.
    """

    def __init__(self, space: spaces.Box, centre: np.ndarray, scale: np.ndarray, bounded: bool) -> None:
        super().__init__()
        low, high = flat_bounds(space)
        self.shape = space.shape
        self.bounded = bounded
        self.varies = low < high
        self.size, self.has_constants = len(low), not self.varies.all()
        self.centre, self.scale = centre[self.varies], scale[self.varies]
        self.is_identity = not bounded and bool((self.centre == 0).all() and (self.scale == 1).all())
        self.log_scale = float(np.log(self.scale).sum())
        self.shift, self.gain = _constant(self.centre), _constant(self.scale)  # centre and scale as tensors
        self.low = _constant(_round_outward(low, -1)[self.varies])
        self.high = _constant(_round_outward(high, 1)[self.varies])
        self.constants = _constant(np.where(self.varies, 0, low))
        self.index = nn.Buffer(th.tensor(np.flatnonzero(self.varies)), persistent=False)

    def resolution(self) -> th.Tensor:
        """Return the spacing of float32 actions at the bounds, in normalised units."""
        return th.maximum(self.low.abs(), self.high.abs()) * th.finfo(th.float32).eps / self.gain

    def normalized_bounds(self) -> tuple[th.Tensor, th.Tensor]:
        """Return the Box's low and high bounds in normalised units."""
        return (self.low - self.shift) / self.gain, (self.high - self.shift) / self.gain

    def select(self, actions: th.Tensor) -> th.Tensor:
        """Return the dimensions that vary, ``[B, D]``, of a batch of the environment's actions."""
        if actions.dim() != 2 or len(self.shape) != 1:
            actions = actions.reshape(-1, self.size)
        return actions[:, self.index] if self.has_constants else actions

    def fill(self, values: th.Tensor, constant: float | None = None) -> th.Tensor:
        """Undo :meth:`select`. The other dimensions get ``constant``, or the Box's own values. The result is flat."""
        if not self.has_constants:
            return values
        others = self.constants if constant is None else th.full_like(self.constants, constant)
        return others.expand(values.shape[0], -1).index_copy(1, self.index, values)

    def to_env(self, u: th.Tensor) -> th.Tensor:
        """Map normalised actions to flat actions of the environment."""
        if self.bounded:
            low, high = self.low, self.high
            inside = unscale(u, self.shift, self.gain, low, high)
            return self.fill(th.where(u >= 1, high, th.where(u <= -1, low, inside)))
        return self.fill(u if self.is_identity else th.addcmul(self.shift, self.gain, u))

    def from_env(self, actions: th.Tensor) -> th.Tensor:
        """Map the environment's actions to normalised ones."""
        actions = self.select(actions).float()
        if self.is_identity:
            return actions
        u = (actions - self.shift) / self.gain
        if not self.bounded:
            return u
        # (bound - centre) / scale need not be 1 in float32, so a bound is recognised in the environment's units.
        return th.where(actions >= self.high, 1.0, th.where(actions <= self.low, -1.0, u.clamp(-_INSIDE, _INSIDE)))


class ScaledDistribution(Distribution):
    """A distribution over normalised actions, seen in the environment's units.

    The log-determinant of the scaling is added last, to point masses and densities alike. So no gradient depends on the
    environment's units.
    """

    def __init__(self, normalized: ActionDistribution, scaling: ActionScaling, sample_prob: float = 1.0) -> None:
        self.normalized = normalized
        self.scaling = scaling
        self.sample_prob = sample_prob
        self.distribution = normalized.distribution  # for KL divergences, which the scaling does not change

    def sample(self) -> th.Tensor:
        return self.scaling.to_env(self.normalized.sample())

    def mode(self) -> th.Tensor:
        return self.scaling.to_env(self.normalized.mode())

    def get_actions(self, deterministic: bool = False) -> th.Tensor:
        """Return the mode, or for each row a sample with the probability ``sample_prob`` and otherwise the mode."""
        actions = self.mode() if deterministic else self.sample()
        if deterministic or self.sample_prob == 1:
            return actions
        return th.where(th.rand_like(actions[:, :1]) < self.sample_prob, actions, self.mode())

    def _shift(self, value: th.Tensor, sign: int) -> th.Tensor:
        return value + sign * self.scaling.log_scale if self.scaling.log_scale else value

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self._shift(self.normalized.log_prob(self.scaling.from_env(actions)), -1)

    def entropy(self) -> th.Tensor:
        entropy = self.normalized.entropy()
        return entropy if entropy is None else self._shift(entropy, 1)

    def proba_distribution_net(self, latent_dim: int) -> nn.Module:
        return self.normalized.proba_distribution_net(latent_dim)

    def proba_distribution(self, *params: Any) -> "ScaledDistribution":
        self.distribution = self.normalized.proba_distribution(*params).distribution
        return self

    def actions_from_params(self, *params: Any, deterministic: bool = False) -> th.Tensor:
        return self.proba_distribution(*params).get_actions(deterministic)

    def log_prob_from_params(self, *params: Any) -> tuple[th.Tensor, th.Tensor]:
        actions = self.actions_from_params(*params)
        return actions, self.log_prob(actions)
