"""The statistics of the observations. They live in the policy, so they are saved and loaded with it."""

import math
from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_gauss.keys import n_rows, split_keys
from sb3_gauss.networks.normalizer import NormalizerOptions, Standardization, Standardizations
from sb3_gauss.networks.persistence import input_weights, persistence
from sb3_gauss.networks.robust import mean_and_std

_MAX_ROWS, _MIN_ROWS, _MAX_NUMBERS = 2048, 32, 2**19  # the size of the sample
_NEWS = 0.01  # the statistics are worth computing again once their count has grown by this share
_NOISE = 1e-4  # an input that varies by less may be only noise. VecNormalize divides by no less either
_TINY = 0.01  # bounds or a whole observation below this size show that the units are tiny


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


def _default_scale(std: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return what to divide an input by: its std, unless that is as small as noise.

    The scale is smallest for a std of ``_NOISE``. Below that it rises again, up to 1 for a constant: the network has
    seen next to nothing of such an input, so a later offset in it must not be amplified.

    :param size: the most that the input could vary by, judging by its bounds and by the whole observation
    """
    unit = np.where(size > 0, np.minimum(size / _TINY, 1), 1)
    return std + np.square(_NOISE * unit) / np.maximum(std, _NOISE**2 * unit)


class ObservationStatistics(nn.Module):
    """Keeps a uniform sample of all observations so far, and derives a centre and a scale for each input from it.

    Unlike running sums, a sample shows its outliers. Its shape is ``[rows, 2, width]``: each row holds all normalised
    keys, flattened, of an observation and of its neighbour in time.
    """

    #: The keys that VecNormalize has scaled. What it left small is noise, so they are never amplified.
    scaled_outside: Collection[str | None] = ()

    def __init__(self, options: NormalizerOptions) -> None:
        super().__init__()
        self.options = options
        self.frozen = options.frozen or not options.shapes
        edges = [0, *accumulate(math.prod(shape) for shape in options.shapes.values())]
        self._columns = {key: slice(*edge) for key, edge in zip(options.shapes, pairwise(edges), strict=True)}
        self.width = edges[-1]
        self.capacity = min(max(_MAX_NUMBERS // max(self.width, 1), _MIN_ROWS), _MAX_ROWS)
        self.clear()

    def clear(self) -> None:
        """Forget all observations."""
        self._start_from(np.zeros((0, 2, self.width), np.float32), count=0, used=0)

    def _start_from(self, sample: np.ndarray, count: int, used: int) -> None:
        self._sample, self._sampled = sample, count  # and the number of observations that it was drawn from
        self._pending: list[np.ndarray] = []  # later observations, as single rows
        self._used = used  # the count when the statistics were last put to use

    @property
    def count(self) -> int:
        """How many observations have been counted."""
        return self._sampled + len(self._pending)

    @property
    def has_news(self) -> bool:
        """Whether enough has been counted since :meth:`mark_used` to change the statistics."""
        return not self.frozen and self.count > (1 + _NEWS) * self._used

    def mark_used(self) -> None:
        """Record that the present statistics have been put to use."""
        self._used = self.count

    def observe(self, observations: Any, neighbours: Any = None) -> None:
        """Count a batch of raw observations: an array, or a dict of them.

        :param neighbours: for each, the one a step before or after it. Without them, every input counts as lasting
        """
        size = n_rows(observations)
        rows = np.empty((size, 2, self.width), np.float32)
        for side, batch in enumerate((observations, observations if neighbours is None else neighbours)):
            parts = split_keys(batch)
            for key, columns in self._columns.items():
                if key not in parts:
                    raise ValueError(f"The observations lack {key!r}. The normaliser needs the critic's keys: add it.")
                rows[:, side, columns] = parts[key].reshape(size, columns.stop - columns.start)
        if len(self._pending) + size < self.capacity:
            self._pending.extend(rows)
        else:
            self._start_from(self._merged(rows), self.count + size, self._used)

    def _merged(self, *batches: np.ndarray) -> np.ndarray:
        """Return a uniform sample of all that has been counted, and of further ``batches``."""
        pending = np.reshape(self._pending, (len(self._pending), 2, self.width))
        new = np.concatenate([pending, *batches], dtype=np.float32)
        total = self._sampled + len(new)
        if total <= self.capacity or not len(new):
            return np.concatenate([self._sample, new])
        random = np.random.default_rng(self._sampled)  # it needs no state, and leaves the run's generators alone
        n_new = int(self.capacity * len(new) / total + random.random())
        kept = random.permutation(len(self._sample))[: self.capacity - n_new]
        return np.concatenate([self._sample[kept], new[random.permutation(len(new))[:n_new]]])

    def assume_normal(self, mean: Mapping[str | None, Any], std: Mapping[str | None, Any], count: float) -> None:
        """Start from running moments, by making up a sample of a normal distribution that has them."""
        size = min(round(count), self.capacity)
        scores = th.special.ndtri((th.arange(size, dtype=th.float64) + 0.5) / size).numpy()
        scores /= scores.std() if size > 1 else 1
        columns = [np.ravel(mean[key]) + np.outer(scores, std[key]) for key in self.options.shapes]
        rows = np.concatenate(columns, axis=1, dtype=np.float32)
        self._start_from(np.stack([rows, rows], axis=1), round(count), round(count))

    def standardizations(self) -> Standardizations:
        """Return the centre and the scale of each key. The scale of an input with a low weight is wider."""
        sample = self._merged()
        mean, std = mean_and_std(sample[:, 0])
        scale = self._scales(std, whole_size=np.hypot(mean, std).max())
        if self.options.weighted:
            heard = std > scale / 2  # an input that is left small drowns no other
            standardized = (sample[..., heard] - mean[heard]) / scale[heard]
            scale[heard] /= input_weights(persistence(standardized[:, 0], standardized[:, 1]))
        return {
            key: Standardization(*(x[self._columns[key]].reshape(shape) for x in (mean, scale, std > 0)))
            for key, shape in self.options.shapes.items()
        }

    def _scales(self, std: np.ndarray, whole_size: float) -> np.ndarray:
        options, scale = self.options, np.empty_like(std)
        for key, columns in self._columns.items():
            if key in options.min_std:
                scale[columns] = np.maximum(std[columns], np.ravel(options.min_std[key]))
            elif key in self.scaled_outside:
                scale[columns] = np.maximum(std[columns], 1)
            else:
                width = options.widths[key].ravel()
                size = np.where(width > 0, np.minimum(width, whole_size), whole_size)
                scale[columns] = _default_scale(std[columns], size)
        return np.where(scale > 1e-30, scale, 1)

    def get_extra_state(self) -> th.Tensor:
        """Return two columns, for the observations and their neighbours. Each starts with the two counts."""
        counts = as_float32_terms([self.count, self._used]).reshape(6, 1).expand(6, 2)
        return th.cat([counts, th.from_numpy(self._merged()).transpose(1, 2).reshape(-1, 2)])

    def set_extra_state(self, state: th.Tensor) -> None:
        counts, sample = state[:6, 0].reshape(3, 2), state[6:].float().numpy(force=True)
        count, used = abs(from_float32_terms(counts)).round().tolist()  # an evolution strategy may have added noise
        if len(sample) % max(self.width, 1):
            raise ValueError(
                "The saved observation statistics are of other keys. Use the saved normalize_observations."
            )
        rows = len(sample) // max(self.width, 1)
        sample = sample.reshape(rows, self.width, 2).swapaxes(1, 2).copy()
        self._start_from(sample, int(count) if rows == self.capacity else rows, int(used))
