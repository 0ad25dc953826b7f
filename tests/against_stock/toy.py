"""A toy task with troublesome sensors and rewards: observe x from U(-1, 1), and earn ``-|a - 0.7 x|``."""

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from gymnasium import spaces

import sb3_gauss

X = np.linspace(-1, 1, 41)
LEARNED = 0.12  # an error. A policy that ignores its input has 0.36


class Toy(gym.Env):
    """``sense(x, step, rng)`` gives the observation, and ``reward(earned, step)`` what the agent is told."""

    def __init__(self, sense=lambda x, *_: [x], reward=lambda earned, _: earned, bound=3.0, time_limit=None):
        self.sense, self.reward, self.time_limit, self.steps = sense, reward, time_limit, 0
        self.observation_space = spaces.Box(-np.inf, np.inf, np.shape(sense(0, 0, np.random.default_rng())))
        self.action_space = spaces.Box(-bound, bound, (1,))

    def observe(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32(self.sense(self.x, self.steps, self.np_random))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = self.reward(-abs(float(action[0]) - 0.7 * self.x), self.steps)
        truncated = self.time_limit is not None and self.steps % self.time_limit == 0
        return self.observe(), reward, self.time_limit is None, truncated, {}


def error(model, sense=lambda x: [x]):
    actions, _ = model.predict(np.float32([sense(x) for x in X]), deterministic=True)
    return abs(actions[:, 0] - 0.7 * X).mean()


def both_ppo(make_env, **kwargs):
    """Return SB3's PPO and ours, after 2,048 steps."""
    settings = dict(n_steps=256, n_epochs=5, learning_rate=1e-3, seed=0, device="cpu", **kwargs)
    return [kind("MlpPolicy", make_env(), **settings).learn(2048) for kind in (sb3.PPO, sb3_gauss.PPO)]


def both_sac(make_env, **kwargs):
    """Return SB3's SAC and ours, small and untrained."""
    settings = dict(batch_size=64, learning_rate=3e-3, seed=0, device="cpu", buffer_size=10_000) | kwargs
    return [
        kind("MlpPolicy", make_env(), policy_kwargs=dict(net_arch=[32, 32]), **settings)
        for kind in (sb3.SAC, sb3_gauss.SAC)
    ]
