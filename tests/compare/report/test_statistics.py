import numpy as np
import pytest
from scipy import stats

from sb3_gauss.compare.report import statistics

A, B = np.array([1.0, 2.0, 3.0]), np.array([0.0, 1.0, 2.0])


def test_t_intervals_match_the_tables():
    assert statistics.mean(A) == (2, pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3))
    margin = 2.7764 * (2 / 3) ** 0.5  # equal spreads: four degrees of freedom
    assert statistics.difference(A, B) == (1, pytest.approx((1 - margin, 1 + margin), abs=1e-3))
    margin = 4.3027 / 3**0.5  # one side without spread: Welch leaves two
    assert statistics.difference(A, np.zeros(3)) == (2, pytest.approx((2 - margin, 2 + margin), abs=1e-3))


def test_equal_seeds_give_a_point_not_nan():
    top = np.full(3, 500.0)
    assert statistics.mean(top) == (500, (500, 500))
    assert statistics.difference(top, top) == (0, (0, 0))
    assert statistics.interquartile_mean([top], [top]) == (0, (0, 0))


def test_two_seeds_give_no_interval():
    assert statistics.mean(A[:2]) == (1.5, None)
    assert statistics.difference(A, B[:2]) == (1.5, None)
    assert statistics.interquartile_mean([A, B[:2]]).interval is None
    assert statistics.probability_of_improvement([A], [B[:2]]).interval is None


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert statistics.interquartile_mean([np.array([-99.0, 1, 2, 3]), np.array([4.0, 5, 6, 999])]).value == 3.5


def test_the_probability_of_improvement_counts_pairs_per_task():
    other = np.array([5.0, 6.0])
    assert statistics.probability_of_improvement([A, other], [B, A]).value == pytest.approx((7 / 9 + 1) / 2)


def test_the_bootstrap_is_stratified():
    """Tasks differ, but seeds do not: pooled resampling would find a spread where there is none."""
    assert statistics.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, (0.5, 0.5))


def test_the_interquartile_means_interval_has_about_its_coverage_with_three_seeds(monkeypatch):
    """The percentile bootstrap covers about 85% here."""
    monkeypatch.setattr(statistics, "RESAMPLES", 300)
    rng = np.random.default_rng(0)
    intervals = [statistics.interquartile_mean(list(rng.normal(size=(2, 3)))).interval for _ in range(200)]
    assert 0.92 < np.mean([low < 0 < high for low, high in intervals]) < 0.995


def test_where_nothing_is_trimmed_the_aggregate_agrees_with_welch():
    assert statistics.interquartile_mean([A * 3], [B]).interval == pytest.approx(
        stats.ttest_ind(A * 3, B, equal_var=False).confidence_interval(), abs=0.15
    )


@pytest.mark.parametrize("seeds", [3, 4, 5])
def test_the_probability_of_improvement_excludes_a_half_when_the_exact_test_does(seeds):
    for shift in range(seeds + 1):
        x, y = np.arange(seeds) + shift - 0.5, np.arange(seeds)
        low, _ = statistics.probability_of_improvement([x], [y]).interval
        assert (low > 0.5) == (stats.mannwhitneyu(x, y, method="exact").pvalue < 0.05)


def test_a_rate_is_neither_certain_nor_outside_its_range():
    always, never = (statistics.rate([np.full(3, value)], 30) for value in (1.0, 0.0))
    wilson = 30 / (30 + 1.96**2)
    assert always == (1, pytest.approx((wilson, 1), abs=1e-4))
    assert statistics.rate_difference(always, never) == (1, pytest.approx((1 - 2**0.5 * (1 - wilson), 1), abs=1e-4))
    assert statistics.rate([np.array([0.0, 1, 1])], 3000).interval == (0, 1)  # seeds differ, however many episodes
