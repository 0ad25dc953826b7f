"""End a job whose environment hangs.

This needs a thread, because Python runs no signal handler while the main thread is blocked in native code.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
POLL = 0.1  # seconds
HUNG = 10.0  # seconds after a request to stop at which an unresponsive environment counts as hung


class Watchdog:
    """A thread that ends the process once it has been asked to stop and has waited too long for its environment."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        self.before_exit: Callable[[], None] | None = None
        self.since = 0.0
        self.lock = threading.Lock()

    def expect_exit(self, code: int) -> None:
        """Note that the process should stop. SIGTERM and Ctrl-C have the same effect."""
        if self.exit_code is None:
            self.since, self.exit_code = time.monotonic(), code

    def allow_exit(self, before_exit: Callable[[], None] | None) -> None:
        """Allow the thread to call ``before_exit`` and end the process, or forbid that by passing None.

        If the thread has already begun to exit, this call blocks.
        """
        with self.lock:
            self.since, self.before_exit = time.monotonic(), before_exit

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run the thread until the block ends."""
        reader, writer = socket.socketpair()
        with reader, writer:
            reader.settimeout(POLL)
            writer.setblocking(False)
            previous = signal.set_wakeup_fd(writer.fileno())  # Python writes the number of each signal there at once
            thread = threading.Thread(target=self._watch, args=(reader,), daemon=True)
            thread.start()
            try:
                yield
            finally:
                signal.set_wakeup_fd(previous)
                writer.shutdown(socket.SHUT_WR)
                thread.join()

    def _watch(self, reader: socket.socket) -> None:
        while True:
            with suppress(TimeoutError):
                received = reader.recv(1)
                if not received:
                    return
                if received[0] in STOP_SIGNALS:
                    self.expect_exit(128 + received[0])
            with self.lock:
                if self.exit_code and self.before_exit and time.monotonic() >= self.since + HUNG:
                    self._exit(self.exit_code, self.before_exit)

    @staticmethod
    def _exit(code: int, before_exit: Callable[[], None]) -> None:
        try:
            print("The environment does not respond, so the process exits without closing it.", file=sys.stderr)
            before_exit()
        except Exception as error:
            print(error, file=sys.stderr)
        finally:
            for child in multiprocessing.active_children():  # those of a SubprocVecEnv
                child.kill()
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(code)
