"""A new model acts at random while it already learns: for a time by the task's size, and until it finds a reward."""

import numpy as np
import pytest
from gymnasium import Env, spaces
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import SAC, TD3
from sb3_gauss.imitation import Demonstrations, clone


class Scripted(Env):
    """``reward(step, action)`` is the reward. The task has two inputs and one action, which make 160 random steps."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-2, 2, (1,))

    def __init__(self, reward=lambda step, _: np.sin(step), ends=lambda step: False):
        self.reward, self.ends, self.actions = reward, ends, []

    def reset(self, *, seed=None, options=None):
        return np.float32([np.sin(len(self.actions)), 0]), {}

    def step(self, action):
        self.actions.append(action[0])
        step = len(self.actions)
        return self.reset()[0], float(self.reward(step, action[0])), self.ends(step), False, {}


def still(env, **settings):
    """Return a model whose actor always gives about 0."""
    settings = dict(learning_rate=0.0, exploration_std=0, train_freq=50, buffer_size=5000, seed=0) | settings
    return TD3("MlpPolicy", env, batch_size=8, policy_kwargs=dict(net_arch=[]), **settings)


def n_random(env):
    return 1 + max(np.flatnonzero(np.abs(env.actions) > 0.2), default=-1)


def test_updates_begin_while_the_actions_are_still_random():
    env = Scripted()
    assert still(env).learn(150)._n_updates == 1 and np.std(env.actions[100:]) > 1
    env = Scripted()
    still(env).learn(300)
    assert n_random(env) == pytest.approx(160, abs=3)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        (dict(random_steps=0), 100),
        (dict(random_steps=250), 250),
        (dict(learning_starts=50), 50),
        (dict(action_noise=NormalActionNoise([0.0], [1e-3])), 100),
    ],
)
def test_a_users_own_choice_stands(settings, steps):
    env = Scripted()
    still(env, **settings).learn(300)
    assert n_random(env) == pytest.approx(steps, abs=3)


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        (dict(reward=lambda step, a: -0.1 * a**2 - 1), 2000),
        (dict(reward=lambda step, a: -abs(a) + (step > 400 and step % 50 == 0)), 800),  # the eighth prize
        (dict(reward=lambda step, a: step == 300), 1200),  # four times as long as the first took
        (dict(reward=lambda *_: -1, ends=lambda step: step == 300), 1200),
        (dict(reward=lambda step, a: -((a - 1) ** 2)), 160),  # there is something to learn from the start
    ],
)
def test_pink_actions_go_on_until_a_sparse_reward_has_been_found(task, steps):
    env = Scripted(**task)
    still(env).learn(2000)
    assert steps - 5 <= n_random(env) <= 1.21 * steps  # the rewards are looked at whenever the steps have grown by 10%
    correlation = np.corrcoef(env.actions[100 : steps - 1], env.actions[101:steps])[0, 1]
    assert (correlation > 0.5) == (steps > 160)


def test_a_search_that_finds_nothing_ends_also_in_a_small_buffer(monkeypatch):
    monkeypatch.setattr("sb3_gauss.algorithms.off_policy.random_steps._HOPELESS", 0)
    env = Scripted(reward=lambda *_: 0)
    still(env, buffer_size=200).learn(2500)
    assert 1995 <= n_random(env) <= 2200


def test_a_saved_model_goes_on_where_it_was(tmp_path):
    still(Scripted()).learn(100).save(tmp_path / "model")
    env = Scripted()
    TD3.load(tmp_path / "model", env).learn(200)
    assert n_random(env) == pytest.approx(60, abs=3)


@pytest.mark.parametrize("before", [0, 120])
def test_a_clone_never_acts_at_random(before):
    env = Scripted(reward=lambda *_: 0)
    model = still(env).learn(before)
    clone(model, Demonstrations(np.zeros((20, 2)), np.zeros((20, 1))), epochs=1, progress_bar=False)
    env.actions.clear()
    model.learn(200)
    assert n_random(env) == 0


def test_a_bad_number_is_refused():
    with pytest.raises(ValueError, match="random_steps"):
        SAC("MlpPolicy", Scripted(), random_steps=-1)


def test_a_model_that_is_loaded_without_its_buffer_does_not_take_dense_rewards_for_sparse(tmp_path):
    still(Scripted(), train_freq=1).learn(159).save(tmp_path / "model")
    model = TD3.load(tmp_path / "model", Scripted())
    for _ in range(60):
        assert not model.learn(1)._random_state.get("is_sparse")
    assert not model._random_state  # the random steps have ended
