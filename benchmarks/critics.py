"""SAC's return after equal processor time, with each kind of critic. Compiling does not count.

python benchmarks/critics.py --tasks Walker2d-v5 --seeds 0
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

SECONDS = {"HalfCheetah-v5": 30, "Walker2d-v5": 40, "Humanoid-v5": 90}  # of training
ARMS = {"batch": dict(policy_kwargs=dict(norm="batch")), "layer": dict(policy_kwargs=dict(norm="layer"))}
N_ENVS = 8


def run(task: str, arm: str, seed: int) -> dict[str, int]:
    model = SAC("MlpPolicy", make_vec_env(task, N_ENVS, seed=seed), seed=seed, compile=True, **ARMS[arm])
    model.learn(200 * N_ENVS)
    end = time.process_time() + SECONDS[task]
    while time.process_time() < end:
        model.learn(200 * N_ENVS, reset_num_timesteps=False)
    score, _ = evaluate_policy(model, make_vec_env(task, 10, seed=seed + 1000), 10)
    return dict(steps=model.num_timesteps, score=round(float(score)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=SECONDS, default=list(SECONDS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "critics.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    for task, seed, arm in product(args.tasks, args.seeds, args.arms):
        store(args.out, dict(task=task, arm=arm, seed=seed), run(task, arm, seed))


if __name__ == "__main__":
    main()
