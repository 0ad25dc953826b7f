"""Show how a study is going: a line per finished run, and on a terminal a live bar."""

import math
import threading
import time
from collections.abc import Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from sb3_gauss.compare.folder import Key, Record

SHORTEST_UPDATE = 2.0  # seconds between updates of the bar; rich takes the speed from the last thousand
LONGEST_SILENCE = 60.0  # seconds between progress lines when the output is not a terminal


class Display:
    """Shows progress on standard error, which leaves standard output to the report."""

    def __init__(self, waiting: Sequence[Key], slots: int) -> None:
        self.shares = dict.fromkeys(waiting, 0.0)  # of each unfinished run's steps
        self.total = len(waiting)
        self.lock = threading.Lock()
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self.console,
            speed_estimate_period=math.inf,  # arms differ in speed, and take turns
            get_time=time.monotonic,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task("", total=self.total)
        self._update()
        self._print(f"{self.total} runs to do, " + (f"{slots} at a time." if slots else "waiting for workers."))

    def advanced(self, key: Key, share: float) -> None:
        """Note what share of a run's steps is done."""
        with self.lock:
            self.shares[key] = share
            if time.monotonic() - self.updated_at < SHORTEST_UPDATE:
                return
            self._update()
            if not self.console.is_terminal and time.monotonic() - self.printed_at >= LONGEST_SILENCE:
                self._print(f"{self.bar.tasks[0].percentage:.0f}% done")

    def finished(self, key: Key, record: Record) -> None:
        """Announce a run that has ended."""
        if record["status"] == "done":
            outcome = f"{record['score']:.1f} in {record['wall_time']:.0f} s"
        else:
            kept = ", with its model kept" if record.get("model_kept") else ""
            outcome = f"FAILED{kept}: {record['error']}"
        arm, env, seed = key
        with self.lock:
            del self.shares[key]
            self._update()
            self._print(f"[{self.total - len(self.shares)}/{self.total}] {arm} on {env}, seed {seed}: {outcome}")

    def _update(self) -> None:
        self.bar.update(self.task, completed=self.total - len(self.shares) + sum(self.shares.values()))
        self.updated_at = time.monotonic()

    def _print(self, line: str) -> None:
        seconds = self.bar.tasks[0].time_remaining
        self.console.print(f"{line} (about {timedelta(seconds=seconds)} left)" if seconds else line)
        self.printed_at = time.monotonic()
