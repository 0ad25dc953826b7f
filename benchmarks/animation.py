"""Record the README's animation from the robot that ``make demo`` has trained.

python benchmarks/animation.py runs/demo/models/gauss-sac*/gauss_sac/Ant-v5_1/Ant-v5.zip
"""

import argparse
import os
from pathlib import Path

import gymnasium as gym
from PIL import Image

import sb3_gauss

FIRST_STEP, FRAMES = 40, 36


def animate(model, path):
    """Record a part of one deterministic episode, in real time."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    with gym.make("Ant-v5", render_mode="rgb_array", camera_name="track", width=220, height=220) as env:
        observation, frames = env.reset(seed=0)[0], []
        for step in range(FIRST_STEP + FRAMES):
            observation, *_ = env.step(model.predict(observation, deterministic=True)[0])
            if step >= FIRST_STEP:
                frames.append(Image.fromarray(env.render()))
        milliseconds = 1000 * env.unwrapped.dt
    palette = frames[0].quantize(32, Image.Quantize.MAXCOVERAGE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a model that was trained on Ant-v5")
    animate(sb3_gauss.load(parser.parse_args().model, device="cpu"), Path(__file__).parents[1] / "docs/ant.gif")
