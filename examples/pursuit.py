"""A pursuit game, played with and without a model of the evader.

python examples/pursuit.py --seeds 0 1 2
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_gauss import GaussPolicy
from sb3_gauss.opponent import OpponentModel, OpponentModelCallback

EVADER_NOISE = 0.1  # so no prediction can have a smaller error


class Pursuit(gym.Env):
    """Both move at once, and the reward is minus the distance that remains. It pays to aim where the evader will be.

    The evader follows a winding current that depends on its position, and does not react to the pursuer.
    """

    observation_space = spaces.Dict(
        evader=spaces.Box(-1, 1, (2,)),  # its position
        offset=spaces.Box(-2, 2, (2,)),  # from the pursuer to it
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pursuer, self.evader = self.np_random.uniform(-1, 1, (2, 2))
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        x, y = self.evader
        current = 0.7 * np.array([np.sin(5 * y), -np.sin(5 * x)])
        move = current + self.np_random.normal(0, EVADER_NOISE, 2)
        self.evader = (self.evader + 0.3 * move).clip(-1, 1)
        self.pursuer = (self.pursuer + 0.4 * action).clip(-1, 1)
        self.steps += 1
        distance = float(np.linalg.norm(self.evader - self.pursuer))
        return self._observe(), -distance, False, self.steps == 50, {"opponent_action": move}

    def _observe(self):
        return {"evader": self.evader.astype(np.float32), "offset": (self.evader - self.pursuer).astype(np.float32)}


def train(with_model, seed, steps):
    policy_kwargs, callback = {}, None
    if with_model:
        policy_kwargs = dict(
            features_extractor_class=OpponentModel,
            features_extractor_kwargs=dict(key="evader", low=[-1, -1], high=[1, 1]),
        )
        callback = OpponentModelCallback()
    env = make_vec_env(Pursuit, n_envs=16)
    model = PPO(GaussPolicy, env, n_steps=128, batch_size=256, gamma=0.9, policy_kwargs=policy_kwargs, seed=seed)
    return model.learn(steps, callback=callback)


def evaluate(model, episodes=100):
    """Return the mean return on fresh episodes and, with a model, the error of its prediction and its std."""
    env = make_vec_env(Pursuit, n_envs=episodes, seed=10_000)
    observation, total, features, moves = env.reset(), 0.0, [], []
    for _ in range(50):
        with th.no_grad():
            features.append(model.policy.extract_features(model.policy.obs_to_tensor(observation)[0]).numpy())
        observation, rewards, _, infos = env.step(model.predict(observation, deterministic=True)[0])
        total += rewards.mean()
        moves += [info["opponent_action"] for info in infos]
    scores = {"return": total}
    if isinstance(model.policy.features_extractor, OpponentModel):
        mean, std = np.split(np.concatenate(features)[:, -4:], 2, axis=1)
        scores["rmse"] = np.sqrt(np.mean((mean - moves) ** 2))
        scores["predicted_std"] = std.mean()
        scores["rmse_of_a_constant"] = np.sqrt(np.var(moves, axis=0).mean())
    return {name: round(float(value), 3) for name, value in scores.items()}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=61_440)
    parser.add_argument("--out", type=Path, help="write the scores here, as JSON")
    args = parser.parse_args(argv)
    runs = []
    for seed in args.seeds:
        for with_model in (False, True):
            start = time.process_time()
            scores = evaluate(train(with_model, seed, args.steps))
            seconds = round(time.process_time() - start, 1)
            runs.append({"seed": seed, "steps": args.steps, "with_model": with_model, **scores, "cpu_seconds": seconds})
            print(runs[-1], flush=True)
    if args.out:
        args.out.write_text("[\n" + ",\n".join(" " + json.dumps(run) for run in runs) + "\n]\n")


if __name__ == "__main__":
    main()
