"""What the weighting of inputs does to a task whose important input is new at every step.

    python benchmarks/fleeting_inputs.py

One action has to follow a mixture of ten slow sensors, and the other a mixture of random targets. A score is the mean
squared error of each action, as a share of that of doing nothing.
"""

import argparse
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from runs import store
from stable_baselines3.common.env_util import make_vec_env

from sb3_gauss import PPO, SAC

CASES = [(2, 0), (32, 0), (2, 60)]  # the numbers of targets and of inputs that are only noise
ALGORITHMS = {"PPO": (PPO, 40_000, dict(n_steps=256)), "SAC": (SAC, 24_000, {})}
SLOW, SIZE = 10, 0.4


class Following(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, n_targets, n_noises):
        self.n_targets = n_targets
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (SLOW + n_targets + n_noises,))

    def best_action(self, obs):
        parts = obs[..., :SLOW], obs[..., SLOW : SLOW + self.n_targets]
        return np.stack([SIZE * part.sum(-1) / np.sqrt(part.shape[-1]) for part in parts], -1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return self.obs, {}

    def step(self, action):
        reward, slow = -np.square(action - self.best_action(self.obs)).sum(), self.obs[:SLOW]
        self.reset()
        self.obs[:SLOW] = 0.96 * slow + 0.28 * self.obs[:SLOW]
        return self.obs, reward, False, False, {}


def run(name, case, weighted, seed):
    algorithm, steps, settings = ALGORITHMS[name]
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(Following(*case), 100), 8, seed=seed)
    options = dict(normalize_observations=dict(weighted=weighted))
    model = algorithm("MlpPolicy", env, gamma=0.5, policy_kwargs=options, seed=seed, **settings).learn(steps)
    obs = np.random.default_rng(0).normal(size=(2000, *env.observation_space.shape))
    errors = np.square(model.predict(obs, deterministic=True)[0] - Following(*case).best_action(obs)).mean(0) / SIZE**2
    return dict(zip(("slow", "target"), errors.round(3).tolist(), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "fleeting_inputs.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    for seed, name, case, weighted in product(args.seeds, ALGORITHMS, CASES, (False, True)):
        arm = dict(algorithm=name, targets=case[0], noises=case[1], weighted=weighted, seed=seed)
        store(args.out, arm, run(name, case, weighted, seed))


if __name__ == "__main__":
    main()
