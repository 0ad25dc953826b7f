"""A name that SB3 has means what it means there, and torch's ways of changing a network work."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, TQC, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from torch import nn

from sb3_gauss import MPO, STD3, GaussPolicy, RecurrentGaussPolicy
from tests.algorithms.off_policy.support import ALGORITHMS as OFF_POLICY
from tests.algorithms.off_policy.support import make
from tests.envs import SpacesEnv
from tests.policies.support import (
    ALGORITHMS,
    ROLLOUT,
    SHAPES,
    assert_round_trips,
    is_finite,
    label,
    make_model,
    observations,
)

OBSERVATION = np.array([0.1, 2, 101], np.float32)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("source", ["head", "tower"])
def test_a_hook_on_any_layer_or_on_action_net_is_called(algorithm, source):
    model, called = make_model(algorithm, std_source=source), set()
    modules = {model.policy.action_net, *(m for m in model.policy.modules() if isinstance(m, nn.Linear))}
    for module in modules:
        module.register_forward_hook(lambda module, *_: called.add(module))
    model.learn(ROLLOUT)
    assert called == modules


def test_a_replaced_last_layer_is_trained_and_loads_as_it_acts(tmp_path):
    model = make_model()
    layer = model.policy.action_net.mean_net[-1] = nn.Linear(8, 3)
    model.policy.optimizer = th.optim.Adam(model.policy.parameters())
    before = layer.weight.clone()
    assert_round_trips(model.learn(2 * ROLLOUT), tmp_path)
    assert not th.equal(layer.weight, before)


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_on_every_layer_trains(wrap):
    model = make_model()
    model.policy.fit_normalizer(observations(model.policy))
    for layer in [m for m in model.policy.modules() if isinstance(m, nn.Linear)]:
        wrap(layer)
    before = [p.clone() for p in model.policy.parameters()]
    assert is_finite(model.learn(2 * ROLLOUT).policy)
    assert not any(map(th.equal, before, model.policy.parameters()))


def test_a_replaced_extractor_gets_normalised_observations_once():
    policy = make_model().learn(2 * ROLLOUT).policy
    batch = th.tensor(observations(policy))
    expected = policy.extract_features(batch)
    for extractor in (nn.Sequential(policy.features_extractor), nn.Flatten()):
        policy.features_extractor = extractor
        assert th.equal(policy.extract_features(batch), expected)


def test_autocast_can_be_entered_in_mid_run():
    model = make_model().learn(ROLLOUT)
    before = model.policy.parameters_to_vector()
    with th.autocast("cpu", cache_enabled=False):  # torch 2.8 would reuse the rollout's casts, which have no gradient
        model.learn(2 * ROLLOUT)
    assert is_finite(model.policy) and (model.policy.parameters_to_vector() != before).mean() > 0.5


def assign_data(policy, value):
    policy.log_std.data = th.full((3,), value)


def subtract(policy, value):
    with th.no_grad():
        policy.log_std -= policy.log_std - value


def by_element(policy, value):
    for index in range(3):
        policy.log_std.data[index] = value


WRITES = {
    "clamp": lambda policy, value: policy.log_std.data.clamp_(max=value),
    "view": lambda policy, value: policy.log_std.detach()[:].fill_(value),
    "init": lambda policy, value: nn.init.constant_(policy.log_std, value),
    "parameter": lambda policy, value: setattr(policy, "log_std", nn.Parameter(th.full((3,), value))),
    "out": lambda policy, value: th.clamp(policy.log_std, max=value, out=policy.log_std.data),
    "data": assign_data,
    "subtract": subtract,
    "element": by_element,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize(
    "options",
    [{}, dict(parameterization="softplus", distribution="student_t"), dict(std_schedule=dict(final=0.5, steps=8))],
    ids=["default", "softplus", "schedule"],
)
def test_writing_log_std_sets_a_global_std_which_goes_on_learning(write, options):
    model = make_model(**options).learn(2 * ROLLOUT)
    write(model.policy, -3.0)
    np.testing.assert_allclose(model.policy.std(OBSERVATION), np.exp(-3), rtol=1e-5)
    assert 1e-4 < (model.learn(ROLLOUT).policy.log_std + 3).abs().max() < 0.1


@pytest.mark.parametrize("write", [*WRITES.values(), lambda policy, _: policy.log_std.requires_grad_(False)])
@pytest.mark.parametrize("source", ["fixed", "head", "tower"])
def test_writing_log_std_of_another_source_names_set_std(write, source):
    with pytest.raises(ValueError, match="set_std"):
        write(make_model(std_source=source).policy, -3.0)


@pytest.mark.parametrize(
    "freeze",
    [
        lambda policy: setattr(policy.log_std, "requires_grad", False),
        lambda policy: policy.log_std.requires_grad_(False),
        lambda policy: setattr(policy, "log_std", nn.Parameter(th.full((3,), 0.5).log(), requires_grad=False)),
    ],
)
def test_log_std_can_be_frozen(freeze):
    model = make_model()
    assert model.policy.log_std.requires_grad
    freeze(model.policy)
    assert not model.policy.log_std.requires_grad
    np.testing.assert_allclose(model.learn(2 * ROLLOUT).policy.std(OBSERVATION), 0.5, rtol=1e-6)


def test_a_hook_on_log_std_sees_its_gradient_and_a_detached_view_does_not_freeze_it():
    model = make_model()
    model.policy.log_std.detach().requires_grad_(False)
    assert model.policy.log_std.requires_grad
    model.policy.log_std.register_hook(th.zeros_like)
    np.testing.assert_allclose(model.learn(ROLLOUT).policy.std(OBSERVATION), 0.5, rtol=1e-6)


@pytest.mark.parametrize("rate", [1, 0.3])
def test_log_std_stays_live_within_its_bounds_and_has_a_gradient(rate):
    model = make_model(std_bounds=(0.1, 1), std_rate=rate)
    held, copied = model.policy.log_std.data, copy.deepcopy(model.policy.log_std)
    now = model.learn(ROLLOUT).policy.std(OBSERVATION)
    np.testing.assert_allclose(held.clamp_(min=-5).exp(), now, rtol=1e-6)
    np.testing.assert_allclose(copied.exp(), 0.5, rtol=1e-6)
    model.policy.zero_grad()
    model.policy.log_std.sum().backward()
    np.testing.assert_allclose(model.policy.log_std.grad, rate, rtol=1e-5)
    held.fill_(-20)
    np.testing.assert_allclose(model.policy.std(OBSERVATION), 0.1, rtol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        held.numpy()[0] = 0


@pytest.mark.parametrize("options", SHAPES, ids=label)
def test_chaining_the_parts_as_exporters_do_gives_the_deterministic_action(options):
    policy = make_model(**options).learn(2 * ROLLOUT).policy
    batch = observations(policy)
    actions = policy.action_net(policy.mlp_extractor(policy.features_extractor(th.tensor(batch)))[0])
    space = policy.action_space
    np.testing.assert_array_equal(
        actions.detach().numpy().clip(space.low, space.high), policy.predict(batch, deterministic=True)[0]
    )


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, *OFF_POLICY])
@pytest.mark.parametrize("noise", [th.rand_like, lambda x: x + th.randn_like(x), lambda x: -x])
def test_a_state_dict_of_random_numbers_loads_and_acts_finitely(algorithm, noise):
    model = (make if algorithm in OFF_POLICY else make_model)(algorithm).learn(20)
    model.policy.load_state_dict({name: noise(value) for name, value in model.policy.state_dict().items()})
    assert np.isfinite(model.predict(observations(model.policy))[0]).all()
    assert is_finite(model.learn(20).policy)


def test_net_arch_may_be_a_dict_in_a_list():
    assert (
        make_model(net_arch=[dict(pi=[5], vf=[7])]).policy.net_arch
        == make_model(net_arch=dict(pi=[5], vf=[7])).policy.net_arch
    )


@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        *((algorithm, GaussPolicy) for algorithm in (SAC, TD3, TQC, DQN, ARS, RecurrentPPO, MPO)),
        *((algorithm, RecurrentGaussPolicy) for algorithm in (PPO, A2C, SAC)),
        *((algorithm, STD3.policy_aliases["MlpPolicy"]) for algorithm in (PPO, TD3, MPO)),
        (SAC, MPO.policy_aliases["MlpPolicy"]),
    ],
)
def test_a_wrong_pairing_says_what_to_use(algorithm, policy):
    env = SpacesEnv(action_space=spaces.Discrete(2) if algorithm is DQN else None)
    with pytest.raises(ValueError, match=r"Use .*'MlpPolicy'"):
        algorithm(policy, env).learn(1)
    assert not env.actions
