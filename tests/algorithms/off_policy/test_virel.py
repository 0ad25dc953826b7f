"""VIREL's targets, actor loss and temperature."""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from sb3_gauss import VIREL
from tests.algorithms.off_policy.support import SCALAR, make
from tests.envs import SpacesEnv


def seeded(function, *args):
    th.manual_seed(0)
    return function(*args)


def test_the_target_has_no_entropy_term():
    model = make(VIREL, temperature=5.0, policy_kwargs=SCALAR).learn(20)
    batch = model._sample(16)
    with th.no_grad():
        mean, std, _ = model.actor.outputs(batch.next_obs)
        actions = (mean + std * seeded(th.randn, 16, 3)).tanh()
        targets = batch.returns + batch.discounts * th.minimum(*model.critic_target(batch.next_obs, actions))
        expected = sum(th.nn.functional.mse_loss(q, targets) for q in model.critic(batch.obs, batch.actions))
        th.testing.assert_close(seeded(model._critic_objective, batch)[0], expected)


def test_the_actors_loss_and_gradient_equal_those_built_from_torch_distributions():
    model = make(VIREL, temperature=0.3).learn(20)
    observations = model._sample(16).obs
    loss, _ = seeded(model.actor_loss, observations)
    mean, std, _ = model.actor.outputs(observations)
    policy = TransformedDistribution(Normal(mean, std), TanhTransform(cache_size=1))
    actions = seeded(policy.rsample)
    expected = (0.3 * policy.log_prob(actions).sum(1, keepdim=True) - model.critic(observations, actions)[0]).mean()
    expected = expected / model.critic.scale
    th.testing.assert_close(loss, expected)
    th.testing.assert_close(*(th.autograd.grad(value, list(model.actor.parameters())) for value in (loss, expected)))


def test_the_residual_temperature_is_a_running_mean_of_the_squared_td_error():
    model = make(VIREL, residual_scale=0.5, policy_delay=1, policy_kwargs=SCALAR).learn(16)
    running = None
    for _ in range(5):
        model.logger.dump()
        model.train(1, 16)
        error = model.logger.name_to_value["train/critic_loss"] / 2
        running = error if running is None else running + (error - running) / 16
        assert model.logger.name_to_value["train/temperature"] == pytest.approx(0.5 * running, rel=1e-5)


@pytest.mark.parametrize("residual_scale", [0.5, None])
def test_a_given_residual_scale_stays_in_the_rewards_units_when_rewards_are_normalised(residual_scale):
    env = TransformReward(SpacesEnv(), lambda reward: 300 * reward)
    model = make(VIREL, env, residual_scale=residual_scale, policy_delay=1, critic_learning_rate=0.0).learn(17)
    log = model.logger.name_to_value
    assert log["train/return_scale"] > 10
    factor = residual_scale or 1 / (log["train/return_scale"] * model.action_space.shape[0])
    assert log["train/temperature"] == pytest.approx(factor * log["train/td_error"] ** 2, rel=1e-5)


def test_the_default_residual_scale_follows_the_critic_that_set_parameters_brings():
    model = make(VIREL, "Pendulum-v1", policy_delay=1, policy_kwargs=dict(net_arch=[4]))
    model.set_parameters(Path(__file__).parents[2] / "stored" / "archive_v1" / "virel")
    log = model.learn(17).logger.name_to_value
    assert model.policy.n_atoms is None
    assert log["train/temperature"] == pytest.approx(0.012 * model.policy.residual.item(), rel=1e-5)


def test_a_model_from_before_the_residual_was_shared_keeps_its_temperature(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setitem(VIREL.default_policy.defaults, "shares_residual", False)
        old = make(VIREL)
    del old.policy._defaults["shares_residual"]
    old.save(tmp_path / "old")
    assert VIREL.load(tmp_path / "old").policy.residual_share == 1 > make(VIREL).policy.residual_share


def test_a_higher_temperature_keeps_more_spread():
    options = dict(policy_delay=1, learning_rate=1e-2, policy_kwargs=dict(std_init=0.1))
    cold, hot = (make(VIREL, temperature=t, **options).learn(60).policy.std(np.array([0, 2, 100])) for t in (0.0, 10.0))
    assert hot.mean() > 2 * cold.mean()
