"""What all figures share: an arm's colour, the layout of panels, and the files."""

import contextlib
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_gauss.compare.report.results import Results
from sb3_gauss.storage.files import atomic_path

# Okabe and Ito's colours for colour-blind readers, without the yellow, which is faint on white.
COLORS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7")
DASHES = ("-", "--", ":", "-.")
PANEL_WIDTH, PANEL_HEIGHT, LINE_HEIGHT = 4.6, 3.3, 0.22  # inches
# Do not parse users' names as formulas. Embed TrueType fonts in PDFs, as journals require.
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}


def arm_style(results: Results, arm: str) -> dict[str, Any]:
    """Return an arm's colour and line style.

    They follow the order in which arms were added to the folder, so a new arm or another baseline does not change them.
    """
    dash, color = divmod(list(results.folder.seeds).index(arm), len(COLORS))
    return {"color": COLORS[color], "linestyle": DASHES[dash % len(DASHES)]}


def short(name: str, length: int = 60) -> str:
    """Cut a name that would not fit in a figure."""
    return name if len(name) <= length else name[: length - 1] + "…"


def panels(results: Results, count: int, columns: int, arms: Sequence[str], caption: str) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of ``count`` panels, over a legend of ``arms`` and a caption."""
    rows, width = math.ceil(count / columns), max(PANEL_WIDTH * columns, 7.0)
    labels = [short(arm) for arm in arms]
    legend_columns = max(1, min(len(labels), int(width / (0.8 + 0.1 * max(map(len, labels), default=0)))))
    lines = textwrap.wrap(caption, int(16 * width))
    footer = LINE_HEIGHT * (math.ceil(len(labels) / legend_columns) + len(lines) + 1)
    height = PANEL_HEIGHT * rows + footer

    # The margins are set by hand, in inches. Matplotlib's layout engines would take most of a large report's time.
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.9 / width, "right": 1 - 0.25 / width, "top": 1 - 0.4 / height}
    grid = figure.add_gridspec(rows, columns, bottom=(footer + 0.55) / height, wspace=0.25, hspace=0.42, **margins)
    handles = [Line2D([], [], **arm_style(results, arm)) for arm in arms]
    anchor = (0.5, LINE_HEIGHT * len(lines) / height)
    figure.legend(handles, labels, loc="lower center", bbox_to_anchor=anchor, ncols=legend_columns, frameon=False)
    figure.text(0.5, 0.1 / height, "\n".join(lines), ha="center", fontsize=8, color="0.35")
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply the report's Matplotlib style. Figures must be both made and saved within this context."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, folder: Path, name: str) -> None:
    """Write ``name.png`` and ``name.pdf``."""
    for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):  # without a date, the file is reproducible
        with atomic_path(folder / f"{name}.{kind}") as path:
            figure.savefig(path, format=kind, dpi=130, metadata=metadata)
