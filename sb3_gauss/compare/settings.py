"""Set the arms' resolved settings side by side."""

from collections.abc import Mapping
from typing import Any

from sb3_gauss.compare.folder import Record
from sb3_gauss.compare.results import Results
from sb3_gauss.compare.section import Section
from sb3_gauss.zoo.defaults import RELEASE_0_1, in_effect


def settings(results: Results, env: str) -> Section | None:
    """Return a table with a column for each arm that has a finished run on ``env``."""
    columns = {arm: _resolved(runs[0]) for arm in results.arms if (runs := results.runs(arm, env, "done"))}
    if not columns:
        return None
    names = sorted({name for column in columns.values() for name in column} - {"entry", "algo"})
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in ["entry", "algo", *names]]
    note = (
        "A value in parentheses is a default; the others come from the entry or the study. Where a cell is empty, "
        "the arm has no such setting, or its default is None or was not recorded, as a stock policy's is not."
    )
    return Section(f"Settings on {env}", ["setting", *columns], rows, [note], in_terminal=False)


def _resolved(run: Record) -> dict[str, str]:
    algo, given = run["config"].get("algo"), run["config"].get("hyperparams", {})
    recorded = run["defaults"] if "defaults" in run else in_effect(RELEASE_0_1, run["env"], given)
    defaults = run.get("stock_defaults", {}) | recorded.get(algo, {})
    if "defaults" in run:  # a record of release 0.1 does not tell which policy class an alias stood for
        for owner in recorded.keys() - {algo, f"{algo}.yml"}:
            defaults["policy_kwargs"] = recorded[owner]
    cells = {name: f"({value})" for name, value in _flat(defaults).items() if value is not None}
    return cells | {name: str(value) for name, value in _flat(given | {"entry": run["source"], "algo": algo}).items()}


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    options = values.get("policy_kwargs") or {}
    flat = {name: value for name, value in values.items() if name != "policy_kwargs"}
    return flat | {f"policy_kwargs.{name}": value for name, value in options.items()}
