"""Give each run a process of its own, so that no run sees another's state, or dies with it.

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

from sb3_gauss.compare.folder import read_files, write_files
from sb3_gauss.compare.heartbeat import Heartbeat
from sb3_gauss.compare.machine import machine
from sb3_gauss.compare.run import train_and_score

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
POLL_INTERVAL = 0.1  # seconds
_stopped: set[str] = set()  # the sessions whose runs are to end


@dataclass
class Outcome:
    """A run's measurements or its error, and its files by relative path: a worker need not share our disk."""

    result: dict[str, Any]
    files: dict[str, bytes]


def failure(message: str) -> dict[str, Any]:
    """Return the result of a failed run. Results get published, so paths are cut to their last part."""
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
    """Do one run in a new process, and wait for it. However the run ends, there is an outcome.

    :param earlier_files: those of an attempt that saved its model; the outcome leaves out the ones that stay the same
    :param report: called on the way with the share of the steps that is done
    """
    with tempfile.TemporaryDirectory(prefix="sb3-gauss-", ignore_cleanup_errors=True) as scratch:
        write_files(Path(scratch), earlier_files)
        context = _context()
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
                elif stall := heartbeat.stall(POLL_INTERVAL, stall_timeout):
                    result = failure(stall)
                    ours.send(stall)
        if process.pid is not None:
            process.join(timeout=2)  # it ends itself when the pipe closes, unless native code is stuck
            _kill_group(process.pid)
            process.kill()  # one that stalled at its very start has no group yet
            process.join()
        if result is None:
            code = process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            result = failure(f"The run's process died ({cause}).")
        files = {name: data for name, data in read_files(Path(scratch)).items() if earlier_files.get(name) != data}
        return Outcome(result if "cpu" in result else result | machine(), files)  # a score names where it trained


def _context() -> Any:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # the libraries read these when the server loads them
    # Dask's workers are daemons, which may have no children lest these be orphaned. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    # Building any torch optimizer imports much of the compiler, which takes seconds. The server does that only once.
    multiprocessing.set_forkserver_preload([__name__, "sb3_gauss.accelerate.compiler"])
    return multiprocessing.get_context("forkserver")


def _main(parent: Connection, pickled_setup: bytes, seed: int, scratch: str, heartbeat: Heartbeat) -> None:
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # so that Ctrl-C reaches only the parent, and one signal ends all that the run starts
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
    """Redirect native code's output and Python's. On a Windows console, Python's streams cannot write to a file."""
    sys.stdout = sys.stderr = log = path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)


def _watch_parent(parent: Connection, finished: threading.Event, scratch: str) -> None:
    """End this run when the parent finds it stalled, or hangs up, as it does even when it is killed."""
    try:
        os.write(2, f"{parent.recv()}\n".encode())  # past sys.stderr, whose lock the stalled thread may hold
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
