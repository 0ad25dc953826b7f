"""Rows of measurements, and the columns that a run's record stores them in."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from sb3_gauss.compare.folder import SUCCESS

Row = dict[str, float]
# The column ``steps``, and a column for each value at those steps. None stands for a value that is not finite.
Columns = dict[str, list]


def numbers(values: Mapping[str, object]) -> Row:
    """Return the entries that are a single number or boolean, as floats."""
    kinds = int | float | np.generic | np.ndarray
    arrays = {key: np.asarray(value) for key, value in values.items() if isinstance(value, kinds)}
    return {str(key): float(a.item()) for key, a in arrays.items() if a.size == 1 and a.dtype.kind in "biuf"}


def info_columns(metrics: Row, names: Collection[str]) -> Row:
    """Return ``is_success`` and the metrics in ``names``, under their column names in a curve."""
    return {f"info/{name}": metrics[name] for name in (SUCCESS, *names) if name in metrics}


def as_columns(rows: list[Row], steps: int, points: int | None = None, digits: int = 5) -> Columns:
    """Return ``rows`` by column. With ``points``, average them in that many equal parts of a run of ``steps``."""
    if not rows:
        return {"steps": []}
    # Some environments report is_success only when the episode succeeds.
    table = pd.DataFrame(rows).fillna({f"info/{SUCCESS}": 0.0})
    if points:
        steps = max(steps, int(table["steps"].max()))  # the last rollout may run past the planned steps
        table = table.groupby(((table["steps"] - 1) * points // steps).to_numpy()).mean()
    columns = {name: [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in table[name]] for name in table}
    return columns | {"steps": [round(x) for x in table["steps"]]}
