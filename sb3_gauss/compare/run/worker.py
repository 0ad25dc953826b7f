"""Give each run its own process, so that runs share no state and one crash does not end the others.

The processes are forked from a server that has imported torch and the Zoo and has done nothing else, so a run
starts in milliseconds. The local pool and Dask's workers both call ``run_isolated``.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sb3_gauss.compare.folder import Record, read_files, write_files
from sb3_gauss.compare.machine import machine
from sb3_gauss.compare.run.heartbeat import Heartbeat
from sb3_gauss.compare.run.training import train_and_score

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
POLL_INTERVAL = 0.1  # seconds
_stopped: set[str] = set()  # the ids of the executors whose runs must stop


@dataclass
class Outcome:
    """A run's result or error, and its files by relative path.

    The files travel as bytes because a cluster's worker may not share a disk with the client.
    """

    result: Record
    files: dict[str, bytes]


def failure(message: str) -> Record:
    """Return the result of a failed run. Results may be published, so paths in ``message`` are cut to the file name."""
    folders = r"(?<![\w.])((/[\w.@+-]+)+/|[A-Za-z]:(\\+[\w.@+ ~-]+)*\\+)"
    return {"status": "failed", "error": re.sub(folders, "", message)[:500]}


def stop(session: str) -> None:
    """End the runs that this process is doing for ``session``."""
    _stopped.add(session)


def run_isolated(
    session: str,
    pickled_setup: bytes,
    seed: int,
    earlier_files: dict[str, bytes],
    stall_timeout: float,
    report: Callable[[float], None] = lambda share: None,
) -> Outcome:
    """Do one run in a new process and wait for it. An outcome is returned even if the process crashes or stalls.

    :param earlier_files: the files of an earlier attempt that saved its model; the outcome omits unchanged ones
    :param report: called during training with the share of the steps that is done
    """
    with tempfile.TemporaryDirectory(prefix="sb3-gauss-", ignore_cleanup_errors=True) as scratch:
        write_files(Path(scratch), earlier_files)
        context = process_context()
        ours, theirs = context.Pipe()
        heartbeat = Heartbeat(context.RawArray("q", 2))
        process = context.Process(target=_main, args=(theirs, pickled_setup, seed, scratch, heartbeat))
        result = None
        with ours, contextlib.suppress(EOFError, ConnectionError):
            with theirs:
                process.start()
            while result is None and session not in _stopped and (process.is_alive() or ours.poll()):
                message = ours.recv() if ours.poll(POLL_INTERVAL) else None
                if isinstance(message, float):
                    report(message)
                elif message is not None:
                    result = message
                else:
                    stall = heartbeat.stall(POLL_INTERVAL, stall_timeout)
                    if stall:
                        result = failure(stall)
                        ours.send(stall)
        if process.pid is not None:
            process.join(timeout=2)  # it ends itself when the pipe closes, unless native code is stuck
            _kill_group(process.pid)
            process.kill()  # a run that stalled at its very start has no process group yet
            process.join()
        if result is None:
            code = process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            result = failure(f"The run's process died ({cause}).")
        files = {name: data for name, data in read_files(Path(scratch)).items() if earlier_files.get(name) != data}
        # A finished run has recorded the machine that trained it. For a failed one, record this machine.
        return Outcome(result if "cpu" in result else result | machine(), files)


def process_context() -> Any:
    """Return the ``multiprocessing`` context that starts the process of a run."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # the libraries read these when the server loads them
    # Dask's workers are daemon processes, which Python forbids to have children because those could be orphaned. Our
    # children end with their parent, so it is safe to lift that rule.
    multiprocessing.current_process().daemon = False
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    # Building any torch optimizer imports much of the compiler, which takes seconds. The server does that only once.
    multiprocessing.set_forkserver_preload([__name__, "sb3_gauss.accelerate.compiler"])
    return multiprocessing.get_context("forkserver")


def _main(parent: Connection, pickled_setup: bytes, seed: int, scratch: str, heartbeat: Heartbeat) -> None:
    if hasattr(os, "setpgrp"):
        # A new process group: Ctrl-C reaches only the parent, and one signal ends the run with all its children.
        os.setpgrp()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the Zoo would take KeyboardInterrupt for the end of training
    # torch's compiler uses tqdm, whose default lock is a named semaphore. A run ends by a kill, which would leak it.
    tqdm.set_lock(threading.RLock())
    finished = threading.Event()
    watcher = threading.Thread(target=_watch_parent, args=(parent, finished, scratch))
    watcher.start()
    _send_output_to(Path(scratch, "log.txt"))
    try:
        result = {
            "status": "done",
            **train_and_score(pickle.loads(pickled_setup), seed, scratch, parent.send, heartbeat),
        }
    except BaseException as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        result = failure(f"{type(error).__name__}: {first_line}")
    sys.stdout.flush()
    sys.stderr.flush()
    finished.set()
    parent.send(result)
    watcher.join()


def _send_output_to(path: Path) -> None:
    """Redirect the output of Python and of native code to ``path``.

    Python's streams are replaced too: those of a Windows console fail once their descriptor refers to a file.
    """
    sys.stdout = sys.stderr = log = path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)


def _watch_parent(parent: Connection, finished: threading.Event, scratch: str) -> None:
    """Kill this run when the parent reports a stall or closes the pipe. The pipe also closes if the parent dies."""
    try:
        os.write(2, f"{parent.recv()}\n".encode())  # bypass sys.stderr: the stalled thread may hold its lock
        faulthandler.dump_traceback(2)
    except (EOFError, OSError):
        if not finished.is_set():
            shutil.rmtree(scratch, ignore_errors=True)
    _kill_group(os.getpid())


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):  # it has ended already
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
