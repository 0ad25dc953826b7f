"""Replacing a file keeps its permissions, and clears away what killed writers have left."""

import errno
import os
import stat
import subprocess
import sys

import pytest
from filelock import FileLock

from sb3_gauss.storage import files
from sb3_gauss.storage.files import atomic_path
from tests.policies.support import make_model

# Run by its path, since importing the package would import torch.
WRITER = """
import runpy, sys
with runpy.run_path(sys.argv[1])["atomic_path"](sys.argv[2]) as temporary:
    temporary.write_text("theirs")
    print(temporary.name, flush=True)
    sys.stdin.read()
"""


def start_writer(path):
    command = [sys.executable, "-c", WRITER, files.__file__, str(path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def save(path):
    with atomic_path(path) as temporary:
        temporary.write_text("ours")


def test_the_next_save_removes_what_a_kill_left(tmp_path):
    path = tmp_path / "buffer[1].pkl"
    others = {".buffer[1].pkl.notes.tmp", ".other.pkl.0123abcd.tmp"}
    for name in (*others, ".buffer[1].pkl.0123abcd.tmp", ".buffer[1].pkl.4567abcd.lock"):
        (tmp_path / name).touch()
    with start_writer(path) as writer:
        leftover = tmp_path / writer.stdout.readline().strip()
        writer.kill()
    assert leftover.read_text() == "theirs"
    save(path)
    assert set(os.listdir(tmp_path)) == {path.name, *others}


def test_a_live_writer_keeps_its_file(tmp_path):
    path = tmp_path / "model.zip"
    with start_writer(path) as writer:
        writer.stdout.readline()
        save(path)
        assert path.read_text() == "ours"
    assert writer.returncode == 0 and path.read_text() == "theirs"
    assert os.listdir(tmp_path) == [path.name]


def test_without_locks_a_save_works_and_removes_nothing(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "acquire", refuse)
    (tmp_path / ".model.zip.0123abcd.tmp").touch()
    save(tmp_path / "model.zip")
    assert set(os.listdir(tmp_path)) == {"model.zip", ".model.zip.0123abcd.tmp"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o640], ids=oct)
def test_the_mode_stays(mode, tmp_path):
    path, plain = tmp_path / "model.zip", tmp_path / "plain"
    save(path)
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(mode)
    with atomic_path(path) as temporary:
        temporary.write_text("new")
        assert not temporary.stat().st_mode & 0o077 & ~mode
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.read_text() == "new"


def test_training_in_a_test_leaves_nothing_in_the_temp_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    make_model().learn(8)
    assert not list(tmp_path.glob("SB3-*"))
