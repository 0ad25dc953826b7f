"""Show how a study is going: a line per finished run, and on a terminal a live bar."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sb3_gauss.compare.folder import Key, Record


def seconds_left(waiting: Iterable[Key], records: Iterable[Record], slots: int) -> float | None:
    """Estimate each waiting run from its nearest finished kin, since arms can differ in speed a hundredfold."""
    times = defaultdict(list)
    for record in records:
        if record["status"] == "done":
            for kin in ((record["arm"], record["env"]), (record["arm"],), ()):
                times[kin].append(record["wall_time"])
    if not times:
        return None
    counts = Counter(key[:2] for key in waiting)
    total = sum(n * fmean(times[cell] or times[cell[:1]] or times[()]) for cell, n in counts.items())
    return total / max(1, min(slots, counts.total()))


class Display:
    """Writes to standard error, which leaves standard output to the report."""

    def __init__(self, waiting: Sequence[Key], records: dict[Key, Record], slots: int) -> None:
        self.waiting, self.records, self.total = set(waiting), records, len(waiting)
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(self._time_left(slots), total=self.total)
        self.console.print(f"{self.total} runs to do, " + (f"{slots} at a time." if slots else "waiting for workers."))

    def finished(self, key: Key, slots: int) -> None:
        """Announce a run whose record has been stored."""
        self.waiting.remove(key)
        record, left = self.records[key], self._time_left(slots)
        if record["status"] == "done":
            outcome = f"{record['score']:.1f} in {record['wall_time']:.0f} s"
        else:
            outcome = f"FAILED: {record['error']}"
        count = f"[{self.total - len(self.waiting)}/{self.total}]"
        self.console.print(f"{count} {key[0]} on {key[1]}, seed {key[2]}: {outcome}" + (f" ({left})" if left else ""))
        self.bar.update(self.task, advance=1, description=left)

    def _time_left(self, slots: int) -> str:
        seconds = seconds_left(self.waiting, self.records.values(), slots)
        return f"about {timedelta(seconds=round(seconds))} left" if seconds else ""
