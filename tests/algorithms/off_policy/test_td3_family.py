"""STD3, D2TD3 and NASTD3 against stock TD3, closed forms and quadrature."""

import numpy as np
import pytest
import torch as th
from scipy import integrate, stats
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger

import sb3_gauss
from sb3_gauss import D2TD3, NASTD3, STD3
from tests.algorithms.off_policy.support import Bandit, make, same, snapshot
from tests.envs import SpacesEnv, box

PLAIN = dict(activation_fn="relu", norm=None, n_atoms=None, normalize_observations=False)


@pytest.mark.parametrize(("optimizer", "rate"), [(th.optim.SGD, 0.05), (th.optim.Adam, 1e-3)])
@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("name", ["TD3", "STD3"])
def test_td3_and_std3_without_weight_noise_are_sb3s_td3(name, optimizer, rate, n_steps):
    shared = dict(learning_rate=rate, learning_starts=64, batch_size=32, tau=0.1, n_steps=n_steps)
    options = dict(net_arch=[16, 12], optimizer_class=optimizer)
    stock = make(TD3, SpacesEnv(box([-1] * 3, [1] * 3)), policy_kwargs=options, **shared).learn(64)
    as_td3 = dict(actor_averaging=0, recency=0, saturation_coef=0) | (
        dict(weight_std=0, target_policy_noise=0.2) if name == "STD3" else {}
    )
    ours = make(getattr(sb3_gauss, name), stock.env, policy_kwargs=options | PLAIN, **as_td3, **shared)
    ours.replay_buffer = stock.replay_buffer
    ours.set_logger(Logger(None, []))

    names = ("actor", "critic", "actor_target", "critic_target")
    ours_parameters, stock_parameters = ([p for n in names for p in getattr(m, n).parameters()] for m in (ours, stock))
    start = [parameter.detach().clone() for parameter in stock_parameters]
    for parameter, value in zip(ours_parameters, start, strict=True):
        parameter.data.copy_(value)
    for model in (ours, stock):
        model.set_random_seed(5)
        model.train(gradient_steps=10, batch_size=32)

    th.testing.assert_close(ours_parameters, stock_parameters, rtol=0, atol=1e-5)
    assert min((now - then).abs().max() for now, then in zip(stock_parameters, start, strict=True)) > 2e-5


def linear_actor(algorithm, saturation_coef=0, **kwargs):
    """Return a model whose action is tanh(0.8 * observation + 0.3), and whose Q_1 is twice the action."""
    env = SpacesEnv(box([-1], [1]), box([-1], [1]))
    model = make(algorithm, env, policy_kwargs=dict(PLAIN, net_arch=[]), saturation_coef=saturation_coef, **kwargs)
    for tower, values in ((model.actor.mu, ([[0.8]], [0.3])), (model.critic.q_networks[0], ([[0.0, 2.0]], [0.0]))):
        for weight, value in zip(list(tower.parameters()), values, strict=True):
            weight.data.copy_(th.tensor(value))
    return model


@pytest.mark.parametrize("before_tanh", [-6.0, 0.3, 6.0])
def test_the_penalty_pulls_on_a_saturated_action_as_on_the_input_of_its_tanh(before_tanh):
    model = linear_actor(sb3_gauss.TD3, saturation_coef=0.01)
    model.actor_loss(th.tensor([[(before_tanh - 0.3) / 0.8]]))[0].backward()
    expected = 0.01 * 2 * before_tanh - 2 / np.cosh(before_tanh) ** 2
    assert list(model.actor.mu.parameters())[1].grad.item() == pytest.approx(expected, rel=0.01)


def test_an_action_exactly_on_a_bound_has_a_finite_loss_and_gradient():
    model = linear_actor(sb3_gauss.TD3, saturation_coef=0.01)
    loss = model.actor_loss(th.tensor([[-100.0], [100.0]]))[0]
    assert all(x.isfinite().all() for x in (loss, *th.autograd.grad(loss, list(model.actor.mu.parameters()))))


def test_std3s_gradient_approaches_that_of_the_smoothed_objective():
    model = linear_actor(STD3, weight_std=0.7, n_weight_samples=4000, batch_size=4000)
    model.actor_loss(th.ones(4000, 1))[0].backward()

    def objective(bias):  # the noise of weight and bias add up in the tanh's argument
        return integrate.quad(lambda z: 2 * np.tanh(z) * stats.norm.pdf(z, 0.8 + bias, 0.7 * 2**0.5), -10, 10)[0]

    slope = (objective(0.301) - objective(0.299)) / 0.002
    assert -list(model.actor.mu.parameters())[1].grad.item() == pytest.approx(slope, abs=0.035)
    assert abs(slope - 2 / np.cosh(1.1) ** 2) > 0.1  # far from the gradient without smoothing


def test_d2td3s_gradients_have_their_closed_form():
    model = linear_actor(D2TD3, weight_std=0.2)
    observations = th.linspace(-1, 1, 16).unsqueeze(1)
    th.manual_seed(0)
    noise = th.randn(2).numpy()
    th.manual_seed(0)
    model.actor_loss(observations)[0].backward()

    weight, bias = np.array([0.8, 0.3]) + 0.2 * noise
    x = observations.numpy().ravel()
    slope = -2 / np.cosh(weight * x + bias) ** 2
    g = np.array([(slope * x).mean(), slope.mean()])
    np.testing.assert_allclose([w.grad.item() for w in list(model.actor.mu.parameters())], g, rtol=1e-4)
    np.testing.assert_allclose(model.actor.log_weight_std.grad, g * noise * 0.2, rtol=1e-4)


@pytest.mark.parametrize("smooth_target", [True, False])
def test_d2td3_draws_the_targets_weights_if_asked(smooth_target):
    model = make(D2TD3, smooth_target=smooth_target)
    assert th.equal(*(model.next_actions(th.ones(16, 3)) for _ in range(2))) != smooth_target


def test_d2td3s_stds_stay_within_their_bounds():
    std = make(D2TD3, weight_std=0.4, learning_rate=1.0).learn(24).actor.log_weight_std.exp()
    assert std.max().item() == pytest.approx(0.5)


@pytest.mark.parametrize("algorithm", [STD3, D2TD3, NASTD3])
def test_noise_touches_neither_the_stored_weights_nor_predict(algorithm):
    model = make(algorithm).learn(20)
    before, observations = snapshot(model.policy), th.randn(16, 3)
    assert not th.equal(model.training_actions(observations), model.training_actions(observations))
    state = th.get_rng_state()
    np.testing.assert_array_equal(*(model.predict(observations.numpy())[0] for _ in range(2)))
    assert th.equal(state, th.get_rng_state())
    assert same(before, snapshot(model.policy))


@pytest.mark.parametrize("needed", ["relu", "tanh"])
def test_nastd3_picks_the_operation_that_the_task_needs(needed):
    def best_action(x):
        return th.tanh(0.4 * getattr(th, needed)(th.as_tensor(x)))

    env = Bandit(lambda x, action: -10 * (action[0] - best_action(x).item()) ** 2, box([-1], [1]), reach=3.0)
    options = dict(PLAIN, net_arch=dict(pi=[1], qf=[32, 32]), n_cells=1, n_critics=1)
    rates = dict(learning_rate=0.03, critic_learning_rate=0.01)
    model = make(NASTD3, env, policy_kwargs=options, learning_starts=300, batch_size=64, **rates)
    # Hold the one unit's weights, so that it cannot bend another operation into the right shape.
    for weight, value in zip(
        list(model.actor.edges[0].parameters()) + list(model.actor.output.parameters()), [1, 0, 0.4, 0], strict=True
    ):
        weight.requires_grad_(False).fill_(value)
    model.learn(800, log_interval=None)

    assert model.architecture()["0->1"][needed] > 0.8
    with model.policy.average.training(model.actor):
        assert model.actor.logits.exp().sum().item() == pytest.approx(1)
    assert model.actor.temperature.item() == pytest.approx(0.3 ** (499 / 100_000))
    x = th.linspace(-3, 3, 2000).unsqueeze(1)
    predicted, trained = ((a - best_action(x)).square().mean() for a in (model.actor(x), model.training_actions(x)))
    assert predicted < trained


def test_nastd3s_graph_links_every_node_to_all_earlier_ones():
    architecture = make(NASTD3, policy_kwargs=dict(n_cells=3)).architecture()
    assert list(architecture) == ["0->1", "0->2", "1->2", "0->3", "1->3", "2->3"]
    assert architecture["1->3"] == pytest.approx(dict.fromkeys(["tanh", "relu", "elu", "selu", "zero"], 0.2))
