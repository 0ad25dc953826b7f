"""Find files as SB3 names them, and replace them so that a kill or a full disk leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path beside ``path``. What the block writes there replaces ``path`` if the block succeeds."""
    target = Path(os.path.realpath(path))  # write through a symbolic link, as open() would
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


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
