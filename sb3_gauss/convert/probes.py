"""Synthetic observations, on which a converted or exported policy is compared with its original."""

import copy
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_gauss.networks.scaling import has_bounds
from sb3_gauss.networks.statistics import ObservationStatistics

TOLERANCE = 1e-5  # of an action's range
N_PROBES = 64


def policy_moments(statistics: ObservationStatistics) -> dict[str | None, RunningMeanStd]:
    """Return the centre and the scale of each key that a policy has statistics of, as ``VecNormalize`` keeps them."""
    moments = {}
    for key, part in statistics.standardizations().items() if statistics.count else ():
        moments[key] = RunningMeanStd()
        moments[key].mean, moments[key].var = part.centre, np.square(part.scale)
    return moments


def probe_observations(
    parts: Mapping[str | None, spaces.Space], moments: Mapping[str | None, RunningMeanStd]
) -> dict[str | None, np.ndarray]:
    """Return a batch of observations for each part of the space.

    Where ``moments`` are known, the batch follows them. Far from the data, actions saturate, which would hide errors.
    """
    rng = np.random.default_rng(0)
    return {key: _probe(space, moments.get(key), rng) for key, space in parts.items()}


def _probe(space: spaces.Space, moments: RunningMeanStd | None, rng: np.random.Generator) -> np.ndarray:
    if not isinstance(space, spaces.Box) or (moments is None and not np.issubdtype(space.dtype, np.floating)):
        space = copy.deepcopy(space)  # do not reseed the user's space
        space.seed(0)
        return np.stack([space.sample() for _ in range(N_PROBES)])
    noise = rng.standard_normal((N_PROBES, *space.shape))
    if moments is None:
        batch = np.clip(0, space.low, space.high) + noise * np.minimum(space.high / 4 - space.low / 4, 1)
    else:
        noise[-2:] *= 10  # outliers, which reach the normaliser's clip
        batch = moments.mean + noise * np.sqrt(moments.var.clip(min=0))
    return batch.clip(space.low, space.high).astype(space.dtype)


def action_range(space: spaces.Box, actions: np.ndarray) -> np.ndarray:
    """Return the scale for errors in each dimension: its width, or if it is unbounded the size of the actions."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    return np.where(has_bounds(space).reshape(space.shape), high - low, np.abs(actions).max(0).clip(min=1))
