"""What a checkpoint and a comparison folder share: versioned JSON, and one writer at a time."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sb3_gauss.files import atomic_path


def write_json(path: Path, data: dict[str, Any]) -> None:
    """Replace ``path`` atomically. One line per key keeps the file short, and its diffs readable."""
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items()]
    with atomic_path(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON file whose ``format`` is ``kind``, and whose ``version`` is at most ``version``."""
    return parse_versioned(path.read_bytes(), path, kind, version)


def parse_versioned(text: bytes, path: Path, kind: str, version: int) -> dict[str, Any]:
    """Do the same for JSON that was read from ``path``."""
    try:
        data = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Restore it, or use another folder.") from None
    if not isinstance(data, dict) or data.get("format") != kind or not isinstance(data.get("version"), int):
        raise ValueError(f"{path} is not of the format {kind!r}. Use another folder.")
    if data["version"] > version:
        raise ValueError(f"{path} has format version {data['version']}; this reads up to {version}. Upgrade sb3-gauss.")
    return data


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of ``folder``. The system frees the lock however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"Another process is writing to {folder}. Wait for it, or use another folder.") from None
        except OSError:
            pass  # some network filesystems have no locks, which must not keep a cluster job from running
        yield
    finally:
        os.close(descriptor)
