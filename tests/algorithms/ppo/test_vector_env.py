"""Our PPO on a Gymnasium ``VectorEnv``, in each autoreset mode."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_gauss import PPO, NonFiniteError, VectorEnvAdapter
from tests.algorithms.ppo.support import make
from tests.batched import BatchedClock, clocks


class OwnBuffer(RolloutBuffer):
    """A custom class, which makes PPO use SB3's rollout loop."""


def learned_batches(model, steps=1):
    batches, objective = [], model._objective
    model._objective = lambda batch: batches.append(batch) or objective(batch)
    model.learn(steps)
    return batches


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["plain", "keyed", "wrapped", "own buffer"])
def test_only_true_transitions_are_learned_and_a_time_limit_bootstraps(mode, kind):
    env = VectorEnvAdapter(clocks(mode, keyed=kind == "keyed"))
    env = VecNormalize(env, norm_obs=False, norm_reward=False) if kind == "wrapped" else env
    settings = dict(gamma=0.5, gae_lambda=0.0, learning_rate=0.0, normalize_returns=False, smoothness_coef=1.0)
    buffer = OwnBuffer if kind == "own buffer" else None
    model = make(env, policy_kwargs=dict(normalize_observations=False), rollout_buffer_class=buffer, **settings)
    seen = set()
    for batch in learned_batches(model):
        obs, next_obs = (x["clock"] if kind == "keyed" else x for x in (batch.obs, batch.next_obs))
        (length, step), later = obs.T, obs + th.tensor([0, 1])
        values = model.policy.predict_values({"clock": later} if kind == "keyed" else later).flatten()
        terminates = (length == 4) & (step == 3)
        th.testing.assert_close(batch.returns, step + 1 + 0.5 * values * ~terminates)
        paired = batch.has_next.bool()
        assert th.equal(next_obs[paired], later[paired]) and not paired[step == length - 1].any()
        seen |= set(map(tuple, obs.tolist()))
    assert seen == {(length, step) for length in (3, 4) for step in range(length)}
    assert {(episode["l"], episode["r"]) for episode in model.ep_info_buffer} == {(3, 6), (4, 10)}
    assert list(model.ep_success_buffer) == [episode["l"] == 3 for episode in model.ep_info_buffer]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_sb3s_tools_see_whole_episodes(mode):
    env = VecFrameStack(VectorEnvAdapter(clocks(mode)), 2)
    returns, lengths = evaluate_policy(make(env), env, 6, return_episode_rewards=True)
    assert sorted(zip(lengths, returns, strict=True)) == 3 * [(3, 6)] + 3 * [(4, 10)]
    env.reset()
    for _ in range(12):
        for *earlier, length, step in env.step(np.zeros((2, 1), np.float32))[0].tolist():
            assert earlier in ([0, 0], [length, step - 1])


def test_the_python_work_of_a_step_does_not_grow_with_the_environments():
    def lines(n_envs):
        count = [0]

        def trace(frame, event, arg):
            count[0] += 1
            return trace

        model = make(BatchedClock(n_envs), n_steps=5, stats_window_size=10)
        _, callback = model._setup_learn(1)
        callback.on_training_start({}, {})
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            model.collect_rollouts(model.env, callback, model.rollout_buffer, 5)
        finally:
            sys.settrace(before)
        return count[0]

    assert lines(800) < lines(100) + 700


def test_it_learns_gymnasiums_vector_cartpole_and_goes_on_after_loading(tmp_path):
    env = gym.make_vec("CartPole-v1", 64, vectorization_mode="vector_entry_point")
    model = PPO("MlpPolicy", env, n_steps=32, batch_size=512, n_epochs=4, learning_rate=3e-3, seed=0, compile=False)
    model.learn(25_000).save(tmp_path / "model")
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 60  # random actions get 22
    assert all(episode["r"] == episode["l"] for episode in model.ep_info_buffer)
    assert PPO.load(tmp_path / "model", gym.make_vec("CartPole-v1", 16)).learn(1).num_timesteps == 16 * 32


def test_an_id_with_only_a_vector_entry_point(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Six-v0", vector_entry_point=BatchedClock, kwargs=dict(num_envs=6))
    monkeypatch.setitem(gym.registry, "Six-v0", spec)
    assert PPO("MlpPolicy", "Six-v0").n_envs == 6


def test_a_batch_that_cannot_be_learned_from_is_refused():
    env = BatchedClock(2)
    env.metadata = {}
    with pytest.raises(ValueError, match=r"Set env.metadata\['autoreset_mode'\]"):
        make(env)
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    with pytest.raises(ValueError, match="no 'final_obs'"):
        make(env).learn(1)
    step = env.step
    env.step = lambda actions: (*step(actions)[:4], {"final_obs": np.full((2, 2), np.nan)})
    with pytest.raises(NonFiniteError, match="environment 0 at step 6"):
        make(env).learn(1)


def test_a_batch_that_is_set_again_while_a_reset_is_due():
    model = make(env := BatchedClock(2), n_steps=3, batch_size=6).learn(1)
    model.set_env(env, force_reset=False)
    model.learn(1, reset_num_timesteps=False)
    obs = model.rollout_buffer.observations
    assert (obs[..., 1] < obs[..., 0]).all()  # no step starts from the last observation of an episode
