import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_gauss import PPO, SAC
from sb3_gauss.imitation import Demonstrations, distill
from tests.algorithms.off_policy.support import same, snapshot
from tests.envs import box
from tests.imitation.support import act, controller, error, fit, make, shown


class Cue(gym.Env):
    """The goal is privileged. The sensor shows it in other units, for the first ``visible`` steps."""

    observation_space = spaces.Dict(sensor=box([-100], [100]), goal=box([-1], [1]))
    action_space = box([-1], [1])

    def __init__(self, visible):
        self.visible, self.actions = visible, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.steps = self.np_random.choice([-0.7, 0.7], 1).astype(np.float32), 0
        self.length = int(self.np_random.integers(3, 6))
        return self.observe(), {}

    def observe(self):
        return dict(sensor=100 * self.goal * (self.steps < self.visible), goal=self.goal)

    def step(self, action):
        self.steps += 1
        self.actions.append(action)
        return self.observe(), -abs(action - self.goal).item(), False, self.steps == self.length, {}


def teach(student, teacher, steps, **kwargs):
    return distill(student, teacher, steps, epochs=10, learning_rate=0.02, progress_bar=False, **kwargs)


def miss(student, visible):
    return -Demonstrations.record(Cue(visible), student, 10, seed=0).rewards.mean()


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_the_student_acts_and_learns_from_its_own_keys(algorithm):
    envs = [Cue(visible=9), Cue(visible=9)]
    batch = SyncVectorEnv([lambda env=env: env for env in envs])
    student = make(algorithm, batch, "MultiInputPolicy", dict(actor_keys=["sensor"]))
    errors = teach(student, lambda obs: obs["goal"], 200)
    assert np.isin(abs(np.array(envs[0].actions)), np.float32(0.7)).sum() == 0  # the teacher never acted
    np.testing.assert_allclose(act(student, dict(sensor=np.array([[70], [-70]]))), [[0.7], [-0.7]], atol=0.2)
    assert errors["train_error"] < 0.2 and errors["held_out_error"] < 0.3
    assert miss(student.learn(32), 9) < 0.2


def test_a_recurrent_student_remembers_what_another_cannot_see():
    misses = {}
    for algorithm in (RecurrentPPO, PPO):
        student = make(algorithm, DummyVecEnv([lambda: Cue(1)] * 4), policy_kwargs=dict(actor_keys=["sensor"]))
        teach(student, lambda obs: obs["goal"], 200, batch_size=128)
        misses[algorithm] = miss(student, 1)
    assert misses[RecurrentPPO] < 0.15 and misses[PPO] > 0.4


def test_a_recurrent_student_carries_its_state_through_a_long_episode():
    data = Demonstrations.record(Cue(1), lambda obs: obs["goal"], 30, seed=0)
    data = Demonstrations(data.observations, data.actions)  # one episode, of several windows
    student, state, squares = make(RecurrentPPO, Cue(1), policy_kwargs=dict(actor_keys=["sensor"])), None, []
    errors = fit(student, data, 3, held_out=0)
    for sensor, action in zip(data.observations["sensor"], data.actions, strict=True):
        predicted, state = student.predict(dict(sensor=sensor), state, deterministic=True)
        squares.append((predicted - action) ** 2)
    assert errors["train_error"] == pytest.approx(np.sqrt(np.mean(squares)), rel=1e-4)


def test_the_teacher_may_be_a_model():
    teacher, student = make(SAC), make(PPO)
    fit(teacher, shown(), 10)
    teach(student, teacher, 200)
    assert error(student, lambda obs: act(teacher, obs)) < 0.08


def test_a_teacher_that_does_not_fit_changes_nothing():
    student = make(PPO)
    before = snapshot(student.policy)
    for teacher, message in (
        (lambda obs: controller(obs)[:2], r"The teacher gave .* shape \(3,\)"),
        (lambda obs: controller(obs) * np.nan, "The teacher gave .*nan"),
        (lambda obs: np.degrees(controller(obs)), "well outside"),
    ):
        with pytest.raises(ValueError, match=message):
            teach(student, teacher, 10)
    assert same(before, snapshot(student.policy))
    student.env = None
    with pytest.raises(ValueError, match="no environment"):
        teach(student, controller, 10)
