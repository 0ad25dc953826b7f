import pytest


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take longer than these tests' runs, and have tests of their own."""
    monkeypatch.setattr("sb3_gauss.compare.report.write_figures", lambda *args: {})
