"""Tune on the suite: change seven settings at once in a two-level factorial design, and read each one's main effect.

    python benchmarks/factorial.py run sac --out runs/sac_factorial
    python benchmarks/factorial.py read sac --out runs/sac_factorial

Each task and seed gets eight runs, in which each setting is at each level four times, independently of any other. The
design is shuffled for each, so that interactions tend to cancel in the effect over all tasks. An arm's name has a
digit for each setting, which is 1 for the second level. The first is the default.
"""

import argparse
import json
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.linalg import hadamard
from suite import compare
from suite_tasks import TASKS, score

from sb3_gauss.compare.report.results import Results
from sb3_gauss.zoo.config.values import merge


def policy(**options):
    return dict(policy_kwargs=options)


def levels(name, first, second):
    return {name: first}, {name: second}


def sac():
    """Return the algorithm, its steps, its fixed settings, and the two levels of each of the others."""
    widths = [policy(net_arch=dict(pi=[128, 128], qf=[width, width])) for width in (256, 128)]
    factors = {
        "`recency` 0, not 1": levels("recency", 1, 0),
        "ReLU, not SiLU": (policy(activation_fn="silu"), policy(activation_fn="relu")),
        "`tau` 0.01, not 0.03": levels("tau", 0.03, 0.01),
        "`learning_rate` 2e-3, not 1e-3": levels("learning_rate", 1e-3, 2e-3),
        "`n_steps` 5, not 3": levels("n_steps", 3, 5),
        "`noise_color` 0.5, not 0": levels("noise_color", 0, 0.5),
        "critics of width 128, not 256": widths,
    }
    return "gauss_sac", 160_000, dict(n_envs=8), factors


def ppo():
    factors = {
        "ReLU, not SiLU": (policy(activation_fn="silu"), policy(activation_fn="relu")),
        "no LayerNorm": (policy(layer_norm=True), policy(layer_norm=False)),
        "`std_init` 0.35, not 0.5": (policy(std_init=0.5), policy(std_init=0.35)),
        "`std_rate` 1, not 0.3": (policy(std_rate=0.3), policy(std_rate=1.0)),
        '`std_source="head"`': (policy(std_source="global"), policy(std_source="head")),
        "`learning_rate` 5e-4, not 3e-4": levels("learning_rate", 3e-4, 5e-4),
        "`gae_lambda` 0.8, not 0.92": levels("gae_lambda", 0.92, 0.8),
    }
    return "gauss_ppo", 147 * 2048, dict(n_envs=8, n_steps=256), factors


DESIGNS = dict(sac=sac, ppo=ppo)


def study(design: str, task: str, seed: int) -> dict:
    algo, steps, fixed, factors = DESIGNS[design]()
    random, arms = np.random.default_rng([seed, list(TASKS).index(task)]), {}
    for row in (random.permutation(hadamard(8)[:, 1:], axis=1) * random.choice([-1, 1], 7) + 1) // 2:
        chosen = [pair[level] for pair, level in zip(factors.values(), row, strict=True)]
        hyperparams = reduce(merge, chosen, fixed)
        arms["arm" + "".join(map(str, row))] = dict(algo=algo, tuned=False, hyperparams=hyperparams)
    return dict(seeds=[seed], steps=steps, arms=arms)


def run(args: argparse.Namespace) -> None:
    for seed in args.seeds:
        for task in args.tasks:
            with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
                print(json.dumps(study(args.design, task, seed)), file=file, flush=True)
                compare(Path(file.name), args.out / f"{task}_{seed}", "--envs", task, "--jobs", str(args.jobs))


def read(args: argparse.Namespace) -> None:
    """Print each setting's effect on each task, and the mean of those with its 95% interval."""
    runs = [run for folder in sorted(args.out.iterdir()) for run in Results(folder).records if run["status"] == "done"]
    tasks = [task for task in args.tasks if any(run["env"] == task for run in runs)]
    x = np.array([[*map(int, run["arm"][3:]), *(run["env"] == task for task in tasks)] for run in runs])
    y = np.array([score(run["env"], run["score"]) for run in runs])
    keep = x[:, 7:].any(axis=1)
    x, y = x[keep], y[keep]
    effects, freedom = np.linalg.lstsq(x, y)[0], len(y) - x.shape[1]
    errors = np.sqrt(np.square(y - x @ effects).sum() / freedom * np.diag(np.linalg.pinv(x.T @ x)))
    by_task = [np.linalg.lstsq(x[rows], y[rows])[0] for rows in x[:, 7:].T.astype(bool)]
    print(f"{len(y)} runs, with a mean score of {y.mean():.2f}\n")
    print(f"| change | all tasks | {' | '.join(task.rpartition('-')[0] for task in tasks)} |")
    print("|---" * (2 + len(tasks)) + "|")
    for index, name in enumerate(DESIGNS[args.design]()[-1]):
        low, high = stats.t.interval(0.95, freedom, effects[index], errors[index])
        cells = " | ".join(f"{effect[index]:+.2f}" for effect in by_task)
        print(f"| {name} | {effects[index]:+.2f} [{low:+.2f}, {high:+.2f}] | {cells} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["run", "read"])
    parser.add_argument("design", choices=DESIGNS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100])
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    run(args) if args.command == "run" else read(args)
