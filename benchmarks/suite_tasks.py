"""The ten tasks of the suite, and the returns that count as 0 and 1 on each. Importing this registers three of them."""

from typing import NamedTuple

import gymnasium as gym
from gymnasium.wrappers import FlattenObservation


class Range(NamedTuple):
    random: float  # the return of random actions, rounded
    reference: float  # that of a good policy


TASKS = {
    "HalfCheetah-v5": Range(-280, 8500),
    "Walker2d-v5": Range(0, 5000),
    "Hopper-v5": Range(20, 3200),
    "Ant-v5": Range(-60, 5000),
    "Humanoid-v5": Range(110, 5500),
    "BipedalWalker-v3": Range(-100, 300),
    "quadruped-walk-v0": Range(100, 950),
    "finger-turn_hard-v0": Range(80, 950),
    "MountainCarContinuous-v0": Range(-33, 95),
    "cartpole-swingup_sparse-v0": Range(0, 800),
}


def score(task: str, mean_return: float) -> float:
    random, reference = TASKS[task]
    return (mean_return - random) / (reference - random)


def deepmind_control(domain: str, task: str, render_mode: str | None = None) -> gym.Env:
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    return FlattenObservation(DmControlCompatibilityV0(suite.load(domain, task), render_mode))


for domain, task in (("quadruped", "walk"), ("finger", "turn_hard"), ("cartpole", "swingup_sparse")):
    gym.register(f"{domain}-{task}-v0", deepmind_control, kwargs=dict(domain=domain, task=task))
