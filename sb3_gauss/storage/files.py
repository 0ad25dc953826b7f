"""Find files by SB3's naming rules, and replace them atomically, so that a kill or a full disk loses nothing."""

import errno
import os
import re
import shutil
import stat
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

#: A path, or the caller's own open file.
PathOrFile = str | os.PathLike[str] | IO[bytes]

# Raised if another process holds a lock, or if the filesystem has no locks. Neither case may prevent saving a file.
LOCK_ERRORS = (OSError, NotImplementedError)
# A name cannot be made or replaced, although the file may be writable: a read-only or sticky folder, or a mounted file.
_NAME_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.ENAMETOOLONG)
_NAME_BYTES = 100  # of a file's name go into that of its temporary file, which must stay within the system's limit


@contextmanager
def writing(path: PathOrFile, suffix: str) -> Iterator[Any]:
    """Yield a file that replaces ``path`` once it is complete. The file gets the name that SB3 would give it."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    target = Path(path) if Path(path).suffix else Path(f"{Path(path)}.{suffix}")
    while target.is_dir():
        warnings.warn(f"Path '{target}' is a folder. Will save instead to {target}_2", stacklevel=4)
        target = Path(f"{target}_2")
    with atomic_path(target) as temporary, temporary.open("wb") as file:
        yield file


def existing(path: PathOrFile, suffix: str) -> Any:
    """Return the file that ``path`` stands for. As in SB3, the suffix may be left out."""
    if not isinstance(path, str | os.PathLike):
        return path
    for candidate in (Path(path), Path(f"{path}.{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {path} or {path}.{suffix}. Check the path.")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path. What the block writes there goes to ``path`` if the block succeeds.

    This takes and refuses the same paths as ``open(path, "wb")``, and has the same effect. It renames the temporary
    file where it can. Otherwise, as for a pipe or a file with several names, it copies the finished file into ``path``.
    """
    path = Path(path)
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file() or path.is_dir():
        os.close(os.open(path, os.O_WRONLY))  # raise what open() would; a rename ignores the file's permissions
    with ExitStack() as cleanup:
        temporary = None
        if path.is_file() or not path.exists():
            with _unless_name_refused():
                temporary = cleanup.enter_context(_file_beside(target))
        is_beside = temporary is not None
        if temporary is None:
            temporary = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "file.tmp"
        yield temporary
        if not (is_beside and _rename(temporary, target)):
            with temporary.open("rb") as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination)


def _rename(temporary: Path, target: Path) -> bool:
    """Put ``temporary`` in the place of ``target``, unless that would cost it its owner or its other names."""
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    with _unless_name_refused():
        if target.exists():
            old, new = target.stat(), temporary.stat()
            if old.st_nlink > 1:
                return False
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.chown(temporary, old.st_uid, old.st_gid)
            with suppress(OSError):  # some filesystems have no permissions
                temporary.chmod(stat.S_IMODE(old.st_mode))
        temporary.replace(target)
        return True
    return False


@contextmanager
def _unless_name_refused() -> Iterator[None]:
    """Leave the block if it may not change a folder. Any other error, such as a full disk, is raised."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NAME_ERRORS:
            raise


@contextmanager
def _file_beside(target: Path) -> Iterator[Path]:
    """Create a hidden file beside ``target``, and remove it afterwards, as well as those that killed writers have left.

    A lock marks the file as in use. The operating system releases it even if this process is killed.
    """
    prefix = "." + os.fsencode(target.name)[:_NAME_BYTES].decode(errors="ignore")
    _remove_leftovers(target.parent, prefix)
    temporary = target.with_name(f"{prefix}.{uuid.uuid4().hex[:8]}.tmp")
    lock = FileLock(temporary.with_suffix(".lock"), timeout=0)
    with suppress(*LOCK_ERRORS):
        lock.acquire()
    try:
        # A private file is private while it is written, too.
        temporary.touch(stat.S_IMODE(target.stat().st_mode) | 0o600 if target.exists() else 0o666)
        yield temporary
    finally:
        lock.release()
        _remove(temporary)


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Remove the temporary files with ``prefix`` whose lock nobody holds."""
    names = re.compile(rf"{re.escape(prefix)}\.[0-9a-f]{{8}}\.(tmp|lock)")
    for temporary in {path.with_suffix(".tmp") for path in folder.glob(".*") if names.fullmatch(path.name)}:
        with suppress(*LOCK_ERRORS):
            with FileLock(temporary.with_suffix(".lock"), timeout=0):
                pass  # the lock is free, so its writer has ended; names are never reused
            _remove(temporary)


def _remove(temporary: Path) -> None:
    for path in (temporary, temporary.with_suffix(".lock")):
        with suppress(OSError):  # gone already, or on Windows open in another process; the next save tries again
            path.unlink()
