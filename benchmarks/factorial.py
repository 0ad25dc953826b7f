"""A two-level factorial study of PPO's options: write its study file, or read the main effects from its runs.

    python benchmarks/factorial.py write > benchmarks/studies/ppo_factorial.yml
    run="sb3-gauss compare --study benchmarks/studies/ppo_factorial.yml --out runs/ppo_factorial"
    $run --envs HalfCheetah-v5 Walker2d-v5 --arms $(seq -f arm%02g 0 15)
    $run --envs Hopper-v5 Ant-v5 --arms $(seq -f arm%02g 16 31)
    python benchmarks/factorial.py read runs/ppo_factorial

The first 16 arms are rows of a Hadamard matrix, so each option is at each level in half of them, independently of any
other. The next 16 are their mirror images, so that interactions of two options tend to cancel in the effect over all
tasks. The last two options vary only in those 16.
"""

import argparse
from pathlib import Path

import numpy as np
import yaml
from scipy.linalg import hadamard

from sb3_gauss.compare.report.results import Results
from sb3_gauss.zoo.config.values import merge


def policy(**options):
    return dict(policy_kwargs=options)


#: Each factor's two levels. The first ones together are SB3's algorithm, with the policy of release 0.1.
FACTORS = {
    "std_rate 0.3, not 1": (policy(std_rate=1.0), policy(std_rate=0.3)),
    "tanh, not LayerNorm and ReLU": (
        policy(layer_norm=True, activation_fn="relu"),
        policy(layer_norm=False, activation_fn="tanh"),
    ),
    "std_init 0.75, not 0.5": (policy(std_init=0.5), policy(std_init=0.75)),
    "normalize_returns": (dict(normalize_returns=False), dict(normalize_returns=True)),
    "separate_clipping": (dict(separate_clipping=False), dict(separate_clipping=True)),
    "gae_lambda 0.9, not 0.95": (dict(gae_lambda=0.95), dict(gae_lambda=0.9)),
    "a rate that falls from 6e-4 to 0, not 3e-4": (dict(learning_rate=3e-4), dict(learning_rate="lin_6e-4")),
    "batch_size 256, not 64": (dict(batch_size=64), dict(batch_size=256)),
    "bounds_coef 0.01": (dict(bounds_coef=0.0), dict(bounds_coef=0.01)),
    "adaptive_kl 0.03": (dict(adaptive_kl=None), dict(adaptive_kl=0.03)),
    "gamma 0.995, not 0.99": ({}, dict(gamma=0.995)),
    "std_source head, not global": ({}, policy(std_source="head")),
}
_SECOND_HALF = hadamard(16)[:, [1, 2, 4, 8, 7, 11, 13, 14, 15, 3, 5, 10]]
_FIRST_HALF = np.hstack([-_SECOND_HALF[:, :-2], np.full((16, 2), -1)])
DESIGN = {f"arm{index:02}": row for index, row in enumerate(np.vstack([_FIRST_HALF, _SECOND_HALF]))}


def write() -> None:
    envs = ["HalfCheetah-v5", "Walker2d-v5", "Hopper-v5", "Ant-v5"]
    print(f"# Written by benchmarks/factorial.py.\nenvs: [{', '.join(envs)}]\nseeds: [100]\nsteps: {147 * 2048}\narms:")
    for name, row in DESIGN.items():
        hyperparams = dict(n_envs=8, n_steps=256)
        for levels, sign in zip(FACTORS.values(), row, strict=True):
            hyperparams = merge(hyperparams, levels[int(sign > 0)])
        arm = dict(algo="gauss_ppo", tuned=False, hyperparams=hyperparams)
        print(f"  {name}: {yaml.safe_dump(arm, default_flow_style=True, width=1000, sort_keys=False)}", end="")


def read(folder: Path) -> None:
    """Regress the log of the return on the factors, with a constant for each task."""
    results = Results(folder)
    runs = [run for run in results.records if run["status"] == "done"]

    envs = [env for env in results.envs if any(run["env"] == env for run in runs)]

    def fit(envs: list[str]) -> tuple[np.ndarray, np.ndarray]:
        chosen = [run for run in runs if run["env"] in envs]
        x = np.array([[*DESIGN[run["arm"]] / 2, *(run["env"] == env for env in envs)] for run in chosen])
        y = np.log([max(run["score"], 100) for run in chosen])
        effects = np.linalg.lstsq(x, y)[0]
        variance = np.square(y - x @ effects).sum() / (len(y) - x.shape[1])
        return effects, np.sqrt(variance * np.diag(np.linalg.pinv(x.T @ x)))

    effects, errors = fit(envs)
    by_task = [fit([env])[0] for env in envs]
    print(f"{len(runs)} runs\n\n| change | all tasks | {' | '.join(envs)} |\n{'|---' * (2 + len(by_task))}|")
    for index, name in enumerate(FACTORS):
        low, high = np.exp(effects[index] + np.array([-2, 2]) * errors[index])
        varied = [len({DESIGN[run["arm"]][index] for run in runs if run["env"] == env}) > 1 for env in envs]
        tasks = " | ".join(f"{np.exp(t[index]):.2f}" if v else "" for t, v in zip(by_task, varied, strict=True))
        print(f"| {name} | {np.exp(effects[index]):.2f} [{low:.2f}, {high:.2f}] | {tasks} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["write", "read"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("benchmarks/results/ppo_factorial"))
    args = parser.parse_args()
    write() if args.command == "write" else read(args.folder)
