"""How often does the robot of HalfCheetah-v5 end up on its back early in training?

    python benchmarks/flips.py D2TD3 --seeds 100 101 102 --arguments '{"n_steps": 1}'

Each run trains for 8 episodes after its warm-up. For each of them, the script prints the share of steps on the back, in
percent, and the return.
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import torch as th

import sb3_gauss

EPISODES, EPISODE = 8, 1000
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("algorithm")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--arguments", type=json.loads, default={}, help="the constructor's, as JSON")
    args = parser.parse_args()
    th.set_num_threads(1)
    for seed in args.seeds:
        env = Posture(gym.make("HalfCheetah-v5"))
        model = getattr(sb3_gauss, args.algorithm)("MlpPolicy", env, seed=seed, compile=True, **args.arguments)
        model.learn(model.learning_starts + EPISODES * EPISODE)
        steps_on_back, returns = np.reshape(env.rows[-EPISODES * EPISODE :], (EPISODES, EPISODE, 2)).sum(1).T
        shares = 100 * steps_on_back / EPISODE
        print(
            f"seed {seed}: on the back {np.rint(shares).astype(int)}, returns {np.rint(returns).astype(int)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
