"""Estimates with 95% intervals. Each array holds one score per seed.

The statistics across tasks are those of Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". Their percentile bootstrap is far too narrow with three to five seeds, so it is not used as is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
RESAMPLES = 5000


class Estimate(NamedTuple):
    """A value and its interval, which is None when there are fewer than ``MIN_SEEDS`` seeds."""

    value: float
    interval: tuple[float, float] | None = None


def mean(*tasks: np.ndarray) -> Estimate:
    """The mean, or the mean of several tasks' means, with Student's t interval."""
    return _weighted_means(tasks, [1 / len(tasks)] * len(tasks))


def difference(scores: np.ndarray, baseline: np.ndarray) -> Estimate:
    """The difference of the means, with Welch's interval: the two spreads need not be equal."""
    return _weighted_means([scores, baseline], [1, -1])


def rate(tasks: Sequence[np.ndarray], episodes: int) -> Estimate:
    """The mean of rates that were counted over ``episodes`` in all.

    Seeds that agree by chance, as when all succeed, give a t interval of no width. So it is widened to Wilson's.
    """
    value, interval = mean(*tasks)
    if interval is None:
        return Estimate(value)
    low, high = stats.binomtest(round(np.clip(value, 0, 1) * episodes), episodes).proportion_ci(method="wilson")
    return Estimate(value, (max(0.0, min(interval[0], float(low))), min(1.0, max(interval[1], float(high)))))


def rate_difference(ours: Estimate, baseline: Estimate) -> Estimate:
    """The difference of two rates, with Newcombe's interval, which is made from their own."""
    value = ours.value - baseline.value
    if ours.interval is None or baseline.interval is None:
        return Estimate(value)
    below = np.hypot(ours.value - ours.interval[0], baseline.interval[1] - baseline.value)
    above = np.hypot(ours.interval[1] - ours.value, baseline.value - baseline.interval[0])
    return Estimate(value, (value - float(below), value + float(above)))


def interquartile_mean(tasks: Sequence[np.ndarray], baselines: Sequence[np.ndarray] = ()) -> Estimate:
    """The mean of the middle half of all runs, minus that of ``baselines`` if given. Scores must share one scale.

    The interval is Student's t around the standard error of a bootstrap, in which every task keeps its number of
    seeds. With one task of three seeds, where nothing is trimmed, that is the interval of ``mean`` or ``difference``.
    """

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        groups = [group for group in (samples[: len(tasks)], samples[len(tasks) :]) if group]
        ours, *theirs = (stats.trim_mean(np.concatenate(group, axis=axis), 0.25, axis=axis) for group in groups)
        return ours - sum(theirs)

    samples = [*tasks, *baselines]
    value, seeds = float(statistic(*samples)), min(map(len, samples))
    if seeds < MIN_SEEDS:
        return Estimate(value)
    # A fixed seed, so that a folder always gives the same report.
    result = stats.bootstrap(samples, statistic, n_resamples=RESAMPLES, method="percentile", axis=-1, rng=0)
    error = result.standard_error * np.sqrt(seeds / (seeds - 1))  # corrects the bootstrap variance's small-sample bias
    return _t_interval(value, error, [sample.var(ddof=1) / len(sample) for sample in samples], samples)


def probability_of_improvement(tasks: Sequence[np.ndarray], baselines: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run beats a run of the baseline on a task picked at random. A tie counts as half.

    The interval holds the chances that a score test would not reject, with Hanley and McNeil's variance and a
    continuity correction. A bootstrap would be certain whenever a few runs all beat a few others.
    """
    n, m = (np.array([len(sample) for sample in side]) for side in (tasks, baselines))
    wins = [np.mean(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(tasks, baselines, strict=True)]
    value = float(np.mean(wins))
    if min(*n, *m) < MIN_SEEDS:
        return Estimate(value)
    p = np.linspace(0, 1, 10_001)[:, None]
    variances = p * (1 - p) * (1 + ((n + m) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))) / (n * m)
    margin = (stats.norm.ppf(0.975) * np.sqrt(variances.sum(axis=1)) + np.mean(0.5 / (n * m))) / len(tasks)
    plausible = p[np.abs(p[:, 0] - value) <= margin]
    return Estimate(value, (float(plausible.min()), float(plausible.max())))


def _weighted_means(samples: Sequence[np.ndarray], weights: Sequence[float]) -> Estimate:
    value = float(np.dot(weights, [sample.mean() for sample in samples]))
    if min(map(len, samples)) < MIN_SEEDS:
        return Estimate(value)
    variances = np.square(weights) * [sample.var(ddof=1) / len(sample) for sample in samples]
    return _t_interval(value, np.sqrt(variances.sum()), variances.tolist(), samples)


def _t_interval(value: float, error: float, variances: list[float], samples: Sequence[np.ndarray]) -> Estimate:
    """The degrees of freedom are Welch and Satterthwaite's, from the variance that each sample contributes."""
    if not sum(variances):  # every seed may reach the task's maximum
        return Estimate(value, (value, value))
    shares = np.divide(variances, sum(variances))
    freedom = 1 / np.sum(shares**2 / [len(sample) - 1 for sample in samples])
    margin = float(stats.t.ppf(0.975, freedom) * error)
    return Estimate(value, (value - margin, value + margin))
