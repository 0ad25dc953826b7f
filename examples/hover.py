"""Drones hold their place in gusts, by a noisy sensor. Importing this registers ``Hover-v0``.

    python examples/hover.py

trains with a privileged critic, and writes ``hover.onnx``, which takes the sensor alone.
"""

import argparse

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_gauss import PPO, VectorEnvAdapter, export_policy

DT, EPISODE, NOISE = 0.1, 100, 0.5


class Hover(VectorEnv):
    """A batched simulator in Isaac Lab's manner: groups of observations, no action bounds, and resets within a step.

    The sensor gives position and velocity with noise. Only the simulator knows them exactly, and the wind, and how
    strong each drone's motors are.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, num_envs=1, render_mode=None):
        self.num_envs = num_envs
        self.single_observation_space = spaces.Dict(
            sensor=spaces.Box(-np.inf, np.inf, (4,)), privileged=spaces.Box(-np.inf, np.inf, (7,))
        )
        self.single_action_space = spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state, self.steps = np.zeros((num_envs, 7)), np.zeros(num_envs, int)
        self.position, self.velocity, self.wind, self.motors = np.split(self.state, [2, 4, 6], axis=1)  # views

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._restart(np.ones(self.num_envs, bool))
        return self._observe(), {}

    def step(self, actions):
        thrust = np.clip(actions, -2, 2)
        self.wind += -0.02 * self.wind + 0.2 * self.np_random.normal(size=self.wind.shape)
        self.velocity += DT * (self.motors * thrust + self.wind - 0.5 * self.velocity)
        self.position[:] = np.clip(self.position + DT * self.velocity, -5, 5)
        self.steps += 1
        rewards = -np.linalg.norm(self.position, axis=1) - 0.02 * np.square(thrust).sum(1)
        obs, truncated, info = self._observe(), self.steps == EPISODE, {}
        if truncated.any():
            self._restart(truncated)
            info, first = {"final_obs": obs}, self._observe()
            obs = {key: np.where(truncated[:, None], first[key], obs[key]) for key in obs}
        return obs, rewards, np.zeros_like(truncated), truncated, info

    def _restart(self, which):
        self.state[which] = self.np_random.normal(size=(which.sum(), 7)) * [1, 1, 0, 0, 1, 1, 0]
        self.motors[which] = self.np_random.uniform(0.7, 2.0, (which.sum(), 1))
        self.steps[which] = 0

    def _observe(self):
        sensor = self.state[:, :4] + NOISE * self.np_random.normal(size=(self.num_envs, 4))
        return {"sensor": sensor.astype(np.float32), "privileged": self.state.astype(np.float32)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--out", default="hover.onnx")
    args = parser.parse_args()
    model = PPO(
        "MultiInputPolicy",
        gym.make_vec("Hover-v0", num_envs=64),
        n_steps=24,
        batch_size=384,
        n_epochs=5,
        learning_rate=1e-3,
        gamma=0.95,
        adaptive_kl=0.01,
        policy_kwargs=dict(action_scale=1.0, actor_keys=["sensor"], critic_keys=["sensor", "privileged"]),
        seed=0,
    )
    model.learn(args.steps)
    mean, std = evaluate_policy(model, VectorEnvAdapter(gym.make_vec("Hover-v0", num_envs=50)), 50)
    print(f"Return: {mean:.0f} +- {std:.0f}")
    export_policy(model, args.out)
    print(f"Wrote {args.out}")


gym.register("Hover-v0", vector_entry_point=Hover)

if __name__ == "__main__":
    main()
