"""Record what an environment renders as an MP4 file, frame by frame and without a display."""

import importlib.util
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_gauss.storage.files import atomic_path

_INSTALL = "Run: pip install imageio-ffmpeg pygame-ce, or in a clone of sb3-gauss: pip install '.[video]'."
_OPENGL = (
    "Without a display, MuJoCo needs EGL (on Debian: apt install libegl1 libgl1-mesa-dri), "
    "or OSMesa (libosmesa6) with MUJOCO_GL=osmesa."
)


@contextmanager
def recording(path: Path) -> Iterator[Callable[[VecEnv], VecEnv]]:
    """Yield a function that wraps an environment to record it. The video replaces ``path`` if the block succeeds."""
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise ValueError(f"--out {path} is not valid. Name a file that ends in .mp4.")
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise ImportError(f"Writing a video needs imageio-ffmpeg. {_INSTALL}")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")  # its default, GLFW, needs a display

    with ExitStack() as files:
        yield lambda env: _Recorder(env, path, files)


class _Recorder(VecEnvWrapper):
    """Encodes the state before each step. SB3's ``VecVideoRecorder`` would keep all frames in memory."""

    def __init__(self, env: VecEnv, path: Path, files: ExitStack) -> None:
        super().__init__(env)
        self.path, self.files = path, files

    def reset(self) -> Any:
        observation = self.venv.reset()
        height, width = _first_frame(self.venv).shape[:2]
        fps = self.get_attr("metadata")[0].get("render_fps") or 30
        temporary = self.files.enter_context(atomic_path(self.path))
        self.encoder = self.files.enter_context(closing(_encoder(temporary, width, height, fps)))
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self.encoder.send(np.ascontiguousarray(self.venv.render()))
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def _first_frame(env: VecEnv) -> np.ndarray:
    name = env.get_attr("spec")[0].id
    if "rgb_array" not in env.get_attr("metadata")[0].get("render_modes", []):
        raise ValueError(f"{name} cannot render images. Give it the render mode 'rgb_array'.")
    try:
        frame = env.render()
    except Exception as error:  # OpenGL's bindings fail with many kinds of error
        cure = _OPENGL if env.has_attr("mujoco_renderer") else _INSTALL if "pygame" in str(error) else ""
        raise ValueError(f"{name} failed to draw a frame ({type(error).__name__}: {error}). {cure}") from error
    if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise ValueError(f"{name} does not render an RGB image. Return uint8 of shape (height, width, 3).")
    return frame


def _encoder(path: Path, width: int, height: int, fps: float) -> Generator[None, Any, None]:
    import imageio_ffmpeg

    # H.264 needs even sides. The format is named because the file is a temporary one, with another suffix.
    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-f", "mp4"]
    encoder = imageio_ffmpeg.write_frames(
        str(path), (width, height), fps=fps, macro_block_size=1, output_params=options
    )
    next(encoder)
    return encoder
