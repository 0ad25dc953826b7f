"""Keep what an algorithm logs: all of it in a CSV file, and a summary for the run's record."""

import re
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import CSVOutputFormat, Logger

from sb3_gauss.compare.run.columns import Columns, Row, as_columns, numbers

LOG_POINTS, SAMPLES = 20, 1000
SUMMARISED = re.compile(r"train/(std|(\w+_)?kl(_\w+)?|\w+_loss|td_error|q_mean|explained_variance)")


class _NumbersFile(CSVOutputFormat):
    """Writes only numbers. SB3's CSV writer raises on the images and videos that a user's callback may log."""

    def write(self, key_values: dict[str, object], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        keys = numbers(key_values)
        super().write({key: key_values[key] for key in keys}, {key: key_excluded.get(key, ()) for key in keys}, step)


def csv_logger(folder: str) -> Logger:
    """Return a logger that writes ``progress.csv`` in ``folder``."""
    return Logger(folder, [_NumbersFile(str(Path(folder, "progress.csv")))])


class TrainingLog(BaseCallback):
    """Samples the logger's values after updates.

    The CSV file is not enough, because an off-policy algorithm writes a row only when episodes end.
    """

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps, self.due = steps, 0.0
        self.rows: list[Row] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.due:
            self.due = self.model.num_timesteps + self.steps / SAMPLES
            self._sample()

    def _on_training_end(self) -> None:
        self._sample()
        self.logger.record("time/total_timesteps", self.model.num_timesteps)
        self.logger.dump(self.model.num_timesteps)  # SB3 never writes what the last update logged

    def _sample(self) -> None:
        row = numbers({key: x for key, x in self.logger.name_to_value.items() if SUMMARISED.fullmatch(key)})
        if row:
            self.rows.append({"steps": self.model.num_timesteps} | row)

    def points(self) -> Columns:
        """Return the samples, averaged in ``LOG_POINTS`` equal parts of the run."""
        return as_columns(self.rows, self.steps, LOG_POINTS, digits=3)
