import numpy as np
import pytest

from sb3_gauss.compare import statistics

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
    assert statistics.probability_of_improvement([top], [top]) == (0.5, (0.5, 0.5))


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


def test_the_bootstraps_interval_has_about_its_coverage(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 300)
    rng = np.random.default_rng(0)
    intervals = [statistics.interquartile_mean(list(rng.normal(size=(3, 10)))).interval for _ in range(200)]
    assert 0.87 < np.mean([low < 0 < high for low, high in intervals]) < 0.99
