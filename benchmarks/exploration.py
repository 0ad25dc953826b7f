"""The RL Zoo's own entries with gSDE, trained by our classes and by SB3's, and our own ways to find a sparse reward.

python benchmarks/exploration.py --arms ppo-sde --seeds 0
"""

import argparse
import importlib.resources
from itertools import product
from pathlib import Path

import stable_baselines3 as sb3
import torch as th
import yaml
from runs import store
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_gauss

CAR = "MountainCarContinuous-v0"
SHORT = dict(policy="MlpPolicy", n_envs=8, n_timesteps=40_000)


def entry(algorithm: str, task: str) -> dict:
    found = yaml.safe_load((importlib.resources.files("rl_zoo3") / "hyperparams" / f"{algorithm}.yml").read_text())[
        task
    ]
    return found | {"policy_kwargs": eval(found.get("policy_kwargs", "{}"))}  # as the Zoo reads it


ARMS = {
    "ppo-sde": (sb3_gauss.PPO, "Pendulum-v1", entry("ppo", "Pendulum-v1")),
    "sac-sde": (sb3_gauss.SAC, CAR, entry("sac", CAR)),
    "stock-sac-sde": (sb3.SAC, CAR, entry("sac", CAR)),
    "sac": (sb3_gauss.SAC, CAR, SHORT),
    "sac-pink": (sb3_gauss.SAC, CAR, dict(SHORT, random_steps=0, noise_color=1)),
    "sac-white": (sb3_gauss.SAC, CAR, dict(SHORT, random_steps=0)),
}


def run(arm: str, seed: int) -> dict[str, float]:
    algorithm, task, settings = ARMS[arm]
    settings = dict(settings)
    env, steps = make_vec_env(task, settings.pop("n_envs", 1), seed=seed), int(settings.pop("n_timesteps"))
    model = algorithm(env=env, seed=seed, **settings).learn(steps)
    return dict(score=round(float(evaluate_policy(model, make_vec_env(task, 20, seed=seed + 1000), 20)[0]), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "exploration.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    for arm, seed in product(args.arms, args.seeds):
        store(args.out, dict(arm=arm, seed=seed), run(arm, seed))


if __name__ == "__main__":
    main()
