"""Two of SB3's identity tasks, which are solved or not within about a thousand steps. The best return is 100.

python benchmarks/identity.py --out benchmarks/results/identity.json
"""

import argparse
import json
from functools import partial
from pathlib import Path

import torch as th
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnvBox, IdentityEnvMultiBinary
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_gauss import GaussPolicy
from sb3_gauss.compare.machine import machine

SEEDS = range(5)
#: Each task's environment, algorithm and steps.
TASKS = {
    "box": (partial(IdentityEnvBox, eps=0.5), partial(PPO, n_steps=256, n_epochs=4, learning_rate=1e-3), 1000),
    "multi_binary": (partial(IdentityEnvMultiBinary, 4), partial(A2C, gamma=0.4, learning_rate=2e-3), 1200),
}
POLICIES = {
    "MlpPolicy": ("MlpPolicy", {}),
    "GaussPolicy": (GaussPolicy, {}),
}


def score(task, policy, seed):
    (make_env, algorithm, steps), (policy_class, options) = TASKS[task], POLICIES[policy]
    env = make_vec_env(make_env, seed=seed)
    model = algorithm(policy_class, env, policy_kwargs=dict(options), seed=seed).learn(steps)
    return float(evaluate_policy(model, env, 5)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="write the scores to this JSON file")
    args = parser.parse_args()
    th.set_num_threads(1)
    scores = {task: {policy: [score(task, policy, seed) for seed in SEEDS] for policy in POLICIES} for task in TASKS}
    print(json.dumps(scores))
    if args.out:
        args.out.write_text(json.dumps(machine() | {"seeds": list(SEEDS), "scores": scores}) + "\n")


if __name__ == "__main__":
    main()
