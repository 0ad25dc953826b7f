"""Draw the README's plot from the stored runs on Walker2d, and its animation from one of their models.

python benchmarks/front_page.py                # docs/walker.png
python benchmarks/front_page.py MODEL.zip      # and docs/walker.gif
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
ARMS = {  # by study and arm
    ("off_policy", "gauss_sac"): ("sb3_gauss.SAC", "#0072B2"),
    ("stock_settings", "td3"): ("SB3's TD3, 3-step + VecNormalize", "#E69F00"),
    ("off_policy", "sac"): ("SB3's SAC", "#555555"),
}
FIRST_STEP, FRAMES, STEPS_PER_FRAME = 300, 50, 5
CROP = (35, 95, 305, 375)  # around the robot


def plot(path):
    """Draw each seed's training return, and its final score as a dot."""
    figure = Figure(figsize=(4.8, 2.8), dpi=100, layout="constrained")
    axes = figure.subplots()
    for layer, ((study, arm), (label, color)) in enumerate(ARMS.items()):
        runs = [json.loads(file.read_text()) for file in sorted(ROOT.glob(f"benchmarks/results/{study}/runs/*.json"))]
        for index, run in enumerate(run for run in runs if (run["arm"], run["env"]) == (arm, "Walker2d-v5")):
            steps, returns = run["curve"]["steps"], run["curve"]["returns"]
            axes.plot(steps, returns, color=color, lw=1.2, label=None if index else label, zorder=5 - layer)
            axes.plot(steps[-1], run["score"], "o", color=color, ms=5)
    axes.plot([], [], "o", color="k", ms=5, label="final policy")
    axes.set(xlabel="environment steps", ylabel="return in training", xlim=(0, None), ylim=(0, None))
    axes.set_title("Walker2d-v5, one line for each seed", fontsize=10)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    figure.savefig(path)


def animate(model, path):
    """Record a part of one deterministic episode, in real time."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    with gym.make("Walker2d-v5", render_mode="rgb_array", camera_name="track", width=340, height=380) as env:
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
    parser.add_argument("model", nargs="?", type=Path, help="a model that was trained on Walker2d-v5")
    args = parser.parse_args()
    plot(ROOT / "docs/walker.png")
    if args.model:
        animate(sb3_gauss.load(args.model, device="cpu"), ROOT / "docs/walker.gif")


if __name__ == "__main__":
    main()
