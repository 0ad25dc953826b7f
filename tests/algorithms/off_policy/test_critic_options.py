"""Batch norm, the categorical critic, weight norm, normalised rewards and a critic of the user's."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from torch import nn

from sb3_gauss import D2TD3, MPO, NASTD3, SAC, STD3, VIREL, NonFiniteError, export_policy, load
from sb3_gauss.networks.batch_norm import batch_norms
from sb3_gauss.networks.critic import Critic
from sb3_gauss.networks.mlp import MLP
from tests.accelerate.test_compiled import assert_same_run
from tests.algorithms.off_policy.support import Bandit, Doubling, each_algorithm, make, same, snapshot
from tests.envs import SpacesEnv, TargetEnv

RECIPE = dict(norm="batch", n_atoms=51, weight_norm=True)
BATCH = dict(norm="batch")
OBSERVATIONS = np.array([[0.1, 2.0, 101.0], [-0.7, 4.0, 93.0], [0.9, 0.5, 108.0]], np.float32)


@pytest.mark.parametrize(("unit", "n_atoms"), [(1e-3, 51), (1e3, 51), (1e3, None)])
@pytest.mark.parametrize(
    ("parts", "recency"), [(dict(RECIPE, activation_fn="relu"), 0), ({}, 1)], ids=["batch", "layer"]
)
def test_the_critic_finds_the_known_values_in_any_units(parts, recency, unit, n_atoms):
    env = TransformReward(Doubling(terminates=True), lambda reward: unit * reward)
    options = dict(parts, n_atoms=n_atoms, net_arch=dict(pi=[], qf=[32]), n_critics=1)
    rates = dict(learning_rate=0.0, critic_learning_rate=lambda left: 0.05 * left, tau=0.2, policy_delay=1000)
    model = make(SAC, env, policy_kwargs=options, gamma=0.5, ent_coef=0, batch_size=64, recency=recency, **rates)
    model.learn(300)
    model.learn(0, reset_num_timesteps=False).train(250)  # at a rate of 0, for the running statistics
    values = model.critic.value(th.tensor([[0.0], [1.0], [2.0]]), th.zeros(3, 1))
    np.testing.assert_allclose(values.detach().ravel() / unit, [3, 4, 4], atol=0.15)


@each_algorithm
def test_learning_is_the_same_in_any_units(algorithm):
    def run(unit):
        return make(algorithm, TransformReward(SpacesEnv(), lambda r: unit * r), policy_kwargs=RECIPE).learn(22)

    small, large = run(2.0**-10), run(2.0**10)
    th.testing.assert_close(*([*model.actor.parameters(), *model.critic.parameters()] for model in (small, large)))
    for key in ("train/q_mean", "train/td_error", "train/discounted_return", "train/return_scale"):
        assert large.logger.name_to_value[key] == pytest.approx(2**20 * small.logger.name_to_value[key], rel=1e-4)


@pytest.mark.parametrize("algorithm", [MPO, VIREL, D2TD3, STD3, NASTD3])
def test_each_algorithm_learns_with_all_parts(algorithm):
    env = TargetEnv()
    own = dict(actor_target_interval=5, target_kl_std=1e-4, tau=0.1) if algorithm is MPO else dict(policy_delay=1)
    options = dict(RECIPE, n_atoms=21, net_arch=dict(pi=[16], qf=[48]), n_critics=1)
    model = make(algorithm, env, policy_kwargs=options, learning_starts=200, batch_size=64, learning_rate=1e-2, **own)
    observations = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    actions = env.normalize(model.learn(450, log_interval=None).predict(observations, deterministic=True)[0])
    assert np.abs(actions - env.target(observations)).mean() < 0.2  # the untrained policy's is 0.4


def test_discrete_mpo_learns_each_actions_value():
    env = Bandit(lambda _, action: [100, -200, 300][action], spaces.Discrete(3))
    options = dict(RECIPE, net_arch=[32])
    model = make(MPO, env, policy_kwargs=options, learning_starts=60, learning_rate=0.05, tau=0.1).learn(260)
    values = model.critic.value(th.zeros(3, 1), th.arange(3).reshape(3, 1))
    np.testing.assert_allclose(values.detach().ravel(), [100, -200, 300], atol=30)
    assert model.predict(np.zeros(1), deterministic=True)[0] == 2


@each_algorithm
def test_a_model_with_all_parts_predicts_by_row_keeps_unit_norms_and_comes_back(algorithm, tmp_path):
    model = make(algorithm, policy_kwargs=dict(RECIPE, plain_actor=algorithm is MPO), learning_rate=0.05).learn(24)
    actions = model.predict(OBSERVATIONS, deterministic=True)[0]
    np.testing.assert_allclose(model.predict(OBSERVATIONS[1], deterministic=True)[0], actions[1], rtol=1e-4)
    for network in [model.critic] if algorithm is MPO else [model.critic, model.actor]:
        for layer in (module for module in network.modules() if isinstance(module, nn.Linear)):
            norms = layer.weight.norm(dim=1)
            is_actors_output = network is model.actor and layer.bias is not None
            assert (norms < 1 + 1e-5).all() and (is_actors_output or (norms > 1 - 1e-5).all())
    state = model.policy.state_dict()
    assert {state[name].dtype for name in state if not name.startswith("statistics.")} == {th.float32}
    model.save(tmp_path / "model")
    assert same(snapshot(load(tmp_path / "model").policy), snapshot(model.policy))


def test_only_the_network_that_learns_uses_batch_statistics():
    model, calls = make(SAC, policy_kwargs=BATCH).learn(17), []
    for name in ("actor", "critic", "critic_target"):
        layer = batch_norms(getattr(model, name))[0]
        layer.register_forward_hook(lambda m, x, _, name=name: calls.append((name, len(x[0]), bool(m.uses_batch))))
    model.train(1)
    critics_step = [("actor", 16, False), ("critic_target", 32, True), ("critic", 32, True)]
    assert calls == [*critics_step, ("actor", 16, True), ("critic", 16, False)]


def test_the_target_critic_keeps_its_own_running_statistics():
    model = make(SAC, policy_kwargs=BATCH).learn(20)
    online, target = (batch_norms(critic)[-1] for critic in (model.critic, model.critic_target))
    before = target.running_mean.clone()
    model.policy.update_critic_target(th.tensor(1.0))
    assert th.equal(target.weight, online.weight)
    assert th.equal(target.running_mean, before) and not th.equal(before, online.running_mean)


def test_the_scalar_loss_on_the_stacked_batch_equals_one_from_torchs_layers():
    model = make(
        STD3,
        policy_kwargs=dict(BATCH, n_atoms=None, net_arch=[8], n_critics=1, activation_fn="relu"),
        normalize_rewards=True,
    ).learn(24)
    batch, scale = model._sample(16), model.critic.scale.clone()
    features = model.critic.features(th.cat([batch.obs, batch.next_obs]))
    inputs = th.cat([features, th.cat([batch.actions, model.actor_target(batch.next_obs)])], dim=1)

    def q(critic):
        first, norm, _, last = critic.q_networks[0]
        return last(nn.functional.batch_norm(first(inputs), None, None, norm.weight, norm.bias, True, eps=1e-3).relu())

    target = (batch.returns + batch.discounts * model.critic_target.scale * q(model.critic_target)[16:]) / scale
    expected = nn.functional.mse_loss(q(model.critic)[:16], target)
    stats = dict(zip(*model._update(batch)[0], strict=True))
    th.testing.assert_close((stats["critic_loss"], stats["td_error"]), (expected, scale * expected.sqrt()))


@pytest.mark.parametrize(
    ("algorithm", "actions"), [(STD3, None), (MPO, spaces.Discrete(3))], ids=["weight_noise", "discrete"]
)
def test_all_parts_are_traced_whole_and_once(algorithm, actions, traced):
    own = dict(n_weight_samples=2) if algorithm is STD3 else {}
    options = dict(RECIPE, net_arch=[8], n_critics=1, plain_actor=algorithm is MPO)
    assert_same_run(algorithm, lambda: dict(env=SpacesEnv(action_space=actions), policy_kwargs=options, **own))
    assert len(traced) == 2


def test_a_step_that_is_not_finite_leaves_the_batch_statistics_finite():
    model = make(SAC).learn(20)
    model.replay_buffer.actions[:] = np.nan
    with pytest.raises(NonFiniteError):
        model.train(2)
    assert all(tensor.isfinite().all() for tensor in model.policy.state_dict().values())


@pytest.mark.parametrize("frozen_by", ["rate", "requires_grad"])
def test_the_scale_of_a_frozen_critic_stays(frozen_by):
    model = make(SAC).learn(20)
    scale = model.critic.scale.item()
    model.critic_learning_rate = 0.0 if frozen_by == "rate" else None
    model.critic.requires_grad_(frozen_by == "rate")
    assert model.learn(5).critic.scale.item() == scale


@pytest.mark.parametrize(("terminates", "expected"), [(True, (1.75 + 1.5 + 1) / 3), (False, 2)])
def test_the_log_has_the_discounted_return_that_the_critic_should_find(terminates, expected):
    model = make(STD3, TransformReward(Doubling(terminates), lambda _: 1.0), gamma=0.5).learn(17)
    assert model.logger.name_to_value["train/discounted_return"] == pytest.approx(expected)


def test_the_atoms_follow_values_that_outgrow_every_episodes_return():
    env = TransformReward(Doubling(terminates=False), lambda _: -1.0)
    env = TransformObservation(env, np.zeros_like, None)  # or the last state's value is extrapolated
    rates = dict(gamma=0.95, tau=0.2, learning_rate=1e-2, policy_delay=1, train_freq=100, gradient_steps=600)
    model = make(STD3, env, policy_kwargs=dict(net_arch=[16], n_critics=1), weight_std=0, **rates).learn(100)
    batch = model._sample(16)
    model.policy.set_training_mode(False)
    assert model.critic.value(batch.obs, batch.actions).mean().item() == pytest.approx(-20, rel=0.1)


def test_the_log_shows_a_sick_critic():
    model = make(SAC, normalize_rewards=False, reward_scale=1e6, policy_delay=1).learn(16)
    model.replay_buffer.actions[:] = [1, -1, 0]
    model.train(1)
    log = model.logger.name_to_value
    assert (log["train/edge_mass"], log["train/actions_on_bound"]) == pytest.approx((1, 2 / 3))
    for name in ("actor", "critic"):
        expected = nn.utils.get_total_norm([p.grad for p in getattr(model, name).parameters()])
        assert log[f"train/{name}_gradient_norm"] == pytest.approx(expected.item(), rel=1e-5)


def test_fit_normalizer_keeps_the_function_and_the_unit_norms():
    model = make(SAC, policy_kwargs=BATCH).learn(24)
    before = copy.deepcopy(model.policy).eval()
    model.policy.fit_normalizer(OBSERVATIONS * [3, 2, 1])
    model.critic.project_weights()
    model.actor.project_weights()
    obs, actions = th.tensor(OBSERVATIONS), th.zeros(3, 3)
    outputs = [(policy.actor(obs, True), policy.critic(obs, actions)) for policy in (before, model.policy)]
    th.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="cannot be adjusted"):
        make(SAC, policy_kwargs=dict(norm="layer", weight_norm=True)).learn(18).policy.fit_normalizer(OBSERVATIONS)


def test_an_actor_with_batch_norm_is_exported(tmp_path):
    model = make(SAC).learn(24)
    export_policy(model, tmp_path / "policy.pt2")
    exported = th.export.load(tmp_path / "policy.pt2").module()(th.tensor(OBSERVATIONS))
    np.testing.assert_allclose(exported, model.predict(OBSERVATIONS, deterministic=True)[0], rtol=1e-4)


class Skip(nn.Module):
    def __init__(self, deep, linear):
        super().__init__()
        self.deep, self.linear = deep, linear

    def forward(self, x):
        return self.deep(x) + self.linear(x)


class SkipCritic(Critic):
    @classmethod
    def make_network(cls, input_dim, output_dim, net_arch, layers):
        return Skip(MLP(input_dim, net_arch, layers, output_dim), nn.Linear(input_dim, output_dim))


def test_a_users_critic_trains_and_comes_back(tmp_path):
    model = make(SAC, policy_kwargs=dict(critic_class=f"{__name__}.SkipCritic"))
    before = model.critic_target.q_networks[1].linear.weight.clone()
    model.learn(20).save(tmp_path / "model")
    target = load(tmp_path / "model").critic_target
    assert type(target) is SkipCritic and not th.equal(target.q_networks[1].linear.weight, before)


@each_algorithm
def test_batch_norm_is_an_option_that_brings_weight_norm_and_that_only_sacs_actor_shares(algorithm):
    default, model = make(algorithm), make(algorithm, policy_kwargs=BATCH).learn(17)
    assert not (batch_norms(default.policy) or default.critic.weight_norm) and default.critic.values.size == 51
    assert batch_norms(model.critic) and model.critic.weight_norm and model.critic.values.size == 51
    assert model.critic.scale != 1
    assert bool(batch_norms(model.actor)) == model.actor.weight_norm == (algorithm is SAC)


@pytest.mark.parametrize("algorithm", [SAC, STD3])
@pytest.mark.parametrize("layer_norm", [True, False])
def test_a_saved_layer_norm_keeps_its_meaning(algorithm, layer_norm, tmp_path):
    model = make(algorithm, policy_kwargs=dict(norm="layer" if layer_norm else None))
    model.policy_kwargs = dict(net_arch=[8, 8], layer_norm=layer_norm)  # as earlier releases saved it
    model.save(tmp_path / "model")
    policy = load(tmp_path / "model").policy
    for network in (policy.actor, policy.critic):
        assert any(isinstance(module, nn.LayerNorm) for module in network.modules()) == layer_norm
        assert not batch_norms(network) and not network.weight_norm


def test_a_plain_actor_learns_from_batches_of_one():
    model = make(STD3, batch_size=1)
    before = snapshot(model.actor.mu)
    assert not same(before, snapshot(model.learn(20).actor.mu))


def test_mpo_refuses_batch_norm_in_its_actor():
    with pytest.raises(ValueError, match="plain_actor=False"):
        make(MPO, policy_kwargs=dict(plain_actor=False))


def test_a_network_with_too_few_outputs_is_refused():
    model = make(STD3)
    for critic in (model.critic, model.critic_target):
        critic.q_networks[0][-1] = nn.Linear(8, 1)
    with pytest.raises(ValueError, match=r"has 1 outputs, but needs 51.*n_atoms=None"):
        model.learn(20)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(policy_kwargs=dict(norm="Batch")), "Did you mean 'batch'"),
        (dict(policy_kwargs=dict(layer_norm=True)), "Use norm='layer'"),
        (dict(policy_kwargs=dict(n_atoms=1)), "n_atoms=1"),
        (dict(policy_kwargs=dict(weight_norm="yes")), "weight_norm"),
        (dict(policy_kwargs=dict(plain_actor="no")), "plain_actor"),
        (dict(policy_kwargs=dict(critic_class=nn.Linear)), "subclass of sb3_gauss"),
        (dict(policy_kwargs=dict(critic_class="no.such.Critic")), "cannot be imported"),
        (dict(normalize_rewards="false"), "normalize_rewards"),
        (dict(batch_size=1, policy_kwargs=BATCH), "batch_size=1"),
    ],
)
def test_bad_options_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        make(SAC, **arguments)


def test_atoms_in_the_rewards_own_units_get_a_warning():
    with pytest.warns(UserWarning, match="cuts off values"):
        make(SAC, normalize_rewards=False)
