"""A run's learning curve, reduced to the few points that its record stores."""

import contextlib
import time
from collections.abc import Collection, Iterator

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.compare.run.columns import Columns, Row, as_columns, info_columns, numbers
from sb3_gauss.envs.vector_env import Infos

CURVE_POINTS = 50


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

    def __init__(self, stopwatch: Stopwatch, metrics: Collection[str]) -> None:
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
