"""Small models and environments for the off-policy tests."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import D2TD3, MPO, NASTD3, SAC, STD3, TD3, VIREL
from tests.envs import SpacesEnv, box

ALGORITHMS = [MPO, VIREL, D2TD3, STD3, NASTD3, SAC, TD3]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
SCALAR = dict(norm="layer", n_atoms=None)  # a critic whose loss is the squared error in the reward's units


def make(algorithm, env=None, policy="MlpPolicy", policy_kwargs=None, **kwargs):
    kwargs = {"buffer_size": 2000, "learning_starts": 16, "batch_size": 16, "seed": 0, "device": "cpu", **kwargs}
    policy_kwargs = {"net_arch": [8, 8], **(policy_kwargs or {})}
    return algorithm(policy, SpacesEnv() if env is None else env, policy_kwargs=policy_kwargs, **kwargs)


def snapshot(module):
    state = module.state_dict()
    if isinstance(module, th.optim.Optimizer):
        state = {(index, name): tensor for index, own in state["state"].items() for name, tensor in own.items()}
    return {name: tensor.clone() for name, tensor in state.items()}


def same(first, second):
    return first.keys() == second.keys() and all(th.equal(first[name], second[name]) for name in first)


def is_finite(model):
    return all(parameter.isfinite().all() for parameter in model.policy.parameters())


def spoil_rewards(model):
    """Make the next gradient overflow. A categorical critic cuts off even an infinite target."""
    model.replay_buffer.rewards[:] = np.nan if model.policy.n_atoms else 1e38  # finite, but its square is not


class Bandit(gym.Env):
    """One-step episodes, with ``reward(observation, action)``."""

    def __init__(self, reward, action_space, reach=1.0):
        self.observation_space, self.action_space, self.reward = box([-reach], [reach]), action_space, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = (self.np_random.uniform(-1, 1, 1) * self.observation_space.high).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(self.reward(self.observation[0], action)), True, False, {}


class Doubling(gym.Env):
    """Rewards 1, 2, 4, then a termination or a time limit. The observation is the step's number."""

    observation_space, action_space = box([0], [3]), box([-1], [1])

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == 3
        observation = np.array([self.steps], np.float32)
        return observation, 2.0 ** (self.steps - 1), ends and self.terminates, ends and not self.terminates, {}


def camera_space():
    return spaces.Box(0, 255, (36, 36, 1), np.uint8)
