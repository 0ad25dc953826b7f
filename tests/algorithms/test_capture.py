"""A replayed gradient computation is the eager one, and is used only where it can be."""

import copy
import pickle

import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import MPO, STD3
from sb3_gauss.algorithms import capture
from sb3_gauss.algorithms.capture import Captured
from tests.algorithms.support import ALGORITHMS, camera_space, make, same, snapshot
from tests.envs import SpacesEnv, box


def replayed(model, names=("_critic_gradients", "_actor_gradients")):
    return [model._captured[name]._replay is not None for name in names] if model._captured else []


def camera_and_state():
    env = SpacesEnv(spaces.Dict(camera=camera_space(), state=box([0, 0], [1, 9])))
    return dict(
        env=env, policy="MultiInputPolicy", policy_kwargs=dict(features_extractor_kwargs=dict(cnn_output_dim=4))
    )


def meddle(local, _):
    """Change, in mid-run, each kind of thing that a recording could have frozen."""
    model = local["self"]
    if model.num_timesteps == 42:
        model.reward_scale = 3.0
        model.policy.load_from_vector(0.9 * model.policy.parameters_to_vector())
    if model.num_timesteps == 56:
        next(model.actor.parameters()).requires_grad_(False)
    return True


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *((algorithm, dict) for algorithm in ALGORITHMS),
        (MPO, lambda: dict(policy_kwargs=dict(covariance="full", std_schedule=dict(final=0.5, steps=80)))),
        (MPO, lambda: dict(env=SpacesEnv(action_space=spaces.Discrete(3)))),
        (STD3, lambda: dict(policy_kwargs=dict(activation_fn="tanh"), target_policy_noise=0.2)),
        (STD3, camera_and_state),
    ],
)
def test_a_run_is_the_same_with_and_without_replay(algorithm, options, monkeypatch):
    def run():
        return make(algorithm, learning_rate=lambda left: 1e-3 * (left + 0.1), **options()).learn(80, meddle)

    fast = run()
    monkeypatch.setattr(capture, "EAGER_CALLS", 0)
    eager = run()
    assert (replayed(fast), replayed(eager)) == ([True, True], [False, False])
    assert replayed(fast, ["_act"]) == [isinstance(fast.action_space, spaces.Box)]
    th.testing.assert_close(fast.policy.state_dict(), eager.policy.state_dict(), rtol=0, atol=1e-5)
    assert fast.logger.name_to_value == pytest.approx(eager.logger.name_to_value, rel=1e-3, abs=1e-5)


def new_target(model):
    model.policy.critic_target = copy.deepcopy(model.critic).requires_grad_(False)


def new_tensors(model):
    model.actor_target.load_state_dict(
        {name: 0.5 * value for name, value in snapshot(model.actor).items()}, assign=True
    )


def new_storage(model):
    parameters = list(model.critic.parameters())
    th.nn.utils.vector_to_parameters(0.5 * th.nn.utils.parameters_to_vector(parameters), parameters)


def new_optimizer(model):
    model.actor.optimizer = th.optim.SGD(list(model.actor.parameters())[::-1], lr=0.1)


def new_slope(model):
    model.critic.q_networks[0].layers[2].negative_slope = 0.9


def new_hook(model):
    model.actor_target.register_forward_hook(lambda module, inputs, actions: actions + 0.5)


def new_buffer(model):
    model.replay_buffer.observations = model.replay_buffer.observations.astype("float64")


@pytest.mark.parametrize(
    "change", [new_target, new_tensors, new_storage, new_optimizer, new_slope, new_hook, new_buffer]
)
def test_a_recording_does_not_outlive_a_change_to_the_networks(change, monkeypatch):
    def run():
        model = make(STD3, policy_delay=1, policy_kwargs=dict(activation_fn=th.nn.LeakyReLU))
        return model.learn(32, lambda *_: model.num_timesteps != 29 or not change(model))

    fast = run()
    monkeypatch.setattr(capture, "EAGER_CALLS", 0)
    th.testing.assert_close(fast.policy.state_dict(), run().policy.state_dict(), rtol=0, atol=1e-6)


def test_a_recording_serves_the_next_learn_unless_an_attribute_has_changed():
    model = make(STD3, policy_delay=1).learn(28)
    assert replayed(model.learn(1, reset_num_timesteps=False)) == [True, True]
    model.critic.normalize_images = False
    assert replayed(model.learn(1, reset_num_timesteps=False)) == [False, False]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_its_own_weights(duplicate):
    model = make(MPO).learn(28)
    twin = duplicate(model)
    for each in (twin, model):
        each.set_random_seed(1)
        each.train(gradient_steps=3)
    th.testing.assert_close(twin.policy.state_dict(), model.policy.state_dict(), rtol=0, atol=1e-6)


def test_a_hook_changes_the_critics_gradient():
    model = make(STD3)
    for parameter in model.critic.parameters():
        parameter.register_hook(th.zeros_like)
    before = snapshot(model.critic)
    assert same(before, snapshot(model.learn(30).critic))


def test_a_users_own_classes_and_hooks_run_at_every_update():
    calls = []

    class Counting(th.nn.ReLU):
        def forward(self, x):
            calls.append(len(x))
            return super().forward(x)

    class Subclass(STD3):
        pass

    assert not replayed(make(Subclass).learn(50))
    make(STD3, policy_kwargs=dict(activation_fn=Counting, net_arch=dict(pi=[], qf=[4]), n_critics=1)).learn(56)
    assert len(calls) == 40 * 2 + 20

    model, gradients = make(STD3), []
    next(model.actor.parameters()).register_hook(gradients.append)
    model.learn(56)
    assert len(gradients) == 20


@pytest.mark.parametrize("hidden", [lambda x: x.sum().item(), lambda x: th.from_numpy(x.numpy())])
def test_what_a_recording_cannot_follow_stays_eager(hidden):
    weight = th.ones(1, requires_grad=True)

    def gradients(x):
        weight.grad = None
        (weight * hidden(2 * x)).sum().backward()
        return {}

    captured = Captured()
    for value in range(2 * capture.EAGER_CALLS):
        captured(gradients, th.tensor([float(value)]), [weight], settings=())
        assert weight.grad.item() == 2 * value


def test_a_replay_goes_by_the_keys_of_a_dict_not_their_order():
    captured, one, two = Captured(), th.ones(2), th.full((2,), 3.0)
    for inputs in [dict(a=one, b=two)] * capture.EAGER_CALLS + [dict(b=two, a=one)]:
        assert captured(lambda x: {"y": x["a"] - x["b"]}, inputs, [], None)["y"].tolist() == [-2, -2]
    assert captured._replay is not None


def test_a_torch_without_the_private_names_trains_without_replay(monkeypatch):
    reference = make(STD3).learn(40)
    monkeypatch.delattr(th._C, "_AutoDispatchBelowADInplaceOrView")
    model = make(STD3).learn(40)
    assert all(replayed(reference)) and replayed(reference) and not replayed(model)
    assert same(snapshot(model.policy), snapshot(reference.policy))
