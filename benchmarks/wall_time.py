"""The return against wall time of our PPO and SAC, beside SB3's and SBX's, all with their defaults, on HalfCheetah-v5.

    pip install sbx-rl                          # for this benchmark only
    python benchmarks/wall_time.py --cores 2    # trains, then draws docs/wall_time.png
    python benchmarks/wall_time.py --draw       # only draws, from the stored results

Each run has one core to itself, and starts with an empty compiler cache. Its clock includes building the model and
compiling, and stops during evaluations. Needs Linux, and an otherwise idle machine.
"""

import argparse
import importlib
import importlib.metadata
import json
import math
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS, FIGURE = ROOT / "benchmarks/results/wall_time.json", ROOT / "docs/wall_time.png"
ENV, SEED = "HalfCheetah-v5", 0
PACKAGES = {"stable_baselines3": ("SB3", "#D55E00"), "sbx": ("SBX", "#009E73"), "sb3_gauss": ("sb3-gauss", "#0072B2")}
STEPS = {"SAC": 100_000, "PPO": 300_000}
SAC_SECONDS = 600  # the other two stop here, and SB3's SAC completes its steps to serve as the reference
EVALUATION_SECONDS, EPISODES = 30, 3


def train(algorithm, package, free_cores):
    """Return the seconds, the steps and the mean deterministic return at each evaluation of one run."""
    os.sched_setaffinity(0, {core := free_cores.get()})
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TMPDIR=cache, TORCHINDUCTOR_CACHE_DIR=cache, OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")
        tempfile.tempdir = None  # so that Python reads TMPDIR again
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy

        kind, curve = getattr(importlib.import_module(package), algorithm), []
        limit = SAC_SECONDS if algorithm == "SAC" and package != "stable_baselines3" else math.inf
        evaluation_env, start = make_vec_env(ENV), time.perf_counter()

        def evaluate(episodes):
            nonlocal start
            seconds = time.perf_counter() - start
            evaluation_env.seed(SEED + 1)
            score = evaluate_policy(model, evaluation_env, episodes)[0]
            curve.append(dict(seconds=round(seconds, 1), steps=model.num_timesteps, score=round(float(score))))
            start = time.perf_counter() - seconds

        def on_step(*_):
            seconds = time.perf_counter() - start
            if seconds >= (curve[-1]["seconds"] if curve else 0) + EVALUATION_SECONDS:
                evaluate(EPISODES)
            return seconds < limit

        model = kind("MlpPolicy", ENV, seed=SEED, device="cpu")
        model.learn(STEPS[algorithm], on_step)
        evaluate(10)
    free_cores.put(core)
    print(algorithm, package, curve[-1], flush=True)
    return dict(algorithm=algorithm, package=package, curve=curve)


def measure(cores):
    versions = {name: importlib.metadata.version(name) for name in ("sbx-rl", "jax")}
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(cores, maxtasksperchild=1) as pool:
        free_cores = manager.Queue()
        for core in sorted(os.sched_getaffinity(0))[:cores]:
            free_cores.put(core)
        runs = pool.starmap(train, [(name, package, free_cores) for name in STEPS for package in PACKAGES], chunksize=1)
    from sb3_gauss.compare.machine import machine

    record = machine() | dict(env=ENV, seed=SEED, cores=cores, runs=runs)
    record["versions"] |= versions
    RESULTS.write_text(json.dumps(record) + "\n")


def draw():
    from matplotlib.figure import Figure

    runs = json.loads(RESULTS.read_text())["runs"]
    figure = Figure(figsize=(8.4, 3.2), dpi=100, layout="constrained")
    for axes, algorithm in zip(figure.subplots(1, 2, sharey=True), ("PPO", "SAC"), strict=True):
        for run in reversed([run for run in runs if run["algorithm"] == algorithm]):
            label, color = PACKAGES[run["package"]]
            minutes, scores = zip(*((point["seconds"] / 60, point["score"]) for point in run["curve"]), strict=True)
            axes.plot(minutes, scores, color=color, label=f"{label}, {run['curve'][-1]['steps']:,} steps")
            axes.plot(minutes[-1], scores[-1], "o", color=color, ms=5)
        axes.set(title=f"{algorithm} on {ENV}", xlabel="minutes on one core, with compiling", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9)
    figure.axes[0].set_ylabel("return without noise")
    figure.savefig(FIGURE)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, default=1, help="the number of runs at a time")
    parser.add_argument("--draw", action="store_true", help="draw the stored results, and do not train")
    args = parser.parse_args()
    if not 1 <= args.cores <= len(os.sched_getaffinity(0)):
        parser.error(f"--cores must be from 1 to {len(os.sched_getaffinity(0))} on this machine.")
    if not args.draw:
        measure(args.cores)
    draw()


if __name__ == "__main__":
    main()
