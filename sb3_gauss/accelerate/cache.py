"""Keep the code of direct graphs in torch's cache, and remove what a killed compiler has left there.

torch builds each file under its final name, and takes any file of that name for finished. A partial one would fail
every later run, or crash the process that loads it.
"""

import runpy
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

from sb3_gauss.storage.files import LOCK_ERRORS, atomic_path

_SCRATCH = "_CxxBuild"  # ends the name of a folder that torch makes for each build, and removes once it has succeeded
_BUILT = (".so", ".o", ".gch", ".pch", ".pyd")
_ELF_64 = b"\x7fELF\x02\x01"  # a 64-bit, little-endian library
_ELF_HEADER = struct.Struct("<40xQ10xHH2x")  # the offset of the table of sections, the size of an entry, their number


def _code_file(key: str) -> Path:
    return Path(cache_dir(), "sb3_gauss", f"{key}.py")


def store_code(key: str, source: str) -> None:
    """Store the Python module that torch has generated for a graph."""
    _code_file(key).parent.mkdir(exist_ok=True)
    with atomic_path(_code_file(key)) as path:
        path.write_text(source, encoding="utf-8")


def load_code(key: str) -> Any:
    """Return the entry point of a stored module, or None if there is none. It builds its library if that has gone."""
    return runpy.run_path(str(_code_file(key)))["call"] if _code_file(key).exists() else None


def remove_unfinished_builds() -> None:
    """Remove each unfinished file that no live process is building, so that torch builds it again."""
    kernels, headers = Path(cache_dir()), Path(default_cache_dir(), "precompiled_headers")
    for path in kernels.glob("??/*"):
        _remove_if_unfinished(path, kernels / "locks")
    for path in headers.glob("*"):
        _remove_if_unfinished(path, headers / "locks")


def _remove_if_unfinished(path: Path, locks: Path) -> None:
    with suppress(*LOCK_ERRORS):  # another process is building it, or has just removed it
        if not _is_unfinished(path):
            return
        key = path.name.removesuffix(_SCRATCH).partition(".")[0]
        with FileLock(locks / f"{key}.lock", timeout=0):  # the lock that torch holds while it builds
            if not _is_unfinished(path):  # its builder finished before we had the lock
                return
            for file in path.parent.glob(f"{key}.*"):
                if file.suffix in _BUILT:
                    file.unlink()
            if path.is_dir():
                shutil.rmtree(path)


def _is_unfinished(path: Path) -> bool:
    if path.name.endswith(_SCRATCH):
        return path.is_dir()
    return path.suffix == ".so" and _is_cut_short(path)


def _is_cut_short(library: Path) -> bool:
    """Tell whether a library lacks its header, or on Linux the table of sections that ends it."""
    with library.open("rb") as file:
        header = file.read(_ELF_HEADER.size)
    if len(header) < _ELF_HEADER.size or not any(header):
        return True
    offset, entry_size, n_entries = _ELF_HEADER.unpack(header)
    return header.startswith(_ELF_64) and library.stat().st_size < offset + entry_size * n_entries
