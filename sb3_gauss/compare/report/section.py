"""A part of the report, as plain text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from sb3_gauss.compare.folder import SUCCESS
from sb3_gauss.compare.report.statistics import MIN_SEEDS, Estimate

TOO_FEW = f"Without brackets: too few seeds for an interval, which needs {MIN_SEEDS}."


@dataclass
class Section:
    """A title, a table if it has rows, and notes under it. The terminal leaves out the ``details``."""

    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    in_terminal: bool = True

    def show(self, estimate: Estimate | None, spec: str) -> str:
        """Format an estimate for a table cell. If it has no interval, add a note that explains why."""
        if estimate is None:
            return ""
        if estimate.interval is not None:
            return f"{estimate.value:{spec}} [{estimate.interval[0]:{spec}}, {estimate.interval[1]:{spec}}]"
        if TOO_FEW not in self.notes:
            self.notes.append(TOO_FEW)
        return f"{estimate.value:{spec}}"


def number_format(estimates: Iterable[Estimate | None], metric: str | None = None) -> str:
    """Return a format for a column, which shows at least three digits of its largest value."""
    largest = max((abs(estimate.value) for estimate in estimates if estimate), default=0.0) or 1.0
    return ".2f" if metric == SUCCESS else f".{max(0, 2 - math.floor(math.log10(largest)))}f"


def label(metric: str) -> str:
    """Return what tables and figures call a key of ``info``."""
    return "success rate" if metric == SUCCESS else metric
