"""Small environments that the tests share."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype=dtype), np.array(high, dtype=dtype), dtype=dtype)


def uneven_box():
    """Ranges that differ by more than 10^4, two of them off centre."""
    return box([-2000, 0, 0.001], [2000, 1, 0.1])


class SpacesEnv(gym.Env):
    """Random observations and rewards in any spaces. It keeps the actions that it is given."""

    def __init__(self, observation_space=None, action_space=None, horizon=5):
        self.observation_space = box([-1, 0, 90], [1, 5, 110]) if observation_space is None else observation_space
        self.action_space = uneven_box() if action_space is None else action_space
        self.horizon = horizon
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.steps == self.horizon, {}


class TargetEnv(gym.Env):
    """One-step episodes. The observation tells the best action, as a position in each dimension's range."""

    def __init__(self):
        self.observation_space = box([-1], [1])
        self.action_space = uneven_box()

    @staticmethod
    def target(observation):
        """Return the best action in normalised units."""
        return np.array([0.5, -0.4, 0.2]) + observation * np.array([0.2, -0.3, 0.5])

    def normalize(self, action):
        low, high = self.action_space.low, self.action_space.high
        return 2 * (action - low) / (high - low) - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        error = self.normalize(action) - self.target(self.observation)
        return self.observation, -float(np.abs(error).sum()), True, False, {}


class Fault(gym.Wrapper):
    """Puts ``value`` in the "observation" or the "reward" of step number ``at``, counted from 1."""

    def __init__(self, env, field, value, at):
        super().__init__(env)
        self.field, self.value, self.countdown = field, value, at

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.countdown -= 1
        if self.countdown == 0 and self.field == "reward":
            reward = self.value
        elif self.countdown == 0:
            (observation["state"] if isinstance(observation, dict) else observation)[1] = self.value
        return observation, reward, *rest
