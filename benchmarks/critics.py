"""SAC's return after equal processor time, with each kind of critic. Compiling does not count.

python benchmarks/critics.py --tasks Walker2d-v5 --seeds 100 101
"""

import argparse
import time
from itertools import product
from pathlib import Path

import torch as th
from runs import store
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_gauss import SAC

#: The number of environments, and the seconds of training.
TASKS = {"HalfCheetah-v5": (1, 60), "Walker2d-v5": (1, 60), "Humanoid-v5": (8, 100)}
ARMS = {
    "batch-1": dict(policy_kwargs=dict(norm="batch"), n_steps=1),
    "layer-1": dict(policy_kwargs=dict(norm="layer"), n_steps=1),
    "layer-3": dict(policy_kwargs=dict(norm="layer"), n_steps=3),
}


def run(task: str, arm: str, seed: int) -> dict[str, int]:
    n_envs, seconds = TASKS[task]
    model = SAC("MlpPolicy", make_vec_env(task, n_envs, seed=seed), seed=seed, compile=True, **ARMS[arm])
    model.learn(200 * n_envs)
    end = time.process_time() + seconds
    while time.process_time() < end:
        model.learn(200 * n_envs, reset_num_timesteps=False)
    score, _ = evaluate_policy(model, make_vec_env(task, 10, seed=seed + 1000), 10)
    return dict(steps=model.num_timesteps, score=round(float(score)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "critics.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    for task, seed, arm in product(args.tasks, args.seeds, args.arms):
        store(args.out, dict(task=task, arm=arm, seed=seed), run(task, arm, seed))


if __name__ == "__main__":
    main()
