"""Executors do a study's runs, either on this machine or on a Dask cluster."""

import concurrent.futures
import pkgutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import cloudpickle
import joblib

from sb3_gauss.compare.folder import read_files
from sb3_gauss.compare.run.plan import Run
from sb3_gauss.compare.run.worker import Outcome, failure, run_isolated, stop

CONNECT_TIMEOUT = 10  # seconds
Report = Callable[[Run, float], None]


class Executor(Protocol):
    """Does runs in the order given, several at a time."""

    def slots(self) -> int:
        """Return how many runs can execute at the same time."""

    def map(self, runs: Sequence[Run], report: Report) -> Iterator[tuple[Run, Outcome]]:
        """Yield each run with its outcome as it ends. Meanwhile, any thread may ``report`` a run's progress."""

    def close(self) -> None:
        """Stop the runs in progress, and cancel those that have not started."""


class LocalPool:
    """Runs ``jobs`` processes at a time, each watched by a thread.

    A ``ProcessPoolExecutor`` is not suitable: when one of its processes crashes, all of its tasks fail.
    """

    def __init__(self, jobs: int | None, stall_timeout: float) -> None:
        self.jobs = jobs or joblib.cpu_count()  # which heeds the affinity and a container's quota
        self.stall_timeout = stall_timeout
        self.session = uuid.uuid4().hex
        self.threads = concurrent.futures.ThreadPoolExecutor(self.jobs)

    def slots(self) -> int:
        return self.jobs

    def map(self, runs: Sequence[Run], report: Report) -> Iterator[tuple[Run, Outcome]]:
        def do(run: Run) -> Outcome:
            return run_isolated(self.session, *_arguments(run), self.stall_timeout, partial(report, run))

        futures = {self.threads.submit(do, run): run for run in runs}
        for future in concurrent.futures.as_completed(futures):
            yield futures.pop(future), future.result()  # popped, so that the model's bytes are freed

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        stop(self.session)
        self.threads.shutdown()


class DaskCluster:
    """Does one run per Dask worker thread. If a worker is lost, Dask reassigns its runs."""

    def __init__(self, address: str, stall_timeout: float) -> None:
        try:
            import distributed
        except ImportError:
            raise ImportError(
                "--scheduler needs Dask. Run: pip install distributed, or in a clone of sb3-gauss: "
                "pip install '.[cluster]'"
            ) from None
        try:
            self.client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OSError(f"No Dask scheduler answers at {address}: {error}. Start one: dask scheduler") from None
        self.session, self.stall_timeout = uuid.uuid4().hex, stall_timeout
        self.futures: dict[distributed.Future, Run] = {}

    def slots(self) -> int:
        try:
            return sum(self.client.nthreads().values())
        except OSError:  # the scheduler is gone, which map() reports
            return 0

    def map(self, runs: Sequence[Run], report: Report) -> Iterator[tuple[Run, Outcome]]:
        import distributed

        for rank, run in enumerate(runs):
            arguments = self.session, *_arguments(run), self.stall_timeout
            self.futures[self.client.submit(_by_name(run_isolated), *arguments, pure=False, priority=-rank)] = run
        for future in distributed.as_completed(self.futures, loop=self.client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker:  # Dask's message names the host, which a record must not
                outcome = Outcome(failure("Every worker that tried this run died."), {})
            except concurrent.futures.CancelledError:
                raise OSError("The Dask scheduler is gone. Finished runs are kept: run the command again.") from None
            except Exception as error:
                outcome = Outcome(failure(f"The worker could not start the run: {error!r}"), {})
            yield self.futures.pop(future), outcome
            future.release()

    def close(self) -> None:
        if self.futures and self.client.status == "running":
            with suppress(OSError):
                self.client.cancel(list(self.futures))
                # Dask cannot cancel a task that has started.
                self.client.run(_by_name(stop), self.session, on_error="ignore")
        self.client.close()


def _arguments(run: Run) -> tuple[bytes, int, dict[str, bytes]]:
    return cloudpickle.dumps(run.setup), run.seed, read_files(run.trained) if run.trained else {}


def _by_name(function: Callable[..., object]) -> Callable[..., object]:
    """Return a proxy that imports ``function`` when it is called, so that the scheduler needs only Dask installed."""
    name = f"{function.__module__}:{function.__name__}"

    def call(*args: object) -> object:
        return pkgutil.resolve_name(name)(*args)

    return call
