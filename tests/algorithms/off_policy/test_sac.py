"""SAC against SB3's."""

import inspect

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium.wrappers import TransformReward

from sb3_gauss import SAC
from tests.algorithms.off_policy.support import Doubling, make
from tests.envs import SpacesEnv


def parameters(model):
    return [*model.actor.parameters(), *model.critic.parameters(), *model.critic_target.parameters()]


@pytest.mark.parametrize(("ent_coef", "interval"), [("auto_1.0", 1), (0.2, 3)])
def test_set_up_as_stock_ten_updates_equal_sb3s(ent_coef, interval, monkeypatch):
    shared = dict(ent_coef=ent_coef, target_update_interval=interval, target_entropy=-3, tau=0.1, learning_rate=3e-3)
    plain = dict(norm=None, n_atoms=None, activation_fn="relu", normalize_observations=False, std_init=1.0)
    own = dict(recency=0, normalize_rewards=False, policy_delay=1, actor_averaging=0)
    ours = make(SAC, "Pendulum-v1", policy_kwargs=plain, **own, **shared).learn(16)
    stock = make(sb3.SAC, "Pendulum-v1", **shared).learn(16)
    stock.replay_buffer = ours.replay_buffer
    for own, other in zip(parameters(ours), parameters(stock), strict=True):
        other.data.copy_(own)
    before = [parameter.clone() for parameter in parameters(ours)]

    noise = th.randn(16, 1)  # the two draw for the states and the next states in opposite order
    monkeypatch.setattr(th, "randn_like", lambda _: noise)
    monkeypatch.setattr(th.distributions.Normal, "rsample", lambda self: self.loc + self.scale * noise)
    for model in (ours, stock):
        np.random.seed(0)
        model.train(10, 16)
    assert not any(map(th.equal, parameters(ours), before))
    th.testing.assert_close(parameters(ours), parameters(stock), rtol=0, atol=1e-5)
    th.testing.assert_close(ours.log_ent_coef, stock.log_ent_coef)
    for key in ("train/ent_coef", "train/actor_loss"):
        assert ours.logger.name_to_value[key] == pytest.approx(stock.logger.name_to_value[key], rel=1e-4)


def test_it_takes_sb3s_arguments_in_their_order():
    ours, stock = (inspect.signature(algorithm).parameters for algorithm in (SAC, sb3.SAC))
    positional = [name for name in ours if ours[name].kind is ours[name].POSITIONAL_OR_KEYWORD]
    assert positional == list(stock)[: list(stock).index("stats_window_size")]
    defaults = {name: stock[name].default for name in list(stock)[2:]} | dict(buffer_size=10)
    assert SAC(sb3.sac.MlpPolicy, SpacesEnv(), **defaults).target_entropy == -1.5


@pytest.mark.parametrize("ent_coef", [0.3, "auto_0.3"])
def test_a_given_ent_coef_is_in_the_rewards_units(ent_coef):
    model = make(SAC, "Pendulum-v1", ent_coef=ent_coef, policy_delay=1).learn(17)
    assert model.critic.scale > 5
    assert model.logger.name_to_value["train/ent_coef"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("use_sde", "yes"), ("ent_coef", "auto_0"), ("ent_coef", "high"), ("ent_coef", -1), ("target_entropy", "low")],
)
def test_what_cannot_work_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        make(SAC, **{name: value})


def test_the_critic_has_room_for_the_bonuses_of_a_fixed_ent_coef():
    env = TransformReward(Doubling(terminates=False), lambda _: 1e-4)
    options = dict(net_arch=dict(pi=[], qf=[32]), n_critics=1)
    rates = dict(learning_rate=0.0, critic_learning_rate=0.02, tau=0.2, policy_delay=1000, n_steps=1)
    model = make(SAC, env, policy_kwargs=options, gamma=0.5, ent_coef=2.0, batch_size=64, **rates).learn(250)
    model.policy.set_training_mode(False)
    actions, log_prob = model.actor.action_log_prob(th.ones(4000, 1))
    value = model.critic.value(th.ones(4000, 1), actions).mean()
    assert value.item() == pytest.approx(2.0 * -log_prob.mean().item(), rel=0.15)  # gamma / (1 - gamma) is 1


def test_a_learned_ent_coef_starts_at_the_spread_of_the_rewards():
    env = TransformReward(SpacesEnv(), lambda reward: 50 + 3 * reward)
    model = make(SAC, env, learning_starts=1000, batch_size=512, learning_rate=0.0).learn(1001)
    assert model.log_ent_coef.exp().item() == pytest.approx(3 * np.sqrt(2 / np.pi), rel=0.1)


@pytest.mark.parametrize(("given", "rate"), [(None, 1e-3), (0.05, 0.05), (lambda _: 0.02, 0.02)])
def test_the_ent_coef_may_have_a_rate_of_its_own(given, rate):
    model = make(SAC, ent_coef_learning_rate=given).learn(20)
    assert [x.param_groups[0]["lr"] for x in (model.ent_coef_optimizer, model.actor.optimizer)] == [rate, 1e-3]


def test_a_fixed_ent_coef_is_changed_through_its_own_name():
    model = make(SAC, ent_coef=0.2, policy_delay=1).learn(16)
    with pytest.raises(AttributeError, match=r"model\.ent_coef"):
        model.ent_coef_tensor = th.tensor(0.01)
    model.ent_coef = 0.01
    model.train(1)
    assert model.logger.name_to_value["train/ent_coef"] == pytest.approx(0.01)


def test_log_std_init_has_no_effect_as_in_sb3():
    options = dict(log_std_init=-3)
    with pytest.warns(UserWarning, match="log_std_init has no effect") as caught:
        model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=10, policy_kwargs=options)
    np.testing.assert_allclose(model.policy.std(np.zeros(3)), 0.5, rtol=1e-3)
    assert options == dict(log_std_init=-3) and caught[0].filename == __file__


def test_a_subclass_of_sb3s_policy_is_told_what_to_subclass():
    with pytest.raises(ValueError, match=r"policy=Own .* subclass sb3_gauss\..*SACPolicy"):
        make(SAC, policy=type("Own", (sb3.sac.MlpPolicy,), {}))
