"""Measure a two-legged gait from its actions, for the ``metrics`` of ``benchmarks/studies/gait.yml``."""

import gymnasium as gym
import numpy as np


class GaitMetrics(gym.Wrapper):
    """Puts two numbers in the ``info`` of an episode's last step. The action's first half is one leg's.

    ``jitter`` is the mean absolute change of an action from one step to the next. ``asymmetry`` is the mean, over the
    joints, of the Wasserstein distance between the left and the right leg's actions: 0 if both legs do the same, at
    whatever phase.
    """

    def reset(self, **kwargs):
        self.actions = []
        return super().reset(**kwargs)

    def step(self, action):
        self.actions.append(np.array(action))
        obs, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            right, left = np.split(np.sort(self.actions, axis=0), 2, axis=1)
            jitter = abs(np.diff(self.actions, axis=0)).mean()
            info = info | {"jitter": float(jitter), "asymmetry": float(abs(right - left).mean())}
        return obs, reward, terminated, truncated, info
