"""No reward and no value out of range ruins a critic that stock SB3's survives."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_gauss import MPO, SAC, STD3, VIREL
from tests.against_stock.toy import LEARNED, Toy, both_ppo, both_sac, error
from tests.algorithms.off_policy.support import make, same, snapshot


def glitch(size, at):
    return lambda: Toy(reward=lambda earned, step: size if step == at else earned)


def test_one_huge_reward_does_not_set_the_critics_range():
    stock, ours = (model.learn(700) for model in both_sac(glitch(-1e4, at=50), buffer_size=300))
    assert error(ours) < max(error(stock), LEARNED)
    assert ours.critic.scale < 1


def test_a_rare_prize_among_small_costs_keeps_its_value():
    def prizes():  # the second input announces the prize of the next step
        return Toy(lambda x, step, _: [x, step % 150 == 10], lambda earned, step: earned + 100 * (step % 150 == 11))

    _, model = both_sac(prizes, batch_size=32, learning_rate=1e-2, learning_starts=500)
    model.learn(1400).policy.set_training_mode(False)
    assert model.critic(th.tensor([[0.0, 1]]), th.zeros(1, 1))[0].item() == pytest.approx(100, rel=0.25)


def test_the_range_fits_what_a_buffer_samples_and_not_what_it_stores():
    class Clipping(ReplayBuffer):
        def sample(self, *args, **kwargs):
            batch = super().sample(*args, **kwargs)
            return batch._replace(rewards=batch.rewards.clamp(-1, 1))

    env = Toy(reward=lambda earned, _: 1000 * earned)
    assert make(SAC, env, replay_buffer_class=Clipping, learning_starts=200).learn(400).critic.scale < 0.5


@pytest.mark.parametrize("at", [50, 600])
def test_one_huge_reward_does_not_set_the_scale_of_ppos_returns(at):
    stock, ours = both_ppo(glitch(-1e4, at))
    assert error(ours) < max(error(stock), LEARNED)
    assert ours._return_scale[1] < 1


@pytest.mark.filterwarnings("error")
def test_undiscounted_values_stay_in_range():
    stock, ours = (model.learn(700) for model in both_sac(lambda: Toy(time_limit=20), gamma=1))
    assert error(ours) < max(error(stock), LEARNED)
    assert ours.logger.name_to_value["train/edge_mass"] < 0.3


class FarGoal(gym.Env):
    """One step reaches the point that the action names. The goal, which is worth 100, is out of reach."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], spaces.Box(-3, 3, (1,)))
    )

    def reset(self, *, seed=None, options=None):
        return self.step(np.zeros(1, np.float32))[0], {}

    def step(self, action):
        return dict(observation=0 * action, achieved_goal=action, desired_goal=np.float32([3])), 0.0, True, False, {}

    def compute_reward(self, achieved, desired, info):
        return 100.0 * (abs(achieved - desired)[..., 0] < 0.1)


def test_the_range_covers_rewards_that_only_her_samples():
    options = dict(replay_buffer_class=HerReplayBuffer, learning_rate=1e-2, batch_size=64)
    model = make(SAC, FarGoal(), "MultiInputPolicy", dict(net_arch=[32, 32]), **options).learn(400)
    goals = th.linspace(-0.5, 0.5, 5).unsqueeze(1)
    values = model.critic.value(dict(observation=0 * goals, achieved_goal=0 * goals, desired_goal=goals), goals)
    assert values.mean().item() == pytest.approx(100, abs=10)


def test_a_long_horizon_and_a_fixed_entropy_coefficient_give_plausible_values():
    """These are the Zoo's settings. A step costs at most 0.1, and its entropy bonus is at most 0.07."""
    model = make(SAC, gym.make("MountainCarContinuous-v0"), gamma=0.9999, ent_coef=0.1, tau=0.01).learn(416)
    batch = model._sample(64)
    assert model.critic.value(batch.obs, batch.actions).abs().max() < 0.17 * (1 + model.tau * 400)


@pytest.mark.parametrize("algorithm", [SAC, MPO])
def test_loading_only_the_actors_weights_leaves_the_rest_alone(algorithm):
    model, other = make(algorithm).learn(30), make(algorithm, seed=1).learn(40)
    before = snapshot(model.policy)
    actor = {name: x for name, x in other.policy.state_dict().items() if name.startswith("actor.")}
    model.policy.load_state_dict(actor, strict=False)
    assert same(snapshot(model.policy), before | actor)


def test_a_reward_scale_that_would_do_nothing_is_refused(tmp_path):
    for algorithm in (SAC, MPO, STD3, VIREL):
        with pytest.raises(ValueError, match=r"reward_scale=5 has no effect.*normalize_rewards=False"):
            make(algorithm, reward_scale=5)
    make(SAC).save(tmp_path / "model")
    with pytest.raises(ValueError, match="reward_scale=5 has no effect"):
        SAC.load(tmp_path / "model", reward_scale=5)


@pytest.mark.parametrize(
    ("algorithm", "setting"),
    [
        (SAC, dict(ent_coef=0.1)),
        (SAC, dict(ent_coef="auto_0.1")),
        (VIREL, dict(temperature=0.1)),
        (STD3, dict(policy_kwargs=dict(n_atoms=None))),
    ],
)
def test_any_other_reward_scale_acts(algorithm, setting):
    first, second = (make(algorithm, reward_scale=scale, **setting).learn(24).actor for scale in (1, 4))
    assert not same(snapshot(first), snapshot(second))
