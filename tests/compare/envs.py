"""A task with a goal, whose faults come to order."""

import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Image
from tqdm import tqdm

from sb3_gauss.compare.run.evaluation import EVAL_SEED_OFFSET
from sb3_gauss.compare.run.training import REPORT_INTERVAL


class Goal(gym.Env):
    """Episodes have four steps, and every ``period``-th is a success. ``is_success`` comes only then.

    The observations are from the global generators. While the file ``switch`` exists, it names a fault.
    """

    observation_space = gym.spaces.Box(-100, 100, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, period=2, bonus=0.0, switch="", size=3, pause=0.0):
        self.period, self.bonus, self.switch, self.pause = period, bonus, Path(switch), pause
        self.observation_space = gym.spaces.Box(-100, 100, (size,))
        self.episodes = self.steps = 0

    def fault(self, name):
        phase = "evaluation" if self.np_random_seed >= EVAL_SEED_OFFSET else "training"
        return self.switch.is_file() and self.switch.read_text() == f"{phase} {name}"

    def observe(self):
        return np.float32([random.random(), np.random.rand(), th.rand(()).item()]) + 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.steps = self.episodes + 1, 0
        return self.observe(), {}

    def step(self, action):
        if self.fault("raises"):
            raise RuntimeError(r"C:\Users\A Person\robot\arm.cfg is missing")
        time.sleep(600 if self.fault("hangs") else self.pause)
        self.steps += 1
        info = {"height": np.float32(self.steps * 10), "name": "text", "pose": np.zeros(3), "effort": 7}
        info |= {"is_success": np.True_} if self.episodes % self.period == 0 else {}
        return self.observe(), self.bonus + float(action[0]), self.steps == 4 and not self.fault("goes on"), False, info

    def close(self):
        if self.steps + self.episodes and self.fault("cannot close"):
            raise OSError("the simulator is gone")


def push(observation):
    return np.ones(1)


class LogsAnImage(BaseCallback):
    def _on_step(self):
        self.logger.record("image", Image(np.zeros((2, 2)), "HW"))
        return True


class MakesAProgressBar(BaseCallback):
    """Makes a hidden tqdm bar, as torch's compiler does."""

    def _on_step(self):
        tqdm(disable=True).close()
        return True


class Pause(BaseCallback):
    """Lets the interval between two reports of progress pass, at the fourth step."""

    def _on_step(self):
        time.sleep(REPORT_INTERVAL * (self.num_timesteps == 4))
        return True


class SlowUpdate(BaseCallback):
    """Stands in for a compile, which happens in the first update."""

    def _on_training_start(self):
        train = self.model.train

        def slow_once():
            del self.model.train
            time.sleep(2.6)
            train()

        self.model.train = slow_once

    def _on_step(self):
        return True


gym.register("Goal-v0", Goal, disable_env_checker=True)
