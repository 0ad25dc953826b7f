"""Write a folder's report: to the terminal, as Markdown, as LaTeX, as a CSV of the runs, and as figures."""

import csv
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from sb3_gauss.compare.folder import run_name
from sb3_gauss.compare.report import latex, markdown
from sb3_gauss.compare.report.plots import write_figures
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.section import Section
from sb3_gauss.compare.report.tables import sections
from sb3_gauss.storage.files import atomic_path

CSV_COLUMNS = (
    "arm",
    "env",
    "seed",
    "status",
    "score",
    "random_score",
    "steps",
    "wall_time",
    "cpu_time",
    "cpu",
    "error",
)


def report(folder: Path, baseline: str | None = None) -> None:
    """Print the report of ``folder``, and write its files there. A study that is still running is fine."""
    results = Results(folder, baseline)
    content = sections(results)
    _print([section for section in content if section.in_terminal])
    with atomic_path(folder / "table.tex") as path:
        path.write_text(latex.table(results), encoding="utf-8")
    with atomic_path(folder / "runs.csv") as path:
        _write_csv(results, path)
    figures = write_figures(results, folder)
    with atomic_path(folder / "report.md") as path:
        path.write_text(markdown.document(content, figures), encoding="utf-8")
    curves = "curves_eval.png" if "curves_eval" in figures else "curves_steps.png"
    print(f"Full report:     {folder / 'report.md'}\nLearning curves: {folder / curves}")


def _print(content: list[Section]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)  # an arm may be named [bold] or :fire:
    if not console.is_terminal:
        console.width = 160
    for section in content:
        console.print(section.title, style="bold")
        if section.rows:
            columns = [Column(name, overflow="fold") for name in section.header]  # never cut a name short
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in section.rows:
                table.add_row(*row)
            console.print(table)
        for note in section.notes:
            console.print(note, style="dim")
        console.print()


def _write_csv(results: Results, path: Path) -> None:
    def as_text(value: object) -> object:  # a spreadsheet would run these as formulas
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        metrics = results.metrics(*results.envs)
        writer.writerow([*CSV_COLUMNS, "run", *(f"info/{metric}" for metric in metrics)])
        for run in results.records:
            name = run_name((run["arm"], run["env"], run["seed"]))
            values = [results.value(run, metric) for metric in metrics]
            writer.writerow([*(as_text(run.get(column)) for column in CSV_COLUMNS), name, *values])
