"""One writer at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_gauss.storage.files import LOCK_ERRORS


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of ``folder``. The system frees the lock however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)  # NFS supports locks on files, but not on folders
    try:
        lock.acquire()
    except Timeout:
        raise OSError(
            f"Another process is writing to {folder}. Wait for it, or use another folder. "
            f"If you are sure that none is, delete {lock.lock_file}."
        ) from None
    except LOCK_ERRORS:
        pass  # some network filesystems have no locks, which must not keep a cluster job from running
    try:
        yield
    finally:
        lock.release()
