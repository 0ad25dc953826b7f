"""Draw the README's plot from the study `humanoid`, and its animation from one of that study's models.

python benchmarks/front_page.py                # docs/humanoid.png
python benchmarks/front_page.py MODEL.zip      # and docs/humanoid.gif
"""

import argparse
import json
import os
from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

import sb3_gauss

ROOT = Path(__file__).parents[1]
ARMS = {"gauss_sac": ("sb3_gauss.SAC", "#0072B2"), "sac": ("SB3's SAC", "#D55E00")}
FIRST_STEP, FRAMES, STEPS_PER_FRAME = 100, 50, 4
CROP = (90, 190, 330, 470)  # around the robot


def plot(path):
    """Draw each seed's training return, and its final score as a dot."""
    figure = Figure(figsize=(4.8, 2.8), dpi=100, layout="constrained")
    axes = figure.subplots()
    runs = [json.loads(file.read_text()) for file in sorted((ROOT / "benchmarks/results/humanoid/runs").glob("*.json"))]
    for arm, (label, color) in ARMS.items():
        for index, run in enumerate(run for run in runs if run["arm"] == arm):
            steps, returns = run["curve"]["steps"], run["curve"]["returns"]
            axes.plot(steps, returns, color=color, lw=1.2, label=None if index else label)
            axes.plot(steps[-1], run["score"], "o", color=color, ms=5)
    axes.plot([], [], "o", color="0.4", ms=5, label="final policy, without noise")
    axes.set(xlabel="environment steps", ylabel="return in training", xlim=(0, None), ylim=(0, None))
    axes.set_title("Humanoid-v5, one line for each seed", fontsize=10)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    figure.savefig(path)


def animate(model, path):
    """Record a part of one deterministic episode, in real time."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    with gym.make("Humanoid-v5", render_mode="rgb_array", camera_name="track", width=420, height=490) as env:
        observation, frames = env.reset(seed=0)[0], []
        for step in range(FIRST_STEP + FRAMES * STEPS_PER_FRAME):
            observation, *_ = env.step(model.predict(observation, deterministic=True)[0])
            if step >= FIRST_STEP and step % STEPS_PER_FRAME == 0:
                frames.append(Image.fromarray(env.render()).crop(CROP))
        milliseconds = 1000 * STEPS_PER_FRAME * env.unwrapped.dt
    palette = frames[0].quantize(32, Image.Quantize.MAXCOVERAGE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path, help="a model that was trained on Humanoid-v5")
    args = parser.parse_args()
    plot(ROOT / "docs/humanoid.png")
    if args.model:
        animate(sb3_gauss.load(args.model, device="cpu"), ROOT / "docs/humanoid.gif")


if __name__ == "__main__":
    main()
