"""What each option does."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_gauss.distributions import FAMILIES, ActionDistribution
from sb3_gauss.networks.std import PARAMETERIZATIONS
from tests.envs import Fault, SpacesEnv, box, uneven_box
from tests.policies.support import (
    HEADS,
    ROLLOUT,
    assert_round_trips,
    is_finite,
    label,
    make_model,
    make_policy,
    observations,
)


class Laplace(ActionDistribution):
    """A user's family, over a torch distribution that validates its arguments."""

    def __init__(self, action_dim, *, covariance="diagonal", widen=1.0):
        super().__init__(action_dim, covariance=covariance)
        self.widen = widen

    def build(self, mean, std, shape):
        return th.distributions.Laplace(mean, self.widen * std / 2**0.5, validate_args=True)


def linears(*modules):
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]


def widths(module):
    return [layer.out_features for layer in linears(module)]


@pytest.mark.parametrize("options", HEADS, ids=label)
def test_the_std_starts_equal_everywhere_and_then_follows_its_source(options):
    model = make_model(std_init=0.3, **options)
    batch = observations(model.policy)
    np.testing.assert_array_equal(model.policy.std(batch), np.full((6, 3), 0.3, np.float32), strict=True)
    std = model.learn(ROLLOUT).policy.std(batch)
    assert (std != np.float32(0.3)).any() == (options["std_source"] != "fixed")
    assert np.ptp(std, axis=0).any() == (options["std_source"] in ("head", "tower"))
    assert np.ptp(std, axis=1).any() == (options["std_source"] != "fixed" and options["covariance"] != "isotropic")
    model.policy.set_std(0.25)
    np.testing.assert_array_equal(model.policy.std(batch), 0.25)


@pytest.mark.parametrize("parameterization", PARAMETERIZATIONS)
@pytest.mark.parametrize("bounds", [None, (0.01, 0.55)])
@pytest.mark.parametrize("options", [head for head in HEADS if head["std_source"] != "fixed"], ids=label)
def test_extreme_std_weights(options, bounds, parameterization):
    policy = make_policy(net_arch=[4], std_bounds=bounds, parameterization=parameterization, **options)
    batch = observations(policy)
    low, high = np.float32(bounds or (1e-6, FAMILIES[options["distribution"]].max_std))
    for value in (1000, -1000):
        for weight in policy.action_net.spread_net.parameters():
            weight.data.fill_(value)
        assert low <= policy.std(batch).min() <= policy.std(batch).max() <= high
        actions = policy(th.tensor(batch))[0].detach()
        _, log_prob, entropy = policy.evaluate_actions(th.tensor(batch), actions)
        gradients = th.autograd.grad((log_prob + entropy).sum(), list(policy.action_net.parameters()))
        assert all(x.isfinite().all() for x in (actions, log_prob, entropy, *gradients))


def test_std_init_and_bounds_per_dimension():
    policy = make_policy(std_init=[0.1, 0.2, 0.3], std_bounds=([0.1, 0.05, 0.01], [1, 2, 0.3]))
    for raw, expected in [(0, [0.1, 0.2, 0.3]), (-99, [0.1, 0.05, 0.01]), (99, [1, 2, 0.3])]:
        policy.action_net.spread_net.bias.data.fill_(raw)
        np.testing.assert_allclose(policy.std(observations(policy)[0]), expected, rtol=1e-6)


def test_log_std_init_is_in_the_environments_units():
    policy = make_policy(log_std_init=-3)
    samples = policy.predict(observations(policy, 1).repeat(5000, axis=0))[0]
    np.testing.assert_allclose(samples.std(0)[:2], np.exp(-3), rtol=0.05)


def test_set_std_during_a_schedule_which_then_goes_on():
    model = make_model(std_source="fixed", std_schedule=dict(final=0.2, steps=2 * ROLLOUT)).learn(2 * ROLLOUT)
    state = observations(model.policy)[0]
    model.policy.set_std([0.3, 0.6, 0.9])  # at a factor of 0.6
    np.testing.assert_allclose(model.policy.std(state), [0.3, 0.6, 0.9], rtol=1e-6)
    np.testing.assert_allclose(model.learn(ROLLOUT).policy.std(state), [0.1, 0.2, 0.3], rtol=1e-6)


def test_the_recurrent_std_follows_the_lstm_state():
    policy = make_model(RecurrentPPO, std_source="head").learn(2 * ROLLOUT).policy
    batch = observations(policy, 2)
    _, state = policy.predict(batch)
    fresh, later = policy.std(batch), policy.std(batch, state, np.array([True, False]))
    np.testing.assert_array_equal(later[0], fresh[0])
    assert (later[1] != fresh[1]).all()


@pytest.mark.parametrize(
    ("action_scale", "centre", "scale"),
    [("auto", [2, 20], [2, 10]), (None, [0, 0], [1, 1]), (3, [2, 20], [3, 3]), ([1, 5], [2, 20], [1, 5])],
)
def test_action_scale(action_scale, centre, scale):
    policy = make_policy(box([0, 10], [4, 30]), action_scale=action_scale, std_init=0.5)
    policy.action_net.mean_net[0].weight.data.zero_()
    actions, _, log_prob = (x.detach() for x in policy(th.tensor(observations(policy))))
    np.testing.assert_allclose(log_prob, stats.norm(centre, 0.5 * np.array(scale)).logpdf(actions).sum(1), atol=1e-5)


@pytest.mark.parametrize("action_scale", ["auto", None, 7])
def test_a_tanh_mean_spans_the_bounds_whatever_the_scale(action_scale):
    policy = make_policy(box([0, 10, -1], [4, 30, 1]), mean_activation="tanh", action_scale=action_scale)
    layer = policy.action_net.mean_net[0]
    layer.weight.data.zero_()
    layer.bias.data = th.tensor([-50, 50, 0.5])
    mean = policy.get_distribution(th.tensor(observations(policy, 1))).mode()
    th.testing.assert_close(mean, th.tensor([[0, 30, np.tanh(0.5)]]).float())


@pytest.mark.parametrize("sample_prob", [0, 0.3, 1])
def test_sample_prob_decides_for_each_environment(sample_prob):
    policy = make_policy(sample_prob=sample_prob)
    batch = th.tensor(observations(policy, 1)).expand(4000, -1)
    sampled = policy(batch)[0] != policy(batch, deterministic=True)[0]
    assert th.equal(sampled.any(1), sampled.all(1))
    assert sampled.float().mean().item() == pytest.approx(sample_prob, abs=0.03)


@pytest.mark.parametrize("algorithm", [PPO, TRPO, RecurrentPPO])
@pytest.mark.parametrize("distribution", [Laplace, f"{__name__}.Laplace"], ids=["class", "path"])
def test_a_users_own_family(algorithm, distribution, tmp_path):
    model = make_model(algorithm, distribution=distribution, distribution_kwargs=dict(widen=0.5)).learn(ROLLOUT)
    family = assert_round_trips(model, tmp_path).policy.action_dist
    assert (type(family).__name__, family.widen) == ("Laplace", 0.5)


def test_a_validating_family_leaves_finite_weights_under_trpo():
    model = make_model(TRPO, Fault(SpacesEnv(), "reward", np.nan, at=3), distribution=Laplace)
    with pytest.raises(ValueError, match="gradient is not finite"):
        model.learn(ROLLOUT)
    assert is_finite(model.policy)


@pytest.mark.parametrize(
    ("net_arch", "shared", "pi", "std", "vf"),
    [
        (None, [], [64, 64], [64, 64], [64, 64]),
        ([], [], [], [], []),
        ([5, 6], [], [5, 6], [5, 6], [5, 6]),
        (dict(pi=[5]), [], [5], [5], [64, 64]),
        (dict(shared=[4], pi=[5], std=[6], vf=[7]), [4], [5], [6], [7]),
    ],
)
def test_net_arch(net_arch, shared, pi, std, vf):
    policy = make_policy(net_arch=net_arch, std_source="tower")
    towers = policy.mlp_extractor, policy.action_net.trunk, policy.action_net.spread_net, policy.value_net
    assert [widths(tower) for tower in towers] == [shared, pi, [*std, 3], [*vf, 1]]


def test_actor_and_critic_both_train_the_shared_trunk():
    policy = make_policy(net_arch=dict(shared=[8]))
    values = policy.predict_values(th.tensor(observations(policy)))
    mode = policy.get_distribution(th.tensor(observations(policy))).mode()
    for output in (values, mode):
        assert th.autograd.grad(output.sum(), linears(policy.mlp_extractor)[0].weight)[0].any()


@pytest.mark.parametrize(("activation", "kind"), [("relu", nn.ReLU), ("LeakyReLU", nn.LeakyReLU), (nn.ELU, nn.ELU)])
@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_and_activation(activation, kind, layer_norm):
    policy = make_policy(net_arch=[4], activation_fn=activation, layer_norm=layer_norm)
    expected = [nn.Linear, nn.LayerNorm, kind] if layer_norm else [nn.Linear, kind]
    assert [type(layer) for layer in policy.action_net.trunk] == expected
    assert [type(layer) for layer in policy.value_net] == [*expected, nn.Linear]


@pytest.mark.parametrize(
    ("options", "hidden_std", "output_std"),
    [
        (dict(weight_init="orthogonal"), (2 / 128) ** 0.5, 128**-0.5),
        (dict(ortho_init=True), (2 / 128) ** 0.5, 128**-0.5),
        (dict(weight_init="normal"), 0.02, 0.02),
        (dict(weight_init="torch"), (3 * 128) ** -0.5, (3 * 128) ** -0.5),
        (dict(ortho_init=False), (3 * 128) ** -0.5, (3 * 128) ** -0.5),
    ],
    ids=label,
)
def test_weight_init(options, hidden_std, output_std):
    head = make_policy(net_arch=[128, 128], std_source="head", normalize_observations=False, **options).action_net
    _, hidden, mean, spread = linears(head)
    assert hidden.weight.std().item() == pytest.approx(hidden_std, rel=0.03)
    assert mean.weight.std().item() == pytest.approx(output_std / 100, rel=0.15)
    assert not spread.weight.any()
    assert not spread.bias.any()


@pytest.mark.parametrize(
    ("option", "normalized"),
    [(True, "ab"), (False, ""), (dict(keys=["b"]), "b"), (dict(frozen=True), ""), (dict(clip=0.1), "ab")],
)
@pytest.mark.parametrize("share", [True, False])
def test_normalize_observations_reaches_every_way_into_the_policy(option, normalized, share):
    space = spaces.Dict(a=box([100], [101]), b=box([200], [201]))
    model = make_model(env=SpacesEnv(space), normalize_observations=option, share_features_extractor=share)
    policy, seen = model.learn(2 * ROLLOUT).policy, []
    for extractor in {policy.pi_features_extractor, policy.vf_features_extractor}:
        extractor.register_forward_hook(lambda module, args, features: seen.append(features))
    batch = observations(policy)
    tensors = policy.obs_to_tensor(batch)[0]
    policy.predict(batch)
    policy.std(batch)
    policy.predict_values(tensors)
    policy.evaluate_actions(tensors, policy(tensors)[0])
    assert len(seen) == (5 if share else 7)
    assert all(th.equal(features, seen[0]) for features in seen)
    limit = 0.1 if option == dict(clip=0.1) else 10
    assert (seen[0].abs() <= limit).all(0).tolist() == [key in normalized for key in "ab"]


@pytest.mark.parametrize("space", [uneven_box(), spaces.Discrete(3), spaces.MultiBinary(2)], ids=str)
def test_the_stock_preset_is_sb3s_mlp_policy(space):
    ours = make_policy(space, preset="stock")
    stock = ActorCriticPolicy(ours.observation_space, space, lambda _: 1e-3)
    assert sum(p.numel() for p in ours.parameters()) == sum(p.numel() for p in stock.parameters())
    theirs = linears(stock.mlp_extractor.policy_net, stock.action_net, stock.mlp_extractor.value_net, stock.value_net)
    for layer, source in zip(linears(ours.action_net, ours.value_net), theirs, strict=True):
        th.testing.assert_close(layer.weight.norm(), source.weight.norm())  # the same gain
        layer.load_state_dict(source.state_dict())
    if isinstance(space, spaces.Box):
        stock.log_std.data = th.tensor([-1.0, 0.0, 0.5])
        ours.action_net.spread_net.bias.data.copy_(stock.log_std)
    batch = th.tensor(observations(ours))
    actions = stock(batch)[0].detach()
    th.testing.assert_close(ours.evaluate_actions(batch, actions), stock.evaluate_actions(batch, actions))
    th.testing.assert_close(ours(batch, deterministic=True), stock(batch, deterministic=True))


@pytest.mark.parametrize(("preset", "parameterization"), [("wide", "log_std"), ("wide_log_var", "log_var")])
def test_the_wide_presets(preset, parameterization):
    policy = make_policy(preset=preset, weight_init="torch")  # an orthogonal 4096 x 2048 matrix takes seconds
    head, std = policy.action_net, policy.action_net.std.options
    assert [widths(head.trunk), widths(head.spread_net)] == [[1024, 512], [1024, 512, 3]]
    assert widths(policy.value_net) == [4096, 2048, 1]
    assert [type(layer) for layer in head.trunk[:3]] == [nn.Linear, nn.LayerNorm, nn.ReLU]
    assert (std.parameterization, std.low[0], std.high[0]) == (parameterization, 1e-5, 1)


def test_explicit_options_override_a_preset():
    policy = make_policy(preset="wide_log_var", net_arch=[128], std_source="head")
    assert widths(policy.action_net) == [128, 3, 3]
    assert linears(policy.action_net)[0].weight.std().item() == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize(
    ("options", "std"),
    [
        (dict(std_bounds=(0.01, 0.2)), 0.2),
        (dict(preset="stock", distribution="beta"), 0.577),
        (dict(preset="wide", distribution="beta", net_arch=[4]), 0.5),
    ],
)
def test_a_default_yields_to_an_explicit_option(options, std):
    policy = make_policy(**options)
    np.testing.assert_allclose(policy.std(observations(policy)), std, rtol=1e-6)


def test_adam_is_fused_and_keeps_sb3s_eps():
    defaults = make_policy(optimizer_kwargs=dict(weight_decay=0.1)).optimizer.defaults
    assert (defaults["fused"], defaults["eps"], defaults["weight_decay"]) == (True, 1e-5, 0.1)
    assert make_policy(optimizer_kwargs=dict(eps=1e-3)).optimizer.defaults["eps"] == 1e-3
    assert isinstance(make_model(A2C).policy.optimizer, th.optim.RMSprop)


def test_the_users_options_are_not_changed():
    options = dict(net_arch=dict(pi=[4]), optimizer_kwargs={}, normalize_observations={}, features_extractor_kwargs={})
    original = copy.deepcopy(options)
    make_model(**options)
    assert options == original
