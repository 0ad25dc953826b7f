"""The environments of ``speed.py``, each of which leads training down another path."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.envs.vector_env import VectorEnvAdapter

ROBOT = "HalfCheetah-v5"


def with_keys():
    space = spaces.Dict(position=spaces.Box(-np.inf, np.inf, (8,)), velocity=spaces.Box(-np.inf, np.inf, (9,)))
    return TransformObservation(gym.make(ROBOT), lambda obs: dict(position=obs[:8], velocity=obs[8:]), space)


def with_images():
    """The observation is stretched to an image, which costs next to nothing, unlike rendering one."""

    def paint(obs):
        return np.resize((128 + 20 * obs).clip(0, 255).astype(np.uint8), (3, 48, 48))

    return TransformObservation(gym.make(ROBOT), paint, spaces.Box(0, 255, (3, 48, 48), np.uint8))


class Points(VectorEnv):
    """A batched simulator that costs next to nothing: points that are steered to the origin."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = spaces.Box(-50, 50, (6,)), spaces.Box(-1, 1, (6,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=(self.num_envs, 6))
        self.steps = np.arange(self.num_envs) % 200
        return self.position, {}

    def step(self, actions):
        final = self.position + 0.1 * actions
        self.steps = (self.steps + 1) % 200
        truncated, self.position = self.steps == 0, final.copy()
        self.position[truncated] = self.np_random.normal(size=(truncated.sum(), 6))
        return self.position, -np.square(final).sum(1), np.zeros_like(truncated), truncated, {"final_obs": final}


TASKS = {
    "robot": lambda n: make_vec_env(ROBOT, n, seed=0),
    "keys": lambda n: make_vec_env(with_keys, n, seed=0),
    "images": lambda n: make_vec_env(with_images, n, seed=0),
    "goals": lambda n: make_vec_env(lambda: BitFlippingEnv(15, continuous=True), n, seed=0),
    "normalized": lambda n: VecNormalize(make_vec_env(ROBOT, n, seed=0)),
    "batched": lambda n: VectorEnvAdapter(Points(n)),
}
