"""Versioned records: the JSON of checkpoints and comparison folders, and the version check of every format."""

import contextlib
import importlib.metadata
import json
from pathlib import Path
from typing import Any

from sb3_gauss.storage.files import atomic_path

_PACKAGES = ("sb3-gauss", "stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy")


def write_json(path: Path, data: dict[str, Any]) -> None:
    """Replace ``path`` atomically. One line per key keeps the file short, and its diffs readable."""
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items()]
    with atomic_path(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON file whose ``format`` is ``kind``, and whose ``version`` is at most ``version``."""
    return parse_versioned(path.read_bytes(), path, kind, version)


def parse_versioned(text: bytes, path: Path, kind: str, version: int) -> dict[str, Any]:
    """Like :func:`read_versioned`, for JSON ``text`` that has already been read from ``path``."""
    try:
        data = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Restore it, or use another folder.") from None
    if not isinstance(data, dict) or data.get("format") != kind or not isinstance(data.get("version"), int):
        raise ValueError(f"{path} is not of the format {kind!r}. Use another folder.")
    check_version(path, data["version"], version)
    return data


def check_version(what: object, found: int, newest: int) -> None:
    """Refuse ``what``, a file or a policy, if a later release wrote it."""
    if found > newest:
        raise ValueError(f"{what} has format version {found}; this release reads up to {newest}. Upgrade sb3-gauss.")


def installed_versions(*others: str) -> dict[str, str]:
    """Return the versions of this package, of its main dependencies and of ``others``, as far as they are installed."""
    versions = {}
    for package in (*_PACKAGES, *others):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
