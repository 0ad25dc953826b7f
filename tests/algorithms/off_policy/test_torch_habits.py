"""Whatever works on SB3's modules works on ours, compiled or not."""

import copy
import subprocess
import sys

import pytest
import torch as th
from torch import nn
from torch.nn.utils import parametrizations, prune

from sb3_gauss import MPO, STD3, load
from tests.algorithms.off_policy.support import SCALAR, camera_space, each_algorithm, is_finite, make, same, snapshot
from tests.envs import SpacesEnv

SMALL = dict(net_arch=[4], n_critics=1, norm=None, activation_fn=nn.LeakyReLU)


def go_on(model, steps=4):
    return model.learn(steps, reset_num_timesteps=False)


@each_algorithm
def test_hooks_on_the_critic_and_on_every_layer_are_called(algorithm):
    model, called = make(algorithm).learn(18), set()
    layers = [module for module in model.policy.modules() if isinstance(module, nn.Linear)]
    modules = {model.actor, model.critic, model.critic_target, *layers}
    for module in modules:
        module.register_forward_hook(lambda module, *_: called.add(module))
    go_on(model)
    assert called == modules


@each_algorithm
def test_networks_learn_in_train_mode_and_act_in_eval_mode(algorithm):
    model, modes = make(algorithm, policy_kwargs=dict(norm="layer")), set()
    for name in ("actor", "critic", "critic_target"):
        layer = next(m for m in getattr(model, name).modules() if isinstance(m, nn.LayerNorm))
        layer.register_forward_hook(lambda m, inputs, _, name=name: modes.add((name, len(inputs[0]) > 1, m.training)))
    model.learn(20)
    assert modes == {
        ("actor", False, False),
        ("actor", True, True),
        ("critic", True, True),
        ("critic_target", True, False),
    }


@each_algorithm
@pytest.mark.parametrize(
    "wrap", [nn.utils.spectral_norm, parametrizations.spectral_norm, lambda x: prune.l1_unstructured(x, "weight", 0.5)]
)
def test_a_layer_with_a_computed_weight_trains(algorithm, wrap):
    model = make(algorithm)
    layers = [wrap(critic.q_networks[0][3]) for critic in (model.critic, model.critic_target)]
    before = [[p.clone() for p in layer.parameters()] for layer in layers]
    assert is_finite(model.learn(20))
    for layer, old in zip(layers, before, strict=True):
        assert not any(map(th.equal, layer.parameters(), old))


def test_a_change_to_an_online_network_alone_names_the_target():
    model = make(STD3)
    model.critic.q_networks[0].append(nn.Linear(51, 51))
    with pytest.raises(ValueError, match="same change to the target"):
        model.learn(20)


def test_a_gradient_penalty_on_the_critic_has_autograds_value():
    model = make(STD3, policy_kwargs=dict(SCALAR, normalize_observations=False))
    reference = nn.Sequential(*copy.deepcopy(list(model.critic.q_networks[0])))
    obs, actions = th.randn(256, 3), th.randn(256, 3, requires_grad=True)

    def gradient(values, network):
        (slope,) = th.autograd.grad(values.sum(), actions, create_graph=True)
        return th.autograd.grad(slope.square().sum(), network[0].weight)[0]

    found = gradient(model.critic(obs, actions)[0], model.critic.q_networks[0])
    assert found.any()
    th.testing.assert_close(found, gradient(reference(th.cat([obs, actions], 1)), reference))


@each_algorithm
@pytest.mark.parametrize("shared", [False, True])
def test_q1_forward_has_the_gradient_of_the_first_estimate(algorithm, shared):
    critic = make(algorithm, policy_kwargs=dict(share_features_extractor=shared)).learn(20).critic
    obs, actions = th.tensor([[0.1, 2.0, 101.0]] * 32, requires_grad=True), th.zeros(32, 3)
    found, expected = (
        th.autograd.grad(q.sum(), obs)[0] for q in (critic.q1_forward(obs, actions), critic(obs, actions)[0])
    )
    assert expected.any() and th.equal(found, expected)


@each_algorithm
def test_a_copy_of_the_critic_as_its_target_sees_the_same_statistics(algorithm):
    model = make(algorithm).learn(18)
    model.policy.critic_target = copy.deepcopy(model.critic)
    obs = th.tensor([[0.1, 2.0, 101.0]])
    before = model.critic_target.features(obs)
    go_on(model, 10)
    assert th.equal(model.critic_target.features(obs), model.critic.features(obs))
    assert not th.equal(model.critic_target.features(obs), before)


@each_algorithm
def test_autocast_can_be_entered_in_mid_run(algorithm):
    model = make(algorithm).learn(20)
    before = snapshot(model.actor)
    with th.autocast("cpu"):
        inside = go_on(model).predict([0.1, 2.0, 101.0], deterministic=True)[0]
    assert is_finite(model) and not same(before, snapshot(model.actor))
    with th.autocast("cpu"):  # a new context has no stale casts of the weights
        assert (model.predict([0.1, 2.0, 101.0], deterministic=True)[0] == inside).all()


def new_target(model):
    model.policy.critic_target = copy.deepcopy(model.critic)


def new_tensors(model):
    model.actor_target.load_state_dict({name: 0.5 * x for name, x in snapshot(model.actor).items()}, assign=True)


def new_storage(model):
    model.policy.load_from_vector(0.5 * model.policy.parameters_to_vector())


def new_layer(model):
    model.actor.mu[2] = nn.Linear(4, 3)
    model.actor.optimizer = th.optim.Adam(model.actor.parameters(), fused=True)


def new_optimizer(model):
    model.actor.optimizer = th.optim.SGD(list(model.actor.parameters())[::-1], lr=0.1)


def hooked_optimizer(model):
    model.critic.optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(model.critic.parameters(), 1e-9))


def appended_module(model):
    model.critic.q_networks[0].append(nn.Tanh())


def new_attribute(model):
    model.critic.q_networks[0][1].negative_slope = 0.9


def new_hook(model):
    model.actor_target.mu[2].register_forward_hook(lambda module, inputs, output: output + 2)


def method_of_a_module(model):
    model.actor_target.forward = lambda obs: th.ones(16, 3)


def method_of_the_model(model):
    model.next_actions = lambda obs: th.ones(16, 3)


def frozen_layer(model):
    model.critic.q_networks[0][0].requires_grad_(False)


def new_arguments(model):
    model.tau, model.gamma, model.reward_scale = 0.5, 0.1, 3.0


def spectral_norm(model):
    for critic in (model.critic, model.critic_target):
        parametrizations.spectral_norm(critic.q_networks[0][0])


CHANGES = [new_target, new_tensors, new_storage, new_layer, new_optimizer, hooked_optimizer, appended_module]
CHANGES += [
    new_attribute,
    new_hook,
    method_of_a_module,
    method_of_the_model,
    frozen_layer,
    new_arguments,
    spectral_norm,
]


GUARDED = [new_optimizer, hooked_optimizer, new_hook, method_of_a_module, method_of_the_model, spectral_norm]


def run_with(change, compile, by_callback):
    model = make(STD3, policy_delay=1, weight_std=0, learning_rate=0.01, policy_kwargs=SMALL, compile=compile)
    if by_callback:
        return model.learn(21, lambda *_: (model.num_timesteps == 19 and change(model)) or True)
    change(model.learn(18))
    return go_on(model, 3)


@pytest.mark.parametrize(("change", "by_callback"), [(change, index % 2) for index, change in enumerate(CHANGES)])
def test_a_change_in_mid_run_takes_effect_in_a_compiled_step(change, by_callback, traced):
    compiled, plain, unchanged = (run_with(*x, by_callback) for x in ((change, True), (change, False), (id, False)))
    assert compiled.compiled and compiled._trainer.has_only_known_code == (change not in GUARDED)
    th.testing.assert_close(compiled.policy.state_dict(), plain.policy.state_dict(), rtol=1e-4, atol=1e-5)
    assert abs(plain.policy.parameters_to_vector() - unchanged.policy.parameters_to_vector()).max() > 1e-4


def test_a_module_that_is_appended_to_the_cnn_runs_in_every_later_update(traced):
    class Counting(nn.Module):
        def forward(self, x):
            calls.append(1)
            return x

    options, calls = dict(SMALL, features_extractor_kwargs=dict(features_dim=4)), []
    model = make(STD3, SpacesEnv(camera_space()), "CnnPolicy", options, buffer_size=50, policy_delay=100, compile=True)
    model.learn(18).critic.features_extractor.cnn.append(Counting())
    assert go_on(model, 3).compiled and len(calls) == 3


def test_autocast_can_be_entered_in_a_compiled_run(traced):
    model = make(STD3, policy_kwargs=SMALL, weight_std=0, compile=True).learn(18)
    with th.autocast("cpu"):
        assert is_finite(go_on(model)) and model.compiled


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_on_a_parameter_runs_at_every_update(register, traced):
    model, calls = make(STD3, policy_kwargs=SMALL, policy_delay=100), []
    model._plan_updates(1e6)
    assert model.learn(18).compiled
    getattr(next(model.critic.parameters()), register)(calls.append)
    with pytest.warns(UserWarning, match="gradient hook"):
        assert not go_on(model).compiled
    assert len(calls) == 4


@each_algorithm
def test_an_actor_predicts_saves_and_loads_alone_as_td3s_does(algorithm, tmp_path):
    model, obs = make(algorithm).learn(20), [0.1, 2.0, 101.0]
    model.actor.save(tmp_path / "actor")
    model.critic.save(tmp_path / "critic")
    for actor in (model.actor, type(model.actor).load(tmp_path / "actor", "cpu")):
        assert (actor.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]).all()
    inputs = th.tensor([obs]), th.zeros(1, 3)
    th.testing.assert_close(type(model.critic).load(tmp_path / "critic", "cpu")(*inputs), model.critic(*inputs))


def test_a_model_that_was_saved_with_a_value_out_of_range_opens(tmp_path):
    model = make(MPO)
    model.tau, model.gamma = 0, 1.001
    model.learn(20).save(tmp_path / "model")
    with pytest.warns(UserWarning, match=r"gamma=1\.001"):
        assert same(snapshot(load(tmp_path / "model").policy), snapshot(model.policy))


PEAK = """
import resource, sys, numpy as np, gymnasium as gym, stable_baselines3, sb3_gauss
from tests.envs import SpacesEnv, box
image = sys.argv[2] == "CnnPolicy"
space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8) if image else box([-1] * 17, [1] * 17)
algorithm = getattr(*((stable_baselines3, sys.argv[1][6:]) if "stock" in sys.argv[1] else (sb3_gauss, sys.argv[1])))
options = dict(buffer_size=20, learning_starts=10, device="cpu")
if not image:  # images have the default batch sizes, at which both critics read 256 rows at once
    options["batch_size"] = 2560
if sys.argv[1] == "MPO":  # with networks like stock's, what is left to compare is the memory of the sampled actions
    options["policy_kwargs"] = dict(net_arch=[256, 256], norm="layer", n_atoms=None, n_critics=1)
model = algorithm(sys.argv[2], SpacesEnv(space, box([-1] * 6, [1] * 6)), **options)
assert model.learn(12)._n_updates == 2
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("ours", "stock", "policy"), [("STD3", "stock TD3", "CnnPolicy"), ("MPO", "stock SAC", "MlpPolicy")]
)
def test_the_peak_memory_is_within_a_tenth_of_stock(ours, stock, policy):
    def peak(name):
        return int(subprocess.run([sys.executable, "-c", PEAK, name, policy], check=True, capture_output=True).stdout)

    assert peak(ours) < 1.1 * peak(stock)
