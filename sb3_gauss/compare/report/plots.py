"""The report's figures: the aggregate, learning curves, and what each algorithm logged."""

import math
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_gauss.compare.folder import SUCCESS, Record, file_name
from sb3_gauss.compare.report import statistics
from sb3_gauss.compare.report.figures import arm_style, panels, save, short, styled
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.section import label
from sb3_gauss.compare.report.statistics import MIN_SEEDS, Estimate

AXES = {"steps": "environment steps", "seconds": "wall time (s)"}
MAX_PANELS = 60
BAND = f"Line: mean over seeds. Band: its 95% interval, with {MIN_SEEDS} seeds or more."
SUCCESS_COLUMN = f"info/{SUCCESS}"


def write_figures(results: Results, folder: Path) -> dict[str, str]:
    """Write every figure as PNG and PDF. Return their titles by file name."""
    titles = {}
    with styled():
        for name, title, figure in figures(results):
            save(figure, folder, name)
            titles[name] = title
    return titles


def figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Yield the file name, the title and the figure of each that the runs have data for."""
    if results.common_envs():
        yield "aggregate", "Final scores", _aggregate(results)
    if any("eval_curve" in run for run in results.records):
        caption = "Deterministic evaluations; the last one is the score."
        yield "curves_eval", "Evaluations", _curves(results, "eval_curve", "steps", caption)
    caption = "Training episodes, with exploration."
    yield "curves_steps", "Training episodes against steps", _curves(results, "curve", "steps", caption)
    caption += " A line ends with its fastest seed. Times compare arms only if all ran on one idle machine."
    yield "curves_seconds", "Training episodes against wall time", _curves(results, "curve", "seconds", caption)
    for env in results.envs[:MAX_PANELS]:
        runs = [run for arm in results.arms for run in results.runs(arm, env, "done")]
        keys = {key for run in runs for key in run.get("log", ())} - {"steps"}
        if keys:
            order = sorted(keys, key=lambda key: (key != "train/std", "kl" not in key, "loss" not in key, key))
            yield f"training_{file_name(env)}", f"Training log on {env}", _training_log(results, env, order)


def mean_curve(
    runs: list[Record], axis: str, kind: str = "curve", column: str = "returns", absent: float | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a grid, and each run's values on it as ``[runs, points]``. The grid spans what every run covers.

    :param absent: the value in a run that lacks the column, or None to leave that run out
    """
    curves = []
    for run in runs:
        steps = run.get(kind, {}).get(axis, [])
        blank = [absent if "metrics" in run else None] * len(steps)  # earlier releases recorded returns alone
        points = np.array([steps, run.get(kind, {}).get(column, blank)], dtype=float)
        finite = np.isfinite(points[1])
        if finite.any():
            curves.append(points[:, finite])
    if not curves:
        return None
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]).clip(first, max(first, last)))
    grid = grid if len(grid) <= 100 else np.linspace(first, last, 100)
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])


def _grid_columns(n_panels: int) -> int:
    """Put up to three panels in one row, and more in a square."""
    return n_panels if n_panels <= 3 else math.ceil(math.sqrt(n_panels))


def _curves(results: Results, kind: str, axis: str, caption: str) -> Figure:
    """Draw a panel for each task's return, and one for each of its metrics."""
    by_env = [[(env, None), *((env, name) for name in results.metrics(env))] for env in results.envs]
    cells = [cell for row in by_env for cell in row]
    if len(cells) > MAX_PANELS:
        cells, caption = cells[:MAX_PANELS], f"{caption} The first {MAX_PANELS} panels only."
    columns = _grid_columns(len(cells))
    if len(set(map(len, by_env))) == 1 and 1 < len(by_env[0]) <= 4:
        columns = len(by_env[0])  # a row per task
    figure, grid = panels(results, len(cells), columns, results.arms, f"{caption} {BAND}")
    for axes, (env, metric) in zip(grid, cells, strict=True):
        _draw_arms(axes, results, env, kind, axis, f"info/{metric}" if metric else "returns")
        axes.set(title=textwrap.fill(env, 45), ylabel=short(label(metric), 35) if metric else "return")
    return figure


def _training_log(results: Results, env: str, keys: list[str]) -> Figure:
    caption = (
        f"{short(env)}. Line: mean over seeds. Band: lowest to highest seed. An arm appears where its algorithm logs "
        "that key. Losses depend on the algorithm and on reward scaling: compare their shapes, not their sizes."
    )
    figure, grid = panels(results, len(keys), _grid_columns(len(keys)), results.arms, caption)
    for axes, key in zip(grid, keys, strict=True):
        _draw_arms(axes, results, env, "log", "steps", key)
        axes.set_title(key)
        low, high = axes.dataLim.intervaly
        if low > 0 and high > 100 * low:  # one arm's loss may be thousands of times another's
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # the default is a formula
    return figure


def _draw_arms(axes: Axes, results: Results, env: str, kind: str, axis: str, column: str) -> None:
    given = any(column in run.get(kind, ()) for run in results.records if run["env"] == env)
    absent = 0.0 if column == SUCCESS_COLUMN and given else None  # some environments give it only on a success
    for arm in results.arms:
        runs = results.runs(arm, env, "done")
        curve = mean_curve(runs, axis, kind, column, absent)
        if curve is None:
            continue
        (grid, values), style = curve, arm_style(results, arm)
        axes.plot(grid, values.mean(axis=0), marker="o" if len(grid) == 1 else "", label=arm, **style)
        if kind == "log":
            band = np.array([values.min(axis=0), values.max(axis=0)])
        elif len(values) < MIN_SEEDS:
            continue
        elif kind == "eval_curve" and column == SUCCESS_COLUMN:
            episodes = len(values) * runs[0]["config"]["eval_episodes"]
            band = np.array([statistics.rate([seeds], episodes).interval for seeds in values.T]).T
        else:
            band = np.array([statistics.mean(seeds).interval for seeds in values.T]).T
        band = band.clip(0, 1) if column == SUCCESS_COLUMN else band
        axes.fill_between(grid, band[0], band[1], color=style["color"], alpha=0.12, lw=0)
    if not axes.lines:
        axes.text(0.5, 0.5, "nothing was recorded", ha="center", transform=axes.transAxes)
    if column == SUCCESS_COLUMN:
        axes.set_ylim(-0.03, 1.03)
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(AXES[axis])
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _aggregate(results: Results) -> Figure:
    """Draw a row for each arm, and a panel for the return and for each metric."""
    envs, scores = results.common_envs(), results.across_tasks()
    columns: list[tuple[str, dict[str, Estimate | None]]]
    if len(envs) == 1:
        columns = [("mean return", {arm: results.mean_return(arm, envs[0]) for arm in scores})]
    else:
        columns = [
            ("normalised return, interquartile mean", {a: statistics.interquartile_mean(scores[a]) for a in scores})
        ]
    columns += [(label(m), {arm: results.metric(arm, envs, m) for arm in scores}) for m in results.metrics(*envs)]

    labels = [short(arm, 40) for arm in scores]
    size = max(6.0, 0.5 + 0.09 * max(map(len, labels)) + 3.2 * len(columns)), 1.3 + 0.32 * len(labels)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(grid, columns, strict=True):
        for row, (arm, estimate) in enumerate(estimates.items()):
            color = arm_style(results, arm)["color"]
            if estimate:
                axes.plot(estimate.value, row, "o", color=color, label=arm)
                ends = estimate.interval or ()
                axes.plot(ends, [row] * len(ends), color=color, lw=2.5, solid_capstyle="butt")
        axes.set_xlabel(short(title, 40))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="x", alpha=0.25)
    grid[0].set_yticks(range(len(labels)), labels)
    grid[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.suptitle(short(envs[0]) if len(envs) == 1 else f"Across {len(envs)} tasks")
    figure.supxlabel(f"Bars: 95% intervals over seeds, with {MIN_SEEDS} seeds or more.", fontsize=8, color="0.35")
    return figure
