"""The running mean and variance of observations. They live in the policy, so they are saved and loaded with it."""

import math
import warnings
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

_BATCH = 256  # rows are merged in batches of this size, because outliers cannot be recognised in fewer
_MAX_PENDING = 2**23  # the most numbers to hold back for a batch: 256 float images could take gigabytes
_OUTLIER = 30.0  # standard deviations
_RARE = 0.05  # the share of a batch that may be outliers, on each side


def as_float32_terms(values: Any) -> th.Tensor:
    """Return three float32 tensors, stacked, whose sum is exactly ``values``. Apple's MPS cannot load a float64."""
    terms, rest = [], np.asarray(values, dtype=np.float64)
    for _ in range(3):
        terms.append(rest.astype(np.float32))
        rest = rest - terms[-1]
    return th.tensor(np.stack(terms))


def from_float32_terms(terms: th.Tensor) -> np.ndarray:
    """Undo :func:`as_float32_terms`."""
    return terms.numpy(force=True).sum(0, dtype=np.float64)


def is_constant(moments: RunningMeanStd) -> np.ndarray:
    """Return which dimensions have not varied by more than rounding, whatever their units."""
    return np.sqrt(moments.var) <= 1e-12 * np.abs(moments.mean) + 1e-30


def _limit_outliers(rows: np.ndarray, earlier: RunningMeanStd) -> np.ndarray:
    """Clip values that are far from all others. One spike would otherwise inflate the variance for the whole run."""
    usual, trim = earlier.copy(), math.ceil(_RARE * len(rows))
    if len(rows) > 2 * trim:
        usual.update(np.sort(rows, axis=0)[trim:-trim])
    if usual.count < 10:
        return rows
    reach = np.where(is_constant(usual), np.inf, _OUTLIER * np.sqrt(usual.var))
    return rows.clip(usual.mean - reach, usual.mean + reach)


class RunningMoments(nn.Module):
    """The mean and variance of one Box, in float64. ``name`` is what a warning calls the Box."""

    def __init__(self, shape: tuple[int, ...], name: str = "the observation") -> None:
        super().__init__()
        self.name = name
        self.reset(RunningMeanStd(epsilon=0, shape=shape))  # no prior, which would swamp a small variance

    def reset(self, moments: RunningMeanStd) -> None:
        """Forget all observations, and start from ``moments``."""
        self._merged = moments
        self._pending: list[np.ndarray] = []  # single rows
        # The value of each dimension that has been constant apart from rare spikes, and NaN for the others.
        self._constants: np.ndarray | None = None

    @property
    def count(self) -> float:
        """How many observations have been counted."""
        return self._merged.count + len(self._pending)

    def observe(self, batch: np.ndarray) -> None:
        """Count a batch of observations."""
        rows = len(self._pending) + len(batch)
        if rows < _BATCH and rows * self._merged.mean.size <= _MAX_PENDING:
            self._pending.extend(batch.copy())
        else:
            self._warn_of_spikes(batch)
            self._merged, self._pending = self.moments(batch), []

    def _warn_of_spikes(self, batch: np.ndarray) -> None:
        """Name each dimension that starts to vary, but on a far smaller scale than an earlier spike.

        A spike in a constant dimension cannot be clipped: there is no scale to measure it by, and it may be a rare
        signal, such as a contact. Only the dimension's later values show that it has inflated the variance.
        """
        if self._constants is not None and np.isnan(self._constants).all():
            return
        rows = np.array([*self._pending, *batch], dtype=np.float64)
        constants = np.median(rows, axis=0) if self._constants is None else self._constants
        varies = (rows != constants).mean(axis=0) > _RARE
        scale = np.sqrt(np.square(rows - constants).mean(axis=0))
        hidden = varies & (_OUTLIER * scale < np.sqrt(self._merged.var))
        if self._constants is not None and hidden.any():
            warnings.warn(
                f"The elements {np.flatnonzero(hidden)[:20].tolist()} of {self.name} were constant apart from a spike. "
                "They now vary, but the spike has inflated their std so much that the policy hardly sees it. Clip the "
                "spike in the environment, or call policy.fit_normalizer with typical observations.",
                stacklevel=2,
            )
        self._constants = np.where(varies, np.nan, constants)

    def moments(self, *more: np.ndarray) -> RunningMeanStd:
        """Return the moments of all that has been observed, and of ``more`` batches."""
        moments = self._merged.copy()
        if batches := [np.array(self._pending), *more] if self._pending else more:
            moments.update(_limit_outliers(np.concatenate(batches, dtype=np.float64), self._merged))
        return moments

    def get_extra_state(self) -> th.Tensor:
        moments = self.moments()
        return as_float32_terms([moments.mean, np.sqrt(moments.var), np.full_like(moments.mean, moments.count)])

    def set_extra_state(self, state: th.Tensor) -> None:
        mean, std, count = from_float32_terms(state)  # an evolution strategy may have made any of them negative
        moments = RunningMeanStd(epsilon=abs(float(count.flat[0])), shape=mean.shape)
        moments.mean, moments.var = mean, np.square(std)
        self.reset(moments)


class ObservationStatistics(nn.Module):
    """The moments of each normalised key. The key None stands for an observation that is not a Dict."""

    def __init__(self, shapes: dict[str | None, tuple[int, ...]], frozen: bool) -> None:
        super().__init__()
        self.frozen = frozen or not shapes
        self.by_key = {
            key: RunningMoments(shape, "the observation" if key is None else f"the observation's key {key!r}")
            for key, shape in shapes.items()
        }
        self.parts = nn.ModuleList(self.by_key.values())  # a key need not be a valid module name

    @property
    def count(self) -> float:
        """How many observations have been counted."""
        return next((part.count for part in self.by_key.values()), 0)

    def observe(self, observations: Any) -> None:
        """Count a batch of raw observations: an array, or a dict of them."""
        if isinstance(observations, dict) and (missing := [key for key in self.by_key if key not in observations]):
            raise ValueError(f"The observations lack {missing}. The normaliser needs the critic's keys too: add them.")
        for key, part in self.by_key.items():
            part.observe(observations if key is None else observations[key])

    def clear(self) -> None:
        """Forget all observations."""
        for part in self.by_key.values():
            part.reset(RunningMeanStd(epsilon=0, shape=part.moments().mean.shape))
