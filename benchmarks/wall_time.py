"""The race: how long SAC takes to reach a good return on one core, from an empty compiler cache, beside SB3 and SBX.

    pip install sbx-rl                                           # for this benchmark only
    python benchmarks/wall_time.py --seeds 0 --packages sbx      # adds these runs to the stored ones
    python benchmarks/wall_time.py --draw                        # only prints the table and draws docs/wall_time.png

The clock includes building the model and compiling, and stops during evaluations. A run that has not reached its
threshold after 10 minutes counts as 10. The peers get each of our settings that they have.
"""

import argparse
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from itertools import product
from pathlib import Path

ROOT = Path(__file__).parents[1]
THRESHOLDS = {"HalfCheetah-v5": 6800, "Walker2d-v5": 4000, "Hopper-v5": 2560, "Ant-v5": 4000, "Humanoid-v5": 4400}
PACKAGES = {"sb3_gauss": ("sb3-gauss", "#0072B2"), "sbx": ("SBX", "#009E73"), "stable_baselines3": ("SB3", "#D55E00")}
N_ENVS, LIMIT, EVALUATE_EVERY, EPISODES = 8, 600, 16_000, 5


def build(package, task, seed):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    from sb3_gauss import SAC

    env = make_vec_env(task, N_ENVS, seed=seed)
    if package == "sb3_gauss":
        return SAC("MlpPolicy", env, seed=seed, device="cpu", compile=True)
    ours = SAC("MlpPolicy", env, buffer_size=N_ENVS, device="cpu")
    settings = {x: getattr(ours, x) for x in ("learning_rate", "batch_size", "tau", "n_steps", "target_entropy")}
    # A peer makes no update in its warm-up, which is our longest random phase. It is fastest with many at a time.
    settings |= dict(ent_coef="auto_0.1", learning_starts=8000, train_freq=16, gradient_steps=16)
    options = dict(net_arch=ours.policy.net_arch, activation_fn=ours.policy.activation_fn)
    if package == "sbx":
        options |= dict(layer_norm=True, activation_fn=importlib.import_module("flax.linen").silu)
        settings |= dict(policy_delay=ours.policy_delay)
    settings |= dict(policy_kwargs=options)
    algorithm = importlib.import_module(package).SAC
    return algorithm("MlpPolicy", VecNormalize(env, norm_reward=False), seed=seed, device="cpu", **settings)


def race(package, task, seed, core):
    """Return the seconds, the steps and the mean deterministic return at each evaluation of one run."""
    os.sched_setaffinity(0, {core})
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TMPDIR=cache, TORCHINDUCTOR_CACHE_DIR=cache, OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")
        tempfile.tempdir = None  # so that Python reads TMPDIR again
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.vec_env import VecNormalize

        importlib.import_module(package)
        start, curve = time.perf_counter(), []
        model = build(package, task, seed)
        while not curve or (curve[-1]["score"] < THRESHOLDS[task] and curve[-1]["seconds"] < LIMIT):
            model.learn(EVALUATE_EVERY, reset_num_timesteps=False)
            model.predict(model.observation_space.sample())  # JAX works asynchronously: wait for the last update
            seconds, env = time.perf_counter() - start, make_vec_env(task, EPISODES, seed=seed + 1000)
            if trained_under := model.get_vec_normalize_env():
                env = VecNormalize(env, training=False, norm_reward=False)
                env.obs_rms = trained_under.obs_rms
            score = round(float(evaluate_policy(model, env, EPISODES)[0]))
            curve.append(dict(seconds=round(seconds, 1), steps=model.num_timesteps, score=score))
            start = time.perf_counter() - seconds
    return curve


def report(path):
    from matplotlib.figure import Figure

    runs = json.loads(path.read_text())["runs"]
    figure = Figure(figsize=(10, 2.6), dpi=110, layout="constrained")
    panels = dict(zip(THRESHOLDS, figure.subplots(1, len(THRESHOLDS)), strict=True))
    print(f"| seconds | {' | '.join(THRESHOLDS)} | geometric mean |\n{'|---' * (2 + len(THRESHOLDS))}|")
    for package, (label, color) in PACKAGES.items():
        style = dict(linewidth=2, zorder=3) if package == "sb3_gauss" else dict(linewidth=1.2)
        times = {task: [] for task in THRESHOLDS}
        for run in (run for run in runs if run["package"] == package):
            seconds, scores = ([point[key] for point in run["curve"]] for key in ("seconds", "score"))
            panels[run["task"]].plot([x / 60 for x in seconds], scores, color=color, label=label, **style)
            times[run["task"]].append(min(seconds[-1], LIMIT))
        cells = " | ".join(", ".join(f"{x:.0f}" for x in each) for each in times.values())
        mean = all(times.values()) and statistics.geometric_mean(map(statistics.geometric_mean, times.values()))
        print(f"| {label} | {cells} | {f'{mean:.0f}' if mean else ''} |")
    for task, axes in panels.items():
        axes.axhline(THRESHOLDS[task], color="gray", linestyle=":")
        axes.set(title=task, xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines if line.get_label()[0] != "_"}
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    figure.supxlabel("minutes on one core, with compiling", fontsize="medium")
    figure.axes[0].set_ylabel("return without noise")
    figure.savefig(ROOT / "docs/wall_time.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--packages", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--tasks", nargs="+", choices=THRESHOLDS, default=list(THRESHOLDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    cores = sorted(os.sched_getaffinity(0))
    parser.add_argument("--core", type=int, choices=cores, default=cores[0])
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/wall_time.json")
    parser.add_argument("--draw", action="store_true", help="report the stored runs, and do not train")
    args = parser.parse_args()
    if args.draw:
        return report(args.out)
    from runs import store

    for seed, task, package in product(args.seeds, args.tasks, args.packages):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            curve = pool.apply(race, (package, task, seed, args.core))
        peer = {name: importlib.metadata.version(name) for name in ("sbx-rl", "jax") if package == "sbx"}
        store(args.out, dict(package=package, task=task, seed=seed), dict(curve=curve, versions=peer))


if __name__ == "__main__":
    main()
