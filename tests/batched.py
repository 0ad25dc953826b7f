"""Batched environments whose observations tell where they are from. Importing this registers ``BatchedClock-v0``."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space


class Clock(gym.Env):
    """Observes (its length, the step) and pays the step. A time limit ends an episode of odd length."""

    def __init__(self, length, keyed=False):
        space = spaces.Box(0, 9, (2,))
        self.length, self.keyed = length, keyed
        self.observation_space = spaces.Dict(clock=space) if keyed else space
        self.action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        obs = np.array([self.length, self.steps], np.float32)
        return {"clock": obs} if self.keyed else obs

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        ends, odd = self.steps == self.length, self.length % 2 == 1
        return self.observe(), float(self.steps), ends and not odd, ends and odd, {"is_success": odd} if ends else {}


def clocks(mode, keyed=False, lengths=(3, 4)):
    return SyncVectorEnv([lambda n=n: Clock(n, keyed) for n in lengths], copy=False, autoreset_mode=mode)


class BatchedClock(VectorEnv):
    """Clocks of the lengths 3, 4, 3, ... in the next-step mode, with no single environment inside."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    sizes = []  # noqa: RUF012 (of each batch that was made)

    def __init__(self, num_envs=1):
        self.sizes.append(num_envs)
        self.num_envs, self.lengths = num_envs, 3 + np.arange(num_envs) % 2
        self.single_observation_space, self.single_action_space = Clock(3).observation_space, Clock(3).action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def observe(self):
        return np.stack([self.lengths, self.steps], axis=1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.steps = np.zeros(self.num_envs, int)
        return self.observe(), {}

    def step(self, actions):
        self.steps = (self.steps + 1) % (self.lengths + 1)
        ends, odd = self.steps == self.lengths, self.lengths % 2 == 1
        return self.observe(), self.steps.astype(float), ends & ~odd, ends & odd, {"step": self.steps}


class TensorClocks(VectorEnv):
    """Clocks of the lengths 3 and 4 in tensors that each step overwrites, with the ``info`` of ManiSkill's wrapper."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, keyed=False, device="cpu"):
        self.num_envs, self.keyed, single = 2, keyed, Clock(3, keyed)
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.state = th.tensor([[3.0, 0], [4, 0]], device=device)

    def observe(self, state):
        return {"clock": state} if self.keyed else state

    def reset(self, *, seed=None, options=None):
        self.state[:, 1] = 0
        return self.observe(self.state), {}

    def step(self, actions):
        assert (actions.device, actions.dtype, actions.shape) == (self.state.device, th.float32, (2, 1))
        lengths, steps = self.state.T
        rewards = steps.add_(1).clone()
        ends, odd = steps == lengths, lengths == 3
        info = {"is_success": ends & odd, "episode": {"episode_len": rewards}}  # its metrics come at every step
        if ends.any():
            info = {"final_observation": self.observe(self.state.clone()), "final_info": info}
            info |= {"_final_observation": ends, "_final_info": ends}
            steps.mul_(~ends)
        return self.observe(self.state), rewards, ends & ~odd, ends & odd, info


gym.register("BatchedClock-v0", vector_entry_point=BatchedClock)
