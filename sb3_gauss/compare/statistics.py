"""Estimates with 95% intervals. Across tasks these follow Agarwal et al. 2021, "Deep Reinforcement Learning at the
Edge of the Statistical Precipice". Each array holds one score per seed.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
RESAMPLES = 5000


class Estimate(NamedTuple):
    """A value and its interval, which is None when there are fewer than ``MIN_SEEDS`` seeds."""

    value: float
    interval: tuple[float, float] | None = None


def mean(scores: np.ndarray) -> Estimate:
    """The mean, with Student's t interval. A bootstrap of three to five seeds would be much too narrow."""
    value = float(scores.mean())
    if len(scores) < MIN_SEEDS:
        return Estimate(value)
    margin = float(stats.t.ppf(0.975, len(scores) - 1) * scores.std(ddof=1) / np.sqrt(len(scores)))
    return Estimate(value, (value - margin, value + margin))


def difference(scores: np.ndarray, baseline: np.ndarray) -> Estimate:
    """The difference of the means, with Welch's interval: the two spreads need not be equal."""
    value = float(scores.mean() - baseline.mean())
    if min(len(scores), len(baseline)) < MIN_SEEDS:
        return Estimate(value)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # every seed may reach the task's maximum
        low, high = stats.ttest_ind(scores, baseline, equal_var=False).confidence_interval()
    return Estimate(value, (float(low), float(high)) if np.isfinite(low) else (value, value))


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs. The scores must be on one scale."""

    def statistic(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(tasks, axis=axis), 0.25, axis=axis)

    return _stratified_bootstrap(statistic, tasks)


def probability_of_improvement(tasks: Sequence[np.ndarray], baselines: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run beats a run of the baseline on a task picked at random. A tie counts as half."""

    def on_one_task(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        n, m = x.shape[-1], y.shape[-1]
        ranks = stats.rankdata(np.concatenate([x, y], axis=-1), axis=-1)
        return (ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m)  # Mann-Whitney's U over the pairs

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.mean(list(map(on_one_task, samples[: len(tasks)], samples[len(tasks) :])), axis=0)

    return _stratified_bootstrap(statistic, [*tasks, *baselines])


def _stratified_bootstrap(statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray]) -> Estimate:
    """SciPy resamples each of several samples on its own, so every task keeps its number of seeds."""
    value = float(statistic(*samples))
    if min(map(len, samples)) < MIN_SEEDS:
        return Estimate(value)
    # A fixed seed, so that a folder always gives the same report.
    result = stats.bootstrap(samples, statistic, n_resamples=RESAMPLES, method="percentile", axis=-1, rng=0)
    return Estimate(value, (float(result.confidence_interval.low), float(result.confidence_interval.high)))
