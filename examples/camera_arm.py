"""A robot arm with a camera, joint sensors and uneven joint ranges. Importing this registers ``CameraArm-v0``."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# A turntable in radians, a slide in millimetres and a gripper in metres.
LOW = np.array([-3.14, 0, 0], dtype=np.float32)
HIGH = np.array([3.14, 400, 0.08], dtype=np.float32)
PIXELS = 36


class CameraArm(gym.Env):
    """Move the joints to a part that only the camera sees: its place tells two of them, its brightness the third."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (PIXELS, PIXELS, 3), np.uint8), joints=spaces.Box(LOW, HIGH)
        )
        self.action_space = spaces.Box(LOW, HIGH)  # where each joint shall go

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.joints, self.steps = (LOW + HIGH) / 2, 0
        self.goal = self.np_random.uniform(0, 1, 3)  # as a share of each range
        row, column = (self.goal[:2] * (PIXELS - 6)).astype(int)
        self.image = np.zeros((PIXELS, PIXELS, 3), np.uint8)
        self.image[row : row + 6, column : column + 6] = (255, 255 * self.goal[2], 0)
        return self._observe(), {}

    def step(self, action):
        self.joints = (self.joints + np.asarray(action, np.float32)) / 2
        self.steps += 1
        error = np.abs((self.joints - LOW) / (HIGH - LOW) - self.goal).mean()
        return self._observe(), -float(error), False, self.steps == 10, {}

    def render(self):
        return self.image.copy()

    def _observe(self):
        return {"camera": self.image.copy(), "joints": self.joints.copy()}


gym.register("CameraArm-v0", entry_point=CameraArm)
