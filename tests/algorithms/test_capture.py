"""A replayed gradient computation is the eager one, and is used only where it can be."""

import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import MPO, STD3
from sb3_gauss.algorithms import capture
from sb3_gauss.algorithms.capture import Captured
from tests.algorithms.support import ALGORITHMS, camera_space, make
from tests.envs import SpacesEnv, box


def replayed(model):
    return [captured._replay is not None for captured in (model._captured or {}).values()]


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
    th.testing.assert_close(fast.policy.state_dict(), eager.policy.state_dict(), rtol=0, atol=1e-5)
    assert fast.logger.name_to_value == pytest.approx(eager.logger.name_to_value, rel=1e-3, abs=1e-5)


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

    captured = Captured(gradients, [weight])
    for value in range(2 * capture.EAGER_CALLS):
        captured(th.tensor([float(value)]), settings=())
        assert weight.grad.item() == 2 * value
