"""A run's learning curve, reduced to the few points that its record stores."""

import contextlib
import math
import time
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.compare.folder import SUCCESS
from sb3_gauss.envs.vector_env import Infos

CURVE_POINTS = 50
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


class Stopwatch:
    """Measures wall time and CPU time since its creation, excluding pauses."""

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
    """Records the return and the metrics of each training episode.

    This needs no extra environment steps, but the returns include exploration noise.
    """

    def __init__(self, stopwatch: Stopwatch, metrics: Collection[str] = ()) -> None:
        super().__init__()
        self.stopwatch, self.metrics = stopwatch, metrics
        self.episodes: list[Row] = []

    def _on_step(self) -> bool:
        infos = self.locals.get("infos", ())
        for info in map(infos.__getitem__, infos.ended.nonzero()[0]) if isinstance(infos, Infos) else infos:
            if "episode" in info:  # set by the Monitor, so no wrapper has changed its rewards
                row = {"steps": self.num_timesteps, "seconds": self.stopwatch.read()[0]}
                self.episodes.append(
                    row | {"returns": info["episode"]["r"]} | info_columns(numbers(info), self.metrics)
                )
        return True

    def points(self, steps: int) -> Columns:
        """Return the curve: the episodes averaged in ``CURVE_POINTS`` equal parts of the planned ``steps``."""
        return {"steps": [], "seconds": [], "returns": []} | as_columns(self.episodes, steps, CURVE_POINTS)
