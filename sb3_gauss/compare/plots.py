"""Learning curves: one panel per task, one line per arm."""

import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sb3_gauss.compare.folder import Record
from sb3_gauss.compare.results import Results
from sb3_gauss.storage.files import atomic_path

AXES = {"steps": "environment steps", "seconds": "wall time (s)"}
MAX_PANELS = 60
CAPTION = "Returns of training episodes, with exploration. Line: mean over seeds. Band: lowest to highest seed."
PANEL_WIDTH, PANEL_HEIGHT, LINE_HEIGHT = 4.6, 3.3, 0.22  # inches
# No formulas in users' names, and PDF fonts that journals accept.
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}


def mean_curve(runs: list[Record], axis: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a grid, and each run's returns on it as ``[runs, points]``. The grid spans what every run covers."""
    curves = [run["curve"] for run in runs if run["curve"]["returns"]]
    if not curves:
        return None
    first, last = max(curve[axis][0] for curve in curves), min(curve[axis][-1] for curve in curves)
    grid = np.linspace(first, last, 100) if first < last else np.array([first])
    return grid, np.array([np.interp(grid, curve[axis], curve["returns"]) for curve in curves])


def plot_curves(results: Results, axis: str, folder: Path) -> None:
    """Write ``curves_<axis>.png`` and ``curves_<axis>.pdf``."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _figure(results, axis)
        for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):  # the same runs, the same bytes
            with atomic_path(folder / f"curves_{axis}.{kind}") as path:
                figure.savefig(path, format=kind, dpi=130, metadata=metadata)


def _figure(results: Results, axis: str) -> Figure:
    envs = results.envs[:MAX_PANELS]
    columns = len(envs) if len(envs) <= 3 else math.ceil(math.sqrt(len(envs)))
    rows = math.ceil(len(envs) / columns)
    width = max(PANEL_WIDTH * columns, 7.0)
    labels = [arm if len(arm) <= 60 else arm[:59] + "…" for arm in results.arms]
    legend_columns = max(1, min(len(labels), int(width / (0.8 + 0.1 * max(map(len, labels))))))
    caption = CAPTION + (f" The first {MAX_PANELS} tasks only." if len(results.envs) > MAX_PANELS else "")
    if axis == "seconds":
        caption += "\nA line ends with its fastest seed. Times compare arms only if all ran on one idle machine."
    caption_lines = len(caption.splitlines())
    footer = LINE_HEIGHT * (math.ceil(len(labels) / legend_columns) + caption_lines + 1)
    height = PANEL_HEIGHT * rows + footer

    # Margins in inches: Matplotlib's layout engines would take most of a large report's time.
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.9 / width, "right": 1 - 0.25 / width, "top": 1 - 0.4 / height}
    grid = figure.add_gridspec(rows, columns, bottom=(footer + 0.55) / height, wspace=0.25, hspace=0.42, **margins)
    for index, env in enumerate(envs):
        _panel(figure.add_subplot(grid[index]), results, env, axis)
    handles = [Line2D([], [], **_line_style(index)) for index in range(len(labels))]
    anchor = (0.5, LINE_HEIGHT * caption_lines / height)
    figure.legend(handles, labels, loc="lower center", bbox_to_anchor=anchor, ncols=legend_columns, frameon=False)
    figure.text(0.5, 0.1 / height, caption, ha="center", fontsize=8, color="0.35")
    return figure


def _panel(axes: Axes, results: Results, env: str, axis: str) -> None:
    for index, arm in enumerate(results.arms):
        if curve := mean_curve(results.runs(arm, env, "done"), axis):
            (grid, returns), style = curve, _line_style(index)
            axes.plot(grid, returns.mean(axis=0), marker="o" if len(grid) == 1 else "", **style)
            axes.fill_between(grid, returns.min(axis=0), returns.max(axis=0), color=style["color"], alpha=0.12, lw=0)
    if not axes.lines:
        axes.text(0.5, 0.5, "no training episode was recorded", ha="center", transform=axes.transAxes)
    axes.set(title=textwrap.fill(env, 45), xlabel=AXES[axis], ylabel="return")
    axes.set_xlim(left=0)
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _line_style(index: int) -> dict[str, Any]:
    """The baseline is black. The others cycle through the colours, then through the dashes."""
    if index == 0:
        return {"color": "black", "linestyle": "-"}
    dash, color = divmod(index - 1, 10)
    return {"color": f"C{color}", "linestyle": ("-", "--", ":", "-.")[dash % 4]}
