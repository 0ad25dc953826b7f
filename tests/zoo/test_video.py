import os
import sys
from unittest.mock import patch

import imageio_ffmpeg
import numpy as np
import pytest

from sb3_gauss.cli import main
from sb3_gauss.zoo.launch import video
from tests.zoo import envs
from tests.zoo.helpers import toy_flags, train_args


@pytest.fixture(autouse=True)
def no_display():
    with patch.dict(os.environ):  # the command sets variables too
        os.environ.pop("DISPLAY", None)
        yield


def read(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    return about["fps"], np.array([np.frombuffer(x, np.uint8).reshape(*about["size"][::-1], 3) for x in reader])


def test_a_classic_task_is_recorded(tmp_path):
    assert main(train_args("gauss_ppo", tmp_path, env="CartPole-v1", steps=16, normalize=True)) == 0
    flags = [*toy_flags("gauss_ppo", tmp_path, "CartPole-v1"), "-n", "5"]
    video([*flags, "--out", str(tmp_path / "new/run.mp4")])
    fps, frames = read(tmp_path / "new/run.mp4")
    assert (fps, frames.shape) == (50, (5, 400, 600, 3))
    assert frames[0].mean() > 240 and frames[0].min() < 30  # a black cart on white
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


@pytest.fixture
def camera(tmp_path):
    assert main(train_args("sac", tmp_path, env="CameraToy-v0", steps=4, env_kwargs={"bonus": 200})) == 0
    return [*toy_flags("sac", tmp_path, "CameraToy-v0"), "--out", str(tmp_path / "run.mp4"), "-n", "10"]


def test_frames_keep_their_colours_their_odd_size_and_the_configs_env_kwargs(tmp_path, camera):
    video(camera)
    fps, frames = read(tmp_path / "run.mp4")
    assert (fps, frames.shape) == (10, (10, 16, 22, 3))
    np.testing.assert_allclose(frames[:, 4, 4], [[200, 0, 0]] * 10, atol=8)


def test_a_failure_keeps_the_earlier_video(tmp_path, camera):
    (tmp_path / "run.mp4").write_text("earlier")
    with pytest.raises(RuntimeError, match="on fire"):
        video([*camera, "--env-kwargs", "fault:raise"])
    assert [path.read_text() for path in tmp_path.glob("*run.mp4*")] == ["earlier"]


@pytest.mark.parametrize(
    ("flags", "broken", "message"),
    [
        (["--out", "run.gif"], {}, "ends in .mp4"),
        (["-n", "0"], {}, "at least 1"),
        (["--device", "cuda:99"], {}, "is not available"),
        (["--load-best"], {}, "No model found"),
        ([], {"metadata": {"render_modes": []}}, "cannot render images"),
        ([], {"__init__": envs.Toy.__init__}, "takes no render_mode"),
        ([], {"render": lambda _: np.zeros((4, 4, 3))}, "uint8"),
        ([], {"render": lambda _: 1 / 0, "mujoco_renderer": None}, "ZeroDivisionError.*libegl1"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_what_cannot_be_recorded_is_named(tmp_path, monkeypatch, camera, flags, broken, message):
    for name, value in broken.items():
        monkeypatch.setattr(envs.CameraToy, name, value, raising=False)
    with pytest.raises(ValueError, match=message):
        video([*camera, *flags])
    assert not list(tmp_path.glob("*run.*"))


def test_a_missing_encoder_names_a_command_that_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[video\]'"):
        video(["--out", "run.mp4"])
