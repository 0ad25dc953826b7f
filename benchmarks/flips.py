"""How often does the robot of HalfCheetah-v5 end up on its back early in training?

    python benchmarks/flips.py D2TD3 --seeds 100 101 102 --arguments '{"random_steps": 0}'

Each run trains for 20 episodes. For each of them, the script prints the share of steps on the back, in
percent, and the return. With --out, it also appends each run to that file as a line of JSON.
"""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th

import sb3_gauss
from sb3_gauss.compare.machine import machine

EPISODES, EPISODE = 20, 1000
PITCH = 1  # the index of the torso's angle in an observation


class Posture(gym.Wrapper):
    """Records for each step whether the torso is upside down, and the reward."""

    def __init__(self, env):
        super().__init__(env)
        self.rows = []

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.rows.append((np.cos(observation[PITCH]) < 0, reward))
        return observation, reward, *rest


def run(algorithm, arguments, seed):
    env = Posture(gym.make("HalfCheetah-v5"))
    model = getattr(sb3_gauss, algorithm)("MlpPolicy", env, seed=seed, compile=True, **arguments)
    model.learn(EPISODES * EPISODE)
    steps_on_back, returns = np.reshape(env.rows[-EPISODES * EPISODE :], (EPISODES, EPISODE, 2)).sum(1).T
    return dict(
        algorithm=algorithm,
        arguments=arguments,
        seed=seed,
        on_back=[round(100 * steps / EPISODE) for steps in steps_on_back],
        returns=[round(value) for value in returns],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("algorithm")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--arguments", type=json.loads, default={}, help="the constructor's, as JSON")
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    th.set_num_threads(1)
    for seed in args.seeds:
        result = run(args.algorithm, args.arguments, seed)
        print(result, flush=True)
        if args.out:
            with args.out.open("a") as file:
                print(json.dumps(result | machine()), file=file)


if __name__ == "__main__":
    main()
