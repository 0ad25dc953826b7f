"""A run's learning curve, in the short form that its record holds."""

import contextlib
import math
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.algorithms.vector_env import Infos

CURVE_POINTS = 50
SUCCESS = "is_success"
Row = dict[str, float]
Columns = dict[str, list[Any]]  # ``steps``, and values at those steps, which are None where there is no finite one


def numbers(values: Mapping[Any, Any]) -> Row:
    """Keep the entries that are one number or truth value, as floats."""
    kinds = int | float | np.generic | np.ndarray
    arrays = {key: np.asarray(value) for key, value in values.items() if isinstance(value, kinds)}
    return {str(key): float(a.item()) for key, a in arrays.items() if a.size == 1 and a.dtype.kind in "biuf"}


def info_columns(metrics: Row, names: Collection[str]) -> Row:
    """Return the success and the metrics in ``names``, under the names that they have in a curve."""
    return {f"info/{name}": metrics[name] for name in (SUCCESS, *names) if name in metrics}


def as_columns(rows: list[Row], steps: int, points: int | None = None, digits: int = 5) -> Columns:
    """Return ``rows`` by column. With ``points``, average them in that many equal parts of a run of ``steps``."""
    if not rows:
        return {"steps": []}
    table = pd.DataFrame(rows).fillna({f"info/{SUCCESS}": 0.0})  # some environments give it only on a success
    if points:
        steps = max(steps, int(table["steps"].max()))  # an algorithm finishes its last rollout
        table = table.groupby(((table["steps"] - 1) * points // steps).to_numpy()).mean()
    columns = {name: [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in table[name]] for name in table}
    return columns | {"steps": [round(x) for x in table["steps"]]}


class Stopwatch:
    """Wall time and CPU time since it was made, without its pauses."""

    def __init__(self) -> None:
        self.start = self._now()

    def read(self) -> list[float]:
        """Return the wall time and the CPU time, in seconds."""
        return (self._now() - self.start).tolist()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time that the block takes."""
        before = self._now()
        try:
            yield
        finally:
            self.start += self._now() - before

    @staticmethod
    def _now() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])


class Curve(BaseCallback):
    """Notes how each training episode ended. That costs no extra step, but includes the exploration noise."""

    def __init__(self, stopwatch: Stopwatch, metrics: Collection[str] = ()) -> None:
        super().__init__()
        self.stopwatch, self.metrics = stopwatch, metrics
        self.episodes: list[Row] = []

    def _on_step(self) -> bool:
        infos = self.locals.get("infos", ())
        for info in map(infos.__getitem__, infos.ended.nonzero()[0]) if isinstance(infos, Infos) else infos:
            if "episode" in info:  # from the Monitor, under every wrapper that changes rewards
                row = {"steps": self.num_timesteps, "seconds": self.stopwatch.read()[0]}
                self.episodes.append(
                    row | {"returns": info["episode"]["r"]} | info_columns(numbers(info), self.metrics)
                )
        return True

    def points(self, steps: int) -> Columns:
        """Average the episodes that ended in each fiftieth of the run, which was planned to take ``steps``."""
        return {"steps": [], "seconds": [], "returns": []} | as_columns(self.episodes, steps, CURVE_POINTS)
