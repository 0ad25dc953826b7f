"""A user's own environments, registered on import. Their episodes are short, and their faults come to order."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.envs import BitFlippingEnv

EPISODE = 8
step_hooks = []  # called with the number of steps that this process has taken
steps_taken = 0


class Toy(gym.Env):
    """The reward is ``bonus`` minus the action's distance from 0.5.

    With the seed ``fault_seed`` the first step goes wrong, for as long as the folder ``switch`` exists.
    """

    observation_space = gym.spaces.Box(-100, 100, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, bonus=0.0, fault=None, fault_seed=0, switch="."):
        self.bonus, self.fault, self.fault_seed, self.switch = bonus, fault, fault_seed, Path(switch)

    def observe(self):
        return self.np_random.normal(10, 3, 2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        global steps_taken
        steps_taken += 1
        for hook in step_hooks:
            hook(steps_taken)
        reward = self.bonus - float(np.abs(action - 0.5).mean())
        if self.fault and self.np_random_seed == self.fault_seed and self.switch.exists():
            reward = self.go_wrong()
        return self.observe(), reward, False, False, {}

    def go_wrong(self):
        if self.fault == "raise":
            raise RuntimeError(f"the motor in {self.switch / 'motor.cfg'} is on fire")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            (self.switch / str(os.getpid())).touch()
            time.sleep(600)
        return np.nan


class CameraToy(Toy):
    """Renders a red image whose brightness is ``bonus``."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, **kwargs):
        super().__init__(**kwargs)
        self.render_mode = render_mode

    def render(self):
        return np.full((15, 21, 3), [self.bonus, 0, 0], np.uint8)


class GoalToy(gym.Env):
    observation_space = gym.spaces.Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], gym.spaces.Box(-1, 1, (1,)))
    )
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        global steps_taken
        steps_taken += 1
        for hook in step_hooks:
            hook(steps_taken)
        return self.observation_space.sample(), 0.0, False, False, {}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=-1)


class SpacesToy(Toy):
    """Has the observations of a camera, or those of a goal task but no ``compute_reward``."""

    def __init__(self, image=False):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8) if image else GoalToy.observation_space

    def observe(self):
        return self.observation_space.sample()


gym.register("SpacesToy-v0", SpacesToy, max_episode_steps=EPISODE, disable_env_checker=True)
gym.register("Bits-v0", BitFlippingEnv, max_episode_steps=EPISODE, kwargs=dict(n_bits=4, continuous=True))
gym.register("Toy-v0", Toy, max_episode_steps=EPISODE, disable_env_checker=True)
gym.register("GoalToy-v0", GoalToy, max_episode_steps=EPISODE, disable_env_checker=True)
gym.register("CameraToy-v0", CameraToy, max_episode_steps=EPISODE, disable_env_checker=True)
