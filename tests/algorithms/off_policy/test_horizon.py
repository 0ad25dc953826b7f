"""With ``gamma="auto"``, the horizon grows if episodes keep terminating later than it reaches."""

from itertools import count, cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from sb3_gauss import SAC, TD3, load
from sb3_gauss.algorithms.off_policy import horizon
from sb3_gauss.algorithms.off_policy.horizon import LateEnds
from tests.algorithms.off_policy.support import each_algorithm, make
from tests.envs import box

LIMIT = 1000


def episodes_needed(lengths, n_envs=1, reports_limit=True):
    """Return the number of the episode at which the horizon grows, if that is within 500."""
    ends = LateEnds(LateEnds.first_state())
    found = [
        number
        for number, length in zip(range(1, 501), lengths, strict=False)
        if ends.are_the_rule(np.array([length]), np.array([reports_limit and length == LIMIT]), n_envs)
    ]
    assert len(found) <= 1
    return found[0] if found else None


def test_it_takes_fifty_late_terminations():
    assert episodes_needed(count(301)) == 50
    assert episodes_needed(count(101)) == 250
    assert episodes_needed([600] + [100, 500] * 100) == 99  # early ones neither count nor interrupt


@pytest.mark.parametrize("reports_limit", [True, False])
def test_a_robot_that_sometimes_reaches_the_time_limit_keeps_its_horizon(reports_limit):
    assert episodes_needed(cycle([LIMIT, *range(400, 440)]), reports_limit=reports_limit) is None
    assert episodes_needed(cycle([LIMIT]), reports_limit=reports_limit) is None
    assert episodes_needed([LIMIT] * 9 + [500] * 99, reports_limit=reports_limit) == 59


def test_a_large_batch_gets_time_to_reach_the_limit():
    assert episodes_needed(count(301), n_envs=200) == 400


class Falling(gym.Env):
    """Episodes of the given lengths, the last of which repeats. They pay 1 at each step."""

    observation_space, action_space = box([0], [1]), box([-1], [1])

    def __init__(self, lengths=(9, 4), limit=None):
        self.lengths, self.limit, self.steps = list(lengths), limit, 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        falls, is_cut = self.steps == self.lengths[0], self.steps == self.limit
        if falls or is_cut:
            self.lengths = self.lengths[1:] or self.lengths
        return np.zeros(1, np.float32), 1.0, falls, is_cut, {}


@pytest.fixture
def soon(monkeypatch):
    """Make five episodes of over three steps enough, which takes ``Falling`` 25 steps."""
    monkeypatch.setattr(horizon, "_LATE", 3)
    monkeypatch.setattr(horizon, "_EPISODES", 5)


@each_algorithm
def test_the_critic_gets_the_new_discount(soon, algorithm):
    model = make(algorithm, Falling()).learn(24)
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


def test_a_number_stays(soon):
    assert make(SAC, Falling(), gamma=0.99, gradient_steps=0).learn(60).gamma == 0.99
    model = make(SAC, Falling(), gradient_steps=0)
    model.gamma = 0.9
    assert model.learn(60).gamma == 0.9


def test_a_loaded_model_goes_on_counting_unless_it_is_given_a_number(soon, tmp_path):
    make(SAC, Falling(), gradient_steps=0).learn(21).save(tmp_path / "before")
    assert load(tmp_path / "before", Falling([4]), gamma=0.99).learn(60).gamma == 0.99
    load(tmp_path / "before", Falling([4])).learn(4).save(tmp_path / "after")
    assert load(tmp_path / "after").gamma == 0.997
    assert load(tmp_path / "after", gamma="auto").gamma == 0.99
