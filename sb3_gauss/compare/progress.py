"""Show how a study is going: a line per finished run, and on a terminal a live bar."""

import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from sb3_gauss.compare.folder import Key, Record

SHORTEST_UPDATE = 0.5  # seconds between updates of the bar, each of which loops over all runs
LONGEST_SILENCE = 60.0  # seconds between progress lines when the output is not a terminal
MAX_COMPILES = 3  # how many intervals between a run's reports may hold a compile


def seconds_left(waiting: Mapping[Key, float], durations: Iterable[tuple[Key, float]], slots: int) -> float | None:
    """Estimate the time until all waiting runs have finished.

    Arms can differ in speed a hundredfold. So a run is expected to take the mean time of its arm on its environment, or
    if that is unknown the mean time of its arm, or else the mean time of all runs.

    :param waiting: the share of each unfinished run that is done
    :param durations: how long whole runs take
    """
    times = defaultdict(list)
    for key, seconds in durations:
        for group in (key[:2], key[:1], ()):
            times[group].append(seconds)
    if not times:
        return None
    means = {group: fmean(seconds) for group, seconds in times.items()}
    total = sum((1 - share) * means.get(key[:2], means.get(key[:1], means[()])) for key, share in waiting.items())
    return total / max(1, min(slots, len(waiting)))


class Pace:
    """Estimates how long a run takes from the intervals between its progress reports.

    The longest few intervals are left out. A compile takes a minute and is not repeated, so extrapolating it over the
    whole run would give an estimate of days.
    """

    def __init__(self) -> None:
        self.last_report: tuple[float, float] | None = None  # its time, and the share of the run that was done
        self.longest: list[tuple[float, float]] = []  # a heap of the intervals left out, as seconds and share
        self.seconds = self.share = 0.0  # the totals of all other intervals

    def add_report(self, now: float, share: float) -> None:
        """Note that ``share`` of the run's steps were done at the time ``now``."""
        if self.last_report is not None:
            then, earlier_share = self.last_report
            heapq.heappush(self.longest, (now - then, share - earlier_share))
        self.last_report = now, share
        if len(self.longest) > MAX_COMPILES:
            seconds, progress = heapq.heappop(self.longest)
            self.seconds += seconds
            self.share += progress

    def duration(self) -> float | None:
        """Return the estimated seconds of the whole run, or None if there are too few reports."""
        return self.seconds / self.share if self.share else None


class Display:
    """Shows progress on standard error, which leaves standard output to the report."""

    def __init__(self, waiting: Sequence[Key], records: dict[Key, Record], slots: int) -> None:
        self.waiting, self.total, self.slots = dict.fromkeys(waiting, 0.0), len(waiting), slots
        self.records = records
        self.stored = {key: record["wall_time"] for key, record in records.items() if record["status"] == "done"}
        self.durations: dict[Key, float] = {}
        self.paces: dict[Key, Pace] = defaultdict(Pace)
        self.lock = threading.Lock()
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task("", total=self.total)
        self._update()
        self._print(f"{self.total} runs to do, " + (f"{slots} at a time." if slots else "waiting for workers."))

    def advanced(self, key: Key, share: float) -> None:
        """Note what share of a run's steps is done, and estimate the run's duration from its pace so far."""
        with self.lock:
            now = time.monotonic()
            self.waiting[key] = share
            self.paces[key].add_report(now, share)
            if duration := self.paces[key].duration():
                self.durations[key] = duration
            if now - self.updated_at < SHORTEST_UPDATE:
                return
            done, left = self._update()
            if not self.console.is_terminal and now - self.printed_at >= LONGEST_SILENCE:
                self._print(f"{done / self.total:.0%} done", left)

    def finished(self, key: Key, slots: int) -> None:
        """Announce a run whose record has been stored."""
        with self.lock:
            del self.waiting[key]
            record, self.slots = self.records[key], slots
            if record["status"] == "done":
                self.durations[key] = record["wall_time"]
                outcome = f"{record['score']:.1f} in {record['wall_time']:.0f} s"
            else:
                outcome = f"FAILED{', with its model kept' * record.get('model_kept', False)}: {record['error']}"
            count = f"[{self.total - len(self.waiting)}/{self.total}]"
            self._print(f"{count} {key[0]} on {key[1]}, seed {key[2]}: {outcome}", self._update()[1])

    def _update(self) -> tuple[float, str]:
        """Move the bar. Return how many runs' worth of work is done, and the time left."""
        done = self.total - len(self.waiting) + sum(self.waiting.values())
        # Stored times may come from another machine, so prefer those measured during this command.
        timed = {key[:2] for key in self.durations}
        stored = {key: seconds for key, seconds in self.stored.items() if key[:2] not in timed}
        seconds = seconds_left(self.waiting, (stored | self.durations).items(), self.slots)
        left = f"about {timedelta(seconds=round(seconds))} left" if seconds else ""
        self.bar.update(self.task, completed=done, description=left)
        self.updated_at = time.monotonic()
        return done, left

    def _print(self, line: str, left: str = "") -> None:
        self.console.print(f"{line} ({left})" if left else line)
        self.printed_at = time.monotonic()
