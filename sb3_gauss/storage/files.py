"""Find files by SB3's naming rules, and replace them atomically, so that a kill or a full disk loses nothing."""

import os
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

# Raised if another process holds a lock, or if the filesystem has no locks. Neither case may prevent saving a file.
LOCK_ERRORS = (OSError, NotImplementedError)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path beside ``path``. What the block writes there replaces ``path`` if the block succeeds.

    The file keeps its permissions. Temporary files that killed processes have left for ``path`` are removed first.
    """
    target = Path(os.path.realpath(path))  # write through a symbolic link, as open() would
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(target)
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    with _claimed(target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")) as temporary:
        if mode is not None:
            temporary.touch(mode | stat.S_IRUSR | stat.S_IWUSR)  # a private file is private while it is written, too
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if mode is not None:
            with suppress(OSError):  # some filesystems have no permissions
                temporary.chmod(mode)
        temporary.replace(target)


@contextmanager
def _claimed(temporary: Path) -> Iterator[Path]:
    """Hold a lock that marks a temporary file as in use, and remove the file and the lock afterwards.

    The operating system releases the lock even if this process is killed.
    """
    lock = FileLock(temporary.with_suffix(".lock"))
    with suppress(*LOCK_ERRORS):
        lock.acquire()
    try:
        yield temporary
    finally:
        lock.release()
        _remove(temporary)


def _remove_leftovers(target: Path) -> None:
    """Remove the temporary files of ``target`` whose lock nobody holds."""
    names = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.(tmp|lock)")
    for temporary in {path.with_suffix(".tmp") for path in target.parent.glob(".*") if names.fullmatch(path.name)}:
        with suppress(*LOCK_ERRORS):
            with FileLock(temporary.with_suffix(".lock"), timeout=0):
                pass  # the lock is free, so its writer has ended; names are never reused
            _remove(temporary)


def _remove(temporary: Path) -> None:
    for path in (temporary, temporary.with_suffix(".lock")):
        with suppress(OSError):  # gone already, or on Windows open in another process; the next save tries again
            path.unlink()


@contextmanager
def writing(path: Any, suffix: str) -> Iterator[Any]:
    """Yield a file that replaces ``path`` once it is complete. As in SB3, a path without a suffix gets one."""
    if not isinstance(path, str | os.PathLike):
        yield path  # the caller's own file object
        return
    path = Path(path) if Path(path).suffix else Path(f"{path}.{suffix}")
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        yield file


def existing(path: Any, suffix: str) -> Any:
    """Return the file that ``path`` stands for. As in SB3, the suffix may be left out."""
    if not isinstance(path, str | os.PathLike):
        return path  # the caller's own file object
    for candidate in (Path(path), Path(f"{path}.{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {path} or {path}.{suffix}. Check the path.")
