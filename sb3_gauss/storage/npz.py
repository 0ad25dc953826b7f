"""Read an ``.npz`` file of plain arrays, without trusting the sizes that its headers claim."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy


def read_npz(path: Path | IO[bytes]) -> dict[str, np.ndarray]:
    """Return the arrays by name. No code in the file runs."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in archive.infolist()}
    except (ValueError, EOFError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is not an .npz file of plain arrays ({error}). Write it with Demonstrations.save."
        ) from error
    except MemoryError as error:
        raise ValueError(f"{path} does not fit in this machine's memory ({error}). Use fewer steps.") from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Compare the header with the member's size first, because NumPy allocates whatever a header claims."""
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        limit = (member.file_size - file.tell()) // max(dtype.itemsize, 1)
        if math.prod(shape) > limit and not dtype.hasobject:  # NumPy refuses objects by name
            raise ValueError(f"{member.filename} claims the shape {shape}, but holds at most {limit} numbers")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
