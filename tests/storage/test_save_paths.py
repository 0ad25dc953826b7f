"""``save`` takes and refuses the same paths as SB3's, with the same effect. Each test runs on both."""

import errno
import io
import os
import stat
import subprocess
import sys
import traceback
import zipfile
from pathlib import Path

import pytest
import stable_baselines3

import sb3_gauss
from sb3_gauss.storage.files import atomic_path

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX users and files"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
NOBODY = 65534


@pytest.fixture(scope="module", params=[stable_baselines3.PPO, sb3_gauss.PPO], ids=["stock", "ours"])
def model(request):
    model = request.param("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(net_arch=[]))
    model.save(io.BytesIO())  # imports all that saving needs, which another user may be unable to read
    return model


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)


def as_ordinary_user(test):
    """Run ``test`` in a child process that is not root, because permissions do not bind root."""
    child = os.fork()
    if child == 0:
        try:
            if os.geteuid() == 0:
                os.setgroups([])
                os.setgid(NOBODY)
                os.setuid(NOBODY)
            test()
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def old_file(name, mode=0o644):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("old")
    path.chmod(mode)
    return path


def is_model(file):
    with zipfile.ZipFile(file) as archive:
        return archive.testzip() is None and "policy.pth" in archive.namelist()


def test_a_read_only_file_is_refused_and_stays(model):
    def test():
        path = old_file("model.zip", 0o444)
        with pytest.raises(PermissionError, match=r"'model\.zip'"):
            model.save("model")
        assert path.read_text() == "old" and os.listdir() == ["model.zip"]

    as_ordinary_user(test)


def test_a_read_only_folder_takes_no_new_file_but_its_files_can_be_written(model):
    def test():
        path = old_file("runs/model.zip")
        path.parent.chmod(0o555)
        model.save(path)
        with pytest.raises(PermissionError, match=r"'runs/new\.zip'"):
            model.save("runs/new.zip")
        assert is_model(path) and os.listdir("runs") == ["model.zip"]

    as_ordinary_user(test)


def test_a_folder_that_cannot_be_listed(model):
    def test():
        Path("drop").mkdir(0o300)
        model.save("drop/model.zip")
        Path("drop").chmod(0o700)
        assert is_model("drop/model.zip") and os.listdir("drop") == ["model.zip"]

    as_ordinary_user(test)


@pytest.mark.parametrize("folder_mode", [0o777, 0o1777], ids=["shared", "sticky"])
def test_a_file_keeps_its_owner(model, folder_mode):
    path = old_file("shared/model.zip", 0o666)
    path.parent.chmod(folder_mode)
    as_ordinary_user(lambda: model.save(path))
    assert is_model(path) and path.stat().st_uid == os.geteuid() and os.listdir("shared") == ["model.zip"]

    as_ordinary_user(lambda: old_file("theirs.zip"))
    owner = os.stat("theirs.zip").st_uid
    model.save("theirs.zip")
    assert is_model("theirs.zip") and os.stat("theirs.zip").st_uid == owner


@pytest.mark.parametrize("stem", ["m" * 251, "m" + "é" * 125], ids=["ascii", "two_bytes"])
def test_the_longest_name(model, stem):
    model.save(stem)
    assert os.listdir() == [f"{stem}.zip"] and is_model(f"{stem}.zip")


def test_a_link_to_the_null_device(model):
    def test():  # never as root, who could replace the device
        Path("model.zip").symlink_to(os.devnull)
        model.save("model.zip")
        assert stat.S_ISCHR(os.stat("model.zip").st_mode)

    as_ordinary_user(test)


def test_a_pipe(model):
    os.mkfifo("model.zip")
    with open("received", "wb") as received:
        reader = subprocess.Popen(["cat", "model.zip"], stdout=received)
    try:
        model.save("model.zip")
        reader.wait(10)
    finally:
        reader.kill()
    assert is_model("received") and Path("model.zip").is_fifo()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_written_through(model, link):
    link(old_file("model.zip"), "latest.zip")
    model.save("latest.zip")
    assert is_model("model.zip") and os.path.samefile("model.zip", "latest.zip")
    assert sorted(os.listdir()) == ["latest.zip", "model.zip"]


def test_a_folder_of_that_name(model):
    Path("run.1").mkdir()
    with pytest.warns(UserWarning, match="is a folder"):
        model.save("run.1")
    assert is_model("run.1_2")


@pytest.mark.filterwarnings("ignore:Path .* does not exist")
def test_missing_folders_and_a_trailing_slash(model):
    model.save("logs/first/model/")
    assert is_model("logs/first/model.zip")


def test_a_mounted_file(model, monkeypatch):
    """Mounting takes a privilege that containers lack, so this gives Linux's answer to renaming over a mount point."""

    def busy(*args):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    model.save(old_file("model.zip"))
    assert is_model("model.zip") and os.listdir() == ["model.zip"]


@pytest.mark.parametrize("folder_mode", [0o755, 0o555], ids=["renamed", "copied"])
def test_a_save_that_fails_leaves_the_old_file(folder_mode):
    def test():
        path = old_file("runs/model.zip")
        path.parent.chmod(folder_mode)
        with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt
        assert path.read_text() == "old" and not temporary.exists()

    as_ordinary_user(test)


def test_a_full_disk_is_no_reason_to_write_in_place(monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = old_file("model.zip")
    monkeypatch.setattr(Path, "touch", full)
    with pytest.raises(OSError, match="No space"), atomic_path(path) as temporary:
        temporary.write_text("new")
    assert path.read_text() == "old"
