"""The critic's targets: n-step returns, terminations, time limits and resets."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import TD3
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss import MPO, SAC, STD3, load
from tests.algorithms.off_policy.support import Doubling, make
from tests.envs import SpacesEnv, box


def transitions(model):
    """Return every distinct (first step, return, discount, last step) that the buffer gives."""
    batch = model._sample(500)
    rows = th.cat([batch.obs, batch.returns, batch.discounts, batch.next_obs], dim=1)
    return {tuple(row) for row in rows.tolist()}


def doubling(terminates=False, **kwargs):
    return make(STD3, Doubling(terminates), **{"gamma": 0.5, "n_steps": 3, "learning_starts": 100, **kwargs})


def test_a_termination_does_not_bootstrap():
    assert transitions(doubling(terminates=True).learn(9)) == {(0, 3, 0, 3), (1, 4, 0, 3), (2, 4, 0, 3)}


WHOLE_EPISODE = {(0, 3, 0.125, 3), (1, 4, 0.25, 3), (2, 4, 0.5, 3)}
TWO_STEPS = {(0, 2, 0.25, 2), (1, 2, 0.5, 2)}


def test_a_time_limit_bootstraps():
    assert transitions(doubling().learn(9)) == WHOLE_EPISODE


def test_one_step_returns_are_discounted_too():
    assert transitions(doubling(terminates=True, n_steps=1).learn(3)) == {(0, 1, 0.5, 1), (1, 2, 0.5, 2), (2, 4, 0, 3)}


def test_no_return_crosses_the_write_position():
    assert transitions(doubling(buffer_size=6).learn(8)) == WHOLE_EPISODE | TWO_STEPS


def test_no_return_crosses_the_reset_of_a_second_learn():
    assert transitions(doubling().learn(2).learn(3)) == WHOLE_EPISODE | TWO_STEPS


def test_an_episode_goes_on_when_learn_does():
    assert transitions(doubling().learn(2).learn(1, reset_num_timesteps=False)) == WHOLE_EPISODE


def test_no_return_crosses_the_step_that_a_callback_dropped():
    model = doubling().learn(9, StopTrainingOnMaxEpisodes(1)).learn(3, reset_num_timesteps=False)
    assert transitions(model) == WHOLE_EPISODE | TWO_STEPS


def test_gamma_can_be_replaced_at_load(tmp_path, recwarn):
    model = doubling().learn(3)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = load(tmp_path / "model", Doubling(False), gamma=1.0)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert transitions(loaded) == {(0, 7, 1, 3), (1, 6, 1, 3), (2, 4, 1, 3)}
    assert not recwarn.list


@pytest.mark.parametrize("n_steps", [1, 3])
def test_gamma_and_n_steps_can_be_changed_in_mid_run(n_steps):
    model = doubling(n_steps=n_steps).learn(3)
    model.gamma, model.n_steps = 1.0, 2
    assert transitions(model) == {(0, 3, 1, 2), (1, 6, 1, 3), (2, 4, 1, 3)}


def test_a_buffer_of_stock_td3_gives_n_step_returns(tmp_path):
    TD3("MlpPolicy", Doubling(False), buffer_size=10).learn(3).save_replay_buffer(tmp_path / "buffer")
    model = doubling()
    model.load_replay_buffer(tmp_path / "buffer")
    assert transitions(model) == WHOLE_EPISODE


def test_sac_has_three_step_returns_unless_its_buffer_asks_for_others():
    assert make(SAC).n_steps == 3
    assert make(SAC, replay_buffer_class=NStepReplayBuffer).replay_buffer.n_steps == 3
    assert make(SAC, replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs=dict(n_steps=5)).n_steps == 5


@pytest.mark.parametrize("algorithm", [MPO, STD3])
def test_n_steps_falls_back_to_one_only_where_it_must(algorithm):
    lean = dict(optimize_memory_usage=True, replay_buffer_kwargs=dict(handle_timeout_termination=False))
    assert make(algorithm).replay_buffer.n_steps == 3
    assert make(algorithm, **lean).learn(20).n_steps == 1


@pytest.mark.parametrize("algorithm", [MPO, STD3])
def test_the_critic_finds_the_scaled_return(algorithm):
    options = dict(gamma=0.5, n_steps=2, reward_scale=0.5, tau=0.2, learning_rate=1e-2, batch_size=32)
    options |= dict(policy_kwargs=dict(net_arch=[16]), normalize_rewards=False)
    model = make(algorithm, Doubling(terminates=True), **options).learn(300)
    observations = th.tensor([[0.0], [1.0], [2.0]])
    values = model.critic.value(observations, model.actor(observations, deterministic=True))
    np.testing.assert_allclose(values.detach().ravel(), 0.5 * np.array([3, 4, 4]), atol=0.1)


def keyed(env):
    """Return the task with each number of its observation under a key of its own."""
    space = env.observation_space
    keys = {f"x{i}": box(space.low[i : i + 1], space.high[i : i + 1]) for i in range(space.shape[0])}
    return TransformObservation(env, lambda obs: dict(zip(keys, obs[:, None], strict=True)), spaces.Dict(keys))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("buffer_class", [None, NStepReplayBuffer, DictReplayBuffer])
def test_dict_observations_give_the_returns_of_the_flattened_task(buffer_class, n_envs, normalize):
    def batch(policy, wrapper=None, **options):
        env = make_vec_env(SpacesEnv, n_envs, seed=0, wrapper_class=wrapper)
        env = VecNormalize(env) if normalize else env
        model = make(STD3, env, policy, learning_starts=100, buffer_size=24, **options).learn(21).learn(12)
        np.random.seed(0)
        return model._sample(200)

    flat, parts = batch("MlpPolicy"), batch("MultiInputPolicy", keyed, replay_buffer_class=buffer_class)
    assert len(flat.discounts.unique()) == 3
    th.testing.assert_close([th.cat(list(x.values()), 1) if isinstance(x, dict) else x for x in parts], list(flat))


def test_a_dict_buffer_with_n_step_returns_stays_sb3s(tmp_path):
    make(MPO, keyed(SpacesEnv()), "MultiInputPolicy", n_steps=4).learn(20).save_replay_buffer(tmp_path / "buffer")
    stock = TD3("MultiInputPolicy", keyed(SpacesEnv()), buffer_size=10)
    stock.load_replay_buffer(tmp_path / "buffer")
    assert (type(stock.replay_buffer), stock.replay_buffer.size()) == (DictReplayBuffer, 20)
