"""Batched simulators that differ from Gymnasium's own ``VectorEnv``, through small stand-ins."""

import numpy as np
import pytest
import torch as th
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_gauss import PPO, SAC, STD3, VectorEnvAdapter
from sb3_gauss.keys import map_keys
from tests.batched import BatchedClock, TensorClocks, clocks
from tests.imitation.support import make
from tests.test_docs import FENCE, ROOT


class InTensors(VectorWrapper):
    """Takes and gives only tensors. Its rewards are of a type that NumPy lacks."""

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return map_keys(th.as_tensor, obs), info

    def step(self, actions):
        obs, rewards, *flags, info = self.env.step(actions.numpy())
        return map_keys(th.as_tensor, obs), th.tensor(rewards).bfloat16(), *map(th.as_tensor, flags), info


def assert_steps_alike(env, plain):
    env, plain, actions = VectorEnvAdapter(env), VectorEnvAdapter(plain), np.zeros((2, 1))
    np.testing.assert_equal(env.reset(), plain.reset())
    found, wanted = ([(*step[:3], list(step[3])) for step in map(x.step, [actions] * 13)] for x in (env, plain))
    for *_, infos in found + wanted:
        for info in infos:
            info.get("episode", {}).pop("t", None)
            info.setdefault("is_success", False)
    np.testing.assert_equal(found, wanted)


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [InTensors, DictInfoToList])
def test_tensors_and_a_list_of_infos_give_the_steps_of_the_plain_batch(wrapper, mode, keyed):
    assert_steps_alike(wrapper(clocks(mode, keyed)), clocks(mode, keyed))


@pytest.mark.parametrize("keyed", [False, True])
def test_maniskills_interface_gives_the_steps_of_the_plain_batch(keyed):
    assert_steps_alike(TensorClocks(keyed), clocks(AutoresetMode.SAME_STEP, keyed))


@pytest.mark.parametrize("algorithm", [PPO, SAC, STD3])
@pytest.mark.parametrize("make_env", [TensorClocks, lambda: DictInfoToList(clocks(AutoresetMode.SAME_STEP))])
def test_they_train_and_log_their_episodes(algorithm, make_env):
    model = make(algorithm, make_env(), compile=False).learn(32)
    assert {(episode["l"], episode["r"]) for episode in model.ep_info_buffer} == {(3, 6), (4, 10)}
    assert list(model.ep_success_buffer) == [episode["l"] == 3 for episode in model.ep_info_buffer]
    if algorithm is not PPO:
        buffer = model.replay_buffer
        np.testing.assert_equal(buffer.next_observations[:16], buffer.observations[:16] + np.array([0, 1]))


def test_an_asynchronous_envpool_is_refused_before_it_starts():
    pool = BatchedClock(4)
    pool.config, pool.is_async = dict(num_envs=4, batch_size=4), False
    make(PPO, pool)
    pool.config["batch_size"], pool.is_async = 2, True
    with pytest.raises(ValueError, match=r"EnvPool has batch_size=2 and num_envs=4.*Leave batch_size out"):
        make(PPO, pool)
    assert not hasattr(pool, "steps")


class WithoutFinalObs(VecEnvWrapper):
    """As Isaac Lab's wrapper for SB3 does by default, it reports the observation after the reset as the last one."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        for index in dones.nonzero()[0]:
            infos[index]["terminal_observation"] = obs[index]
        return obs, rewards, dones, infos


def test_the_manuals_wrapper_for_isaac_lab_keeps_a_time_limit_within_its_episode():
    page, names = (ROOT / "docs" / "batched.md").read_text(), {}
    exec(next(block["code"] for block in FENCE.finditer(page) if "class BeforeReset" in block["code"]), names)
    env = names["BeforeReset"](WithoutFinalObs(VectorEnvAdapter(clocks(AutoresetMode.SAME_STEP))))
    buffer = make(SAC, env).learn(16).replay_buffer
    assert buffer.next_observations[buffer.timeouts == 1].tolist() == [[3, 2], [3, 2]]
