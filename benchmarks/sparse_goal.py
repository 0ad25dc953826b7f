"""Hindsight experience replay (HER) with the constructors' defaults, on a task with a sparse reward.

    python benchmarks/sparse_goal.py --algorithms SAC MPO STD3 --out benchmarks/results/sparse_goal.json

A planar arm with three joints has to bring its tip to a goal. Each step costs 1 unless the tip is there. The score is
the share of deterministic episodes that end at the goal.
"""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer

import sb3_gauss
from sb3_gauss.compare.machine import machine

EPISODE, JOINTS, SPEED, TOLERANCE = 50, 3, 0.15, 0.07


def tip(angles):
    """Return the position of the end of an arm of length 1."""
    directions = np.cumsum(angles)
    return np.array([np.cos(directions).mean(), np.sin(directions).mean()], np.float32)


class Reach(gym.Env):
    """The actions are the joints' velocities. Each joint turns by at most one radian from its middle."""

    observation_space = spaces.Dict(
        observation=spaces.Box(-1, 1, (JOINTS,)),
        achieved_goal=spaces.Box(-1, 1, (2,)),
        desired_goal=spaces.Box(-1, 1, (2,)),
    )
    action_space = spaces.Box(-1, 1, (JOINTS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles, goal_angles = self.np_random.uniform(-1, 1, (2, JOINTS))
        self.goal = tip(goal_angles)
        return self._observe(), {}

    def step(self, action):
        self.angles = np.clip(self.angles + SPEED * action, -1, 1)
        return self._observe(), float(self.compute_reward(tip(self.angles), self.goal, None)), False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > TOLERANCE).astype(np.float32)

    def _observe(self):
        return dict(observation=self.angles.astype(np.float32), achieved_goal=tip(self.angles), desired_goal=self.goal)


def success_rate(model, episodes=200):
    env, successes = Reach(), 0
    for episode in range(episodes):
        observation, _ = env.reset(seed=10_000 + episode)
        for _ in range(EPISODE):
            observation, reward, *_ = env.step(model.predict(observation, deterministic=True)[0])
        successes += reward == 0
    return successes / episodes


def run(algorithm, seed, steps):
    env, kind = gym.wrappers.TimeLimit(Reach(), EPISODE), getattr(sb3_gauss, algorithm)
    model = kind("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=seed, device="cpu")
    return dict(algorithm=algorithm, seed=seed, success=success_rate(model.learn(steps)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algorithms", nargs="+", default=["SAC"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=25_000)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    th.set_num_threads(1)
    runs = []
    for algorithm in args.algorithms:
        for seed in args.seeds:
            runs.append(run(algorithm, seed, args.steps))
            print(runs[-1], flush=True)
    if args.out:
        args.out.write_text(json.dumps(machine() | {"steps": args.steps, "runs": runs}) + "\n")


if __name__ == "__main__":
    main()
