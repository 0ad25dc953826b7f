"""The off-policy algorithms on a Gymnasium ``VectorEnv``, in each autoreset mode."""

import sys

import gymnasium as gym
import pytest
import torch as th
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_gauss import MPO, SAC, STD3, VectorEnvAdapter
from tests.algorithms.off_policy.support import make
from tests.batched import BatchedClock, clocks

SETTINGS = dict(policy_kwargs=dict(net_arch=[8]), batch_size=8, gamma=0.5, seed=0)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("keyed", [False, True])
def test_no_return_runs_across_a_reset_and_a_time_limit_bootstraps(mode, keyed):
    policy = "MultiInputPolicy" if keyed else "MlpPolicy"
    model = STD3(policy, clocks(mode, keyed), n_steps=2, buffer_size=50, learning_starts=90, **SETTINGS).learn(94)
    batch = model._sample(2000)
    (length, step), (next_length, next_step) = ((x["clock"] if keyed else x).T for x in (batch.obs, batch.next_obs))
    taken = next_step - step
    assert th.equal(length, next_length) and set(taken.tolist()) == {1, 2} and (step < length).all()
    th.testing.assert_close(batch.returns.ravel(), step + 1 + 0.5 * (step + 2) * (taken == 2))
    th.testing.assert_close(batch.discounts.ravel(), 0.5**taken * (next_step != 4))
    assert model._episode_num == len(model.ep_info_buffer) > 10
    assert {(episode["l"], episode["r"]) for episode in model.ep_info_buffer} == {(3, 6), (4, 10)}


def test_the_logged_returns_are_those_of_true_episodes(monkeypatch):
    model, logged = SAC("MlpPolicy", BatchedClock(2), learning_starts=100, **SETTINGS), set()
    monkeypatch.setattr("stable_baselines3.common.logger.Logger.record_mean", lambda _, key, x: logged.add(round(x, 3)))
    model.learn(60)
    # Rewards 1, 2, 3 and a time limit, or 1, 2, 3, 4 and a termination, with a discount of 0.5
    assert logged == {round((2.75 + 3.5 + 3) / (0.5 * 4.25), 3), round((3.25 + 4.5 + 5 + 4) / 4, 3)}


def test_gymnasiums_vector_cartpole(tmp_path):
    MPO("MlpPolicy", gym.make_vec("CartPole-v1", 4), learning_starts=180, **SETTINGS).learn(200).save(tmp_path / "m")
    model = MPO.load(tmp_path / "m", gym.make_vec("CartPole-v1", 3), learning_starts=300).learn(240)
    assert (model.replay_buffer.rewards[:80] == 1).all() and len(model.ep_info_buffer) > 3  # a reset pays 0


def test_a_buffer_that_would_keep_reset_steps_is_refused():
    settings = dict(SETTINGS, replay_buffer_kwargs=dict(handle_timeout_termination=False))
    with pytest.raises(ValueError, match="same-step or disabled"):
        STD3("MlpPolicy", BatchedClock(2), **settings).learn(1)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
def test_her_relabels_with_the_reward_of_a_batch(mode):
    env = SyncVectorEnv([lambda: BitFlippingEnv(3, continuous=True, max_steps=3)] * 2, autoreset_mode=mode)
    her = dict(replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=dict(copy_info_dict=True), buffer_size=50)
    batch = STD3("MultiInputPolicy", env, learning_starts=20, **her, **SETTINGS).learn(24)._sample(200)
    reached = (batch.next_obs["achieved_goal"] == batch.next_obs["desired_goal"]).all(1)
    assert reached.any() and th.equal(batch.returns.ravel(), reached.float() - 1)


def test_a_batch_that_is_set_again_while_a_reset_is_due():
    model = STD3("MlpPolicy", env := BatchedClock(2), learning_starts=100, **SETTINGS).learn(6)
    model.set_env(env, force_reset=False)
    buffer = model.learn(8, reset_num_timesteps=False).replay_buffer
    assert ((buffer.next_observations - buffer.observations)[: buffer.pos] == [0, 1]).all()
    assert {(episode["l"], episode["r"]) for episode in model.ep_info_buffer} == {(3, 6), (4, 10)}


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_get_attr_reads_what_set_attr_wrote(mode):
    env = VectorEnvAdapter(gym.make_vec("Pendulum-v1", 2, vectorization_mode=mode))
    assert not env.has_attr("gravity")
    env.set_attr("g", 3.0)
    assert env.get_attr("g") == [3.0, 3.0] and env.get_attr("max_torque", 1) == [2.0]
    env.close()


def test_options_must_be_the_same_for_all_environments():
    env = VectorEnvAdapter(gym.make_vec("Pendulum-v1", 2, vectorization_mode="sync"))
    with pytest.raises(ValueError, match="options differ"):
        env.set_options([dict(y_init=1e-3), dict(y_init=8.0)])
    env.set_options([dict(y_init=1e-3), dict(y_init=1e-3)])
    assert abs(env.reset()[:, 2]).max() <= 1e-3


def test_the_python_work_of_a_step_does_not_grow_with_the_environments():
    def lines(n_envs):
        count, before = [0], sys.gettrace()

        def trace(frame, event, arg):
            count[0] += 1
            return trace

        model = make(
            SAC, BatchedClock(n_envs), buffer_size=10**5, learning_starts=n_envs, random_steps=0, stats_window_size=10
        ).learn(1)
        sys.settrace(trace)
        try:
            model.learn(8 * n_envs)
        finally:
            sys.settrace(before)
        return count[0]

    lines(10)  # the first update imports modules
    assert lines(800) < lines(100) + 8 * 700 / 2  # half a line for each further environment in each step
