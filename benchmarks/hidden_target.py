"""A task on which the right amount of noise depends on the state, under each source of the std.

    python benchmarks/hidden_target.py --out benchmarks/results/hidden_target.json

A probe moves on a line between two walls, and senses a target only when it is near. It knows nothing else, not even its
own position. So it has to search at random until it senses the target, and then hold still on it. The noise is part of
the solution, and the score is therefore the return of the policy with its noise.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_gauss import PPO, VectorEnvAdapter
from sb3_gauss.compare.machine import machine

EPISODE, SPEED, SENSOR_RANGE, TOLERANCE = 50, 0.3, 0.2, 0.05
SEARCHING, ON_TARGET = [0.0, 0.0], [1.0, 0.0]


class HiddenTarget(VectorEnv):
    """The observation is whether the target is in range, and if so its offset."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-1, 1, (2, self.num_envs))
        self.steps = 0
        return self._observe(), {}

    def step(self, actions):
        self.position = np.clip(self.position + SPEED * actions[:, 0], -1, 1)
        self.steps += 1
        rewards = np.exp(-np.square((self.target - self.position) / TOLERANCE))
        obs, truncated, info = self._observe(), np.full(self.num_envs, self.steps == EPISODE), {}
        if self.steps == EPISODE:
            info, (obs, _) = {"final_obs": obs}, self.reset()
        return obs, rewards, np.zeros_like(truncated), truncated, info

    def _observe(self):
        offset = self.target - self.position
        in_range = np.abs(offset) < SENSOR_RANGE
        return np.stack([in_range, offset * in_range], axis=1).astype(np.float32)


def run(source, seed, steps):
    options = dict(std_source=source)
    model = PPO("MlpPolicy", HiddenTarget(32), n_steps=64, batch_size=256, policy_kwargs=options, seed=seed)
    model.learn(steps)
    env = VectorEnvAdapter(HiddenTarget(500))
    env.seed(seed + 1000)
    score, _ = evaluate_policy(model, env, 500, deterministic=False)
    searching, on_target = model.policy.std(np.array([SEARCHING, ON_TARGET])).ravel().tolist()
    return dict(std_source=source, seed=seed, score=float(score), std_searching=searching, std_on_target=on_target)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--out", type=Path, help="write the runs to this JSON file")
    args = parser.parse_args()
    th.set_num_threads(1)
    runs = []
    for source in ("global", "head", "tower"):
        for seed in args.seeds:
            runs.append(run(source, seed, args.steps))
            print(runs[-1], flush=True)
    if args.out:
        args.out.write_text(json.dumps(machine() | {"steps": args.steps, "runs": runs}) + "\n")


if __name__ == "__main__":
    main()
