"""A file that claims more than it holds is refused before anything is allocated."""

import io
import pickle
import zipfile

import numpy as np
import pytest

from sb3_gauss.storage.buffer_file import read_replay_buffer
from sb3_gauss.storage.transitions import Transitions


def claiming(path, shape, dtype, file_size=None):
    """Write a file whose arrays hold 24 bytes each, under a header with this shape."""
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, dict(descr=dtype, fortran_order=False, shape=shape))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("observations.npy", "actions.npy"):
            archive.writestr(name, member.getvalue() + bytes(24))
            if file_size is not None:
                archive.getinfo(name).file_size = file_size
    return path


@pytest.mark.parametrize(
    ("shape", "dtype", "limit"),
    [((10**13, 3), "<f4", 6), ((2, 10**13), "<f8", 3), ((10**30,), "<f4", 6), ((10**13,), "|V0", 24), ((7,), "<f4", 6)],
)
def test_a_header_that_claims_too_much(shape, dtype, limit, tmp_path):
    with pytest.raises(ValueError, match=rf"observations.npy claims the shape .* at most {limit} numbers"):
        Transitions.load(claiming(tmp_path / "demos.npz", shape, dtype))


def test_a_header_that_claims_what_is_there(tmp_path):
    assert len(Transitions.load(claiming(tmp_path / "demos.npz", (6,), "<f4"))) == 6


def test_many_rows_without_columns(tmp_path):
    with pytest.raises(ValueError, match="not an array of numbers"):
        Transitions.load(claiming(tmp_path / "demos.npz", (10**13, 0), "<f4"))


def test_arrays_beyond_any_memory(tmp_path):
    with pytest.raises(ValueError, match="does not fit in this machine's memory"):
        Transitions.load(claiming(tmp_path / "demos.npz", (10**17,), "<f4", file_size=10**18))


class HugeBuffer:
    def __reduce__(self):
        return np.zeros, (10**17,)


def test_a_replay_buffer_beyond_any_memory(tmp_path):
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(HugeBuffer()))
    with pytest.raises(ValueError, match="does not fit in this machine's memory"):
        read_replay_buffer(tmp_path / "buffer.pkl")
