"""With ``gamma="auto"``, the horizon grows if episodes terminate later than it reaches, and their return sinks."""

from itertools import count, cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import SAC, TD3, load
from sb3_gauss.algorithms.off_policy import horizon
from sb3_gauss.algorithms.off_policy.horizon import LateEnds
from tests.algorithms.off_policy.support import each_algorithm, make
from tests.envs import box

LIMIT = 1000


def episodes_needed(lengths, returns=None, n_envs=1, reports_limit=True):
    """Return the number of the episode at which the horizon grows, if that is within 500. Returns sink by default."""
    ends, episodes = (
        LateEnds(LateEnds.first_state()),
        zip(range(1, 501), lengths, returns or count(0, -1), strict=False),
    )
    found = [
        number
        for number, length, value in episodes
        if ends.have_stalled(*(np.array([x]) for x in (length, value, reports_limit and length == LIMIT)), n_envs)
    ]
    assert len(found) <= 1
    return found[0] if found else None


def test_it_takes_two_groups_of_fifty_late_terminations():
    assert episodes_needed(count(301)) == 100
    assert episodes_needed(count(101)) == 300
    assert episodes_needed([600] + [100, 500] * 100) == 199  # early ones neither count nor interrupt


def test_the_horizon_stays_until_the_return_sinks():
    assert episodes_needed(count(301), count()) is None
    assert episodes_needed(count(301), cycle([7])) is None
    assert episodes_needed(count(301), [*range(150), *[100] * 300]) == 200


@pytest.mark.parametrize("reports_limit", [True, False])
def test_a_robot_that_sometimes_reaches_the_time_limit_keeps_its_horizon(reports_limit):
    assert episodes_needed(cycle([LIMIT, *range(400, 490)]), reports_limit=reports_limit) is None
    assert episodes_needed(cycle([LIMIT]), reports_limit=reports_limit) is None
    assert episodes_needed([LIMIT] * 9 + [500] * 200, reports_limit=reports_limit) == 109


def test_a_large_batch_gets_time_to_reach_the_limit():
    assert episodes_needed(count(301), n_envs=200) == 400


class Falling(gym.Env):
    """Episodes of the given lengths, the last of which repeats. Each step pays 1, and the last ever less."""

    observation_space, action_space = box([0], [1]), box([-1], [1])

    def __init__(self, lengths=(9, 4), limit=None):
        self.lengths, self.limit, self.steps, self.ended = list(lengths), limit, 0, 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        falls, is_cut = self.steps == self.lengths[0], self.steps == self.limit
        if falls or is_cut:
            self.lengths, self.ended = self.lengths[1:] or self.lengths, self.ended + 1
        return np.zeros(1, np.float32), 1.0 - falls * self.ended, falls, is_cut, {}


@pytest.fixture
def soon(monkeypatch):
    """Make four episodes of over three steps enough, which takes ``Falling`` 21 steps."""
    monkeypatch.setattr(horizon, "_LATE", 3)
    monkeypatch.setattr(horizon, "_EPISODES", 2)


@each_algorithm
def test_the_critic_gets_the_new_discount(soon, algorithm):
    model = make(algorithm, Falling()).learn(20)
    assert model.gamma == 0.99
    assert model.learn(1, reset_num_timesteps=False).gamma == 0.997
    batch = model._sample(200)
    assert batch.discounts.max().item() == pytest.approx(0.997**3)
    assert batch.returns.max().item() == pytest.approx(1 + 0.997 + 0.997**2)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("length", "limit", "expected"), [(4, None, 0.997), (3, None, 0.99), (4, 6, 0.99)])
def test_a_reset_step_is_neither_an_episode_nor_part_of_one(soon, mode, length, limit, expected):
    env = SyncVectorEnv(
        [lambda: Falling((9, length)), lambda: Falling((8, 8 if limit else 2), limit)], autoreset_mode=mode
    )
    assert make(TD3, env, gradient_steps=0).learn(200).gamma == expected


class Improving(Falling):
    """Each episode pays more than the one before, all of it at its end."""

    def step(self, action):
        obs, _, falls, is_cut, info = super().step(action)
        return obs, 100.0 * falls * (10 + self.ended), falls, is_cut, info


@pytest.mark.parametrize(("task", "expected"), [(Improving, 0.99), (Falling, 0.997)])
def test_the_drifting_scale_of_vec_normalize_does_not_count(soon, task, expected):
    assert make(SAC, VecNormalize(DummyVecEnv([task])), gradient_steps=0).learn(100).gamma == expected


def test_another_environment_may_pay_less(soon):
    model = make(SAC, Improving(), gradient_steps=0).learn(100)
    model.set_env(Improving())
    assert model.learn(100).gamma == 0.99


def test_a_number_stays(soon):
    assert make(SAC, Falling(), gamma=0.99, gradient_steps=0).learn(60).gamma == 0.99
    assert make(SAC, Falling(), replay_buffer_kwargs=dict(gamma=0.99), gradient_steps=0).learn(60).gamma == 0.99
    for gamma in (0.9, 0.99):
        model = make(SAC, Falling(), gradient_steps=0)
        model.gamma = gamma
        assert model.learn(60).gamma == gamma


def test_a_loaded_model_keeps_the_rule_unless_it_is_given_a_number(soon, tmp_path):
    make(SAC, Falling(), gradient_steps=0).learn(17).save(tmp_path / "before")
    assert load(tmp_path / "before", Falling([4]), gamma=0.99).learn(60).gamma == 0.99
    load(tmp_path / "before", Falling((9, 4))).learn(21).save(tmp_path / "after")
    assert load(tmp_path / "after").gamma == 0.997
    assert load(tmp_path / "after", gamma="auto").gamma == 0.99


def test_another_environment_may_have_a_shorter_time_limit(soon):
    model = make(SAC, Falling([9]), gradient_steps=0).learn(9)
    model.set_env(Falling([4]))
    assert model.learn(60).gamma == 0.99
