"""MPO's losses against SciPy and closed forms, and what they do in training."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import optimize, special, stats

from sb3_gauss import MPO
from sb3_gauss.algorithms.off_policy.mpo_losses import bound_penalty, e_step, sampled_likelihood_loss, trust_region_loss
from sb3_gauss.networks.duals import Duals
from tests.algorithms.off_policy.support import Bandit, make, same, snapshot
from tests.envs import SpacesEnv, box


def dual_function(temperature, values, target_kl, prior):
    return temperature * (target_kl + special.logsumexp(values / temperature, axis=0, b=prior).mean())


@pytest.mark.parametrize("sampled", [True, False])
def test_the_temperature_converges_to_the_duals_minimiser(sampled):
    rng = np.random.default_rng(0)
    values = rng.normal(50, 1, (10, 32))
    prior = np.full((10, 32), 0.1) if sampled else rng.dirichlet(np.ones(10), 32).T
    best = optimize.minimize_scalar(dual_function, bounds=(0.01, 100), args=(values, 0.1, prior), method="bounded")

    duals = Duals(temperature=[1.0])
    duals.optimizer.param_groups[0]["lr"] = 1e-2
    for _ in range(600):
        log_prior = None if sampled else th.tensor(prior).log().float()
        result = e_step(th.tensor(values).float(), duals()["temperature"], 0.1, log_prior)
        duals.optimizer.zero_grad()
        result.loss.backward()
        duals.optimizer.step()
    assert duals()["temperature"].item() == pytest.approx(best.x, rel=2e-3)
    assert result.loss.item() == pytest.approx(best.fun, rel=1e-5)
    assert stats.entropy(result.weights, prior).mean() == pytest.approx(0.1, rel=5e-3)
    assert result.kl.item() == pytest.approx(0.1, rel=5e-3)


def test_the_temperatures_gradient_is_the_duals_slope():
    values, temperature = th.randn(6, 5, dtype=th.float64), th.tensor(0.7, dtype=th.float64, requires_grad=True)
    e_step(values, temperature, 0.1).loss.backward()
    above, below = (dual_function(0.7 + step, values.numpy(), 0.1, 1 / 6) for step in (1e-6, -1e-6))
    assert temperature.grad.item() == pytest.approx((above - below) / 2e-6, abs=1e-6)


def test_the_e_step_survives_a_vanishing_temperature():
    result = e_step(th.tensor([[1e6], [2e6]]), th.tensor(1e-8), 0.1)
    assert result.weights.tolist() == [[0], [1]]
    assert result.kl.item() == pytest.approx(np.log(2))


def test_the_penalty_is_the_distance_from_the_bounds():
    assert bound_penalty(th.tensor([[[0.5, -1.0], [4.0, -5.0]]])).tolist() == [[0, -5]]


def test_the_m_step_has_the_published_gradient_on_average_and_far_less_noise():
    th.manual_seed(0)
    states = 20_000  # each has parameters of its own, so it gives one draw of the gradient
    old = th.distributions.Normal(th.zeros(states, 6), 0.5)
    mean, std = th.full((states, 6), 0.03, requires_grad=True), th.full((states, 6), 0.49, requires_grad=True)
    new, actions = th.distributions.Normal(mean, std), old.sample([10])
    weights = (actions[..., 0] - actions[..., 1].square()).softmax(0) + 0.1
    log_probs, kl = new.log_prob(actions).sum(-1), th.distributions.kl_divergence(old, new).sum(-1).mean()

    published = th.autograd.grad(-(weights * log_probs).sum(0).mean(), [mean, std], retain_graph=True)
    ours = th.autograd.grad(sampled_likelihood_loss(log_probs, weights, kl), [mean, std])
    for plain, quiet in zip(published, ours, strict=True):
        assert plain.sum(0).abs().max() > 0.3
        th.testing.assert_close(quiet.sum(0), plain.sum(0), atol=0.04, rtol=0)
        assert quiet.var(0).sum() < 0.2 * plain.var(0).sum()


def test_the_trust_region_pushes_policy_and_dual_apart():
    kl, dual = th.tensor([0.3, 0.05], requires_grad=True), th.tensor([2.0, 3.0], requires_grad=True)
    trust_region_loss(kl, dual, 0.1).backward()
    assert kl.grad.tolist() == [2, 3]
    assert dual.grad.tolist() == pytest.approx([-0.2, 0.05])


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_the_logged_kls_are_the_two_parts_of_the_gaussian_kl(covariance):
    model = make(MPO, policy_kwargs=dict(covariance=covariance), learning_rate=0.02, actor_target_interval=100).learn(
        30
    )
    observations = model._sample(16).obs
    _, logged = model.actor_loss(observations)

    def moments(actor):
        normal = actor.head.distribution(*actor.outputs(observations)).distribution
        tril = normal.scale_tril if covariance == "full" else th.diag_embed(normal.scale)
        return normal.loc.double(), tril.double()

    def kl(p, q):
        normals = (th.distributions.MultivariateNormal(mean, scale_tril=tril) for mean, tril in (p, q))
        return th.distributions.kl_divergence(*normals).mean().item() / 3

    old, new = moments(model.actor_target), moments(model.actor)
    assert logged["kl_mean_ratio"].item() * model.target_kl_mean == pytest.approx(kl(old, (new[0], old[1])), rel=1e-2)
    assert logged["kl_std_ratio"].item() * model.target_kl_std == pytest.approx(kl(old, (old[0], new[1])), rel=1e-2)
    assert model.policy.duals.sizes["std"] == (1 if covariance == "full" else 3)


def test_the_target_critic_moves_at_each_update_while_the_actor_waits():
    model = make(MPO, policy_delay=3, tau=1.0)
    actor = snapshot(model.actor.head)
    model.learn(18)
    assert same(actor, snapshot(model.actor.head))
    th.testing.assert_close(list(model.critic_target.parameters()), list(model.critic.parameters()))
    assert not same(actor, snapshot(model.learn(1, reset_num_timesteps=False).actor.head))


def test_the_target_actor_is_a_periodic_copy():
    model = make(MPO, actor_target_interval=5)
    first = snapshot(model.actor.head)
    assert same(first, snapshot(model.learn(20).actor_target.head))
    assert not same(first, snapshot(model.actor.head))
    assert same(snapshot(model.learn(1, reset_num_timesteps=False).actor), snapshot(model.actor_target))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_on_a_quadratic_the_mean_arrives_the_std_shrinks_and_each_kl_settles(covariance):
    optimum = np.array([0.9, -0.3])
    env = Bandit(lambda observation, action: -np.square(action - optimum).sum(), box([-1, -1], [1, 1]))
    trust = dict(target_kl_mean=1e-3, target_kl_std=1e-4, actor_target_interval=10, dual_learning_rate=0.1)
    options = dict(net_arch=dict(pi=[8], qf=[32, 32]), covariance=covariance)
    model = make(
        MPO, env, policy_kwargs=options, learning_starts=200, batch_size=32, critic_learning_rate=5e-3, **trust
    )
    model.learn(1000, log_interval=None).learn(400, log_interval=None, reset_num_timesteps=False)

    np.testing.assert_allclose(model.predict(np.zeros(1), deterministic=True)[0], optimum, atol=0.1)
    assert (model.policy.std(np.zeros(1)) < 0.3).all()  # from 0.5
    logged = model.logger.name_to_value  # the means over the second learn()
    assert logged["train/kl_weights_ratio"] == pytest.approx(1, abs=0.2)
    assert all(logged[f"train/kl_{part}_ratio"] < 1.25 for part in ("mean", "std", "penalty"))


def test_discrete_actions_learn_within_their_trust_region():
    env = Bandit(lambda observation, action: action == (2 if observation > 0 else 0), spaces.Discrete(3))
    model = make(MPO, env, learning_rate=5e-3, batch_size=32, actor_target_interval=5, dual_learning_rate=0.1)
    model.learn(300, log_interval=None).learn(200, log_interval=None, reset_num_timesteps=False)
    assert model.predict(np.array([[-0.8], [-0.4], [0.4], [0.8]]), deterministic=True)[0].tolist() == [0, 0, 2, 2]
    assert model.logger.name_to_value["train/kl_mean_ratio"] < 1.25
    assert model.target_kl_mean == 2.5e-3


@pytest.mark.parametrize(("given", "expected"), [("auto", (3e-6, 0.005)), (None, (3e-6, 0.005)), (0.2, (0.2, 0.2))])
def test_auto_and_none_are_the_default_targets(given, expected):
    model = make(MPO, target_kl_std=given, target_kl_penalty=given)
    assert (model.target_kl_std, model.target_kl_penalty) == expected


def test_a_dual_that_is_never_needed_stays_within_reach():
    model = make(MPO, dual_learning_rate=100.0, target_kl_mean=10.0).learn(20)
    assert model.policy.duals.raw.min().item() == -18


def test_the_std_options_reach_actor_and_target():
    schedule = dict(std_source="fixed", std_init=[0.4, 0.2, 0.1], std_schedule=dict(final=0.5, steps=20))
    model = make(MPO, SpacesEnv(), policy_kwargs=schedule).learn(20)
    np.testing.assert_allclose(model.policy.std(np.zeros(3)), [0.2, 0.1, 0.05], rtol=1e-6)
    assert model.logger.name_to_value["train/kl_std_ratio"] == 0
    model.policy.set_std(0.3)
    for actor in (model.actor, model.actor_target):
        np.testing.assert_allclose(actor.outputs(th.zeros(1, 3))[1], 0.3, rtol=1e-6)


def test_a_hook_on_the_discrete_actor_sees_its_loss():
    model, calls = make(MPO, "CartPole-v1"), []
    model.actor.register_forward_hook(lambda *_: calls.append(1))
    model.actor_loss(th.zeros(4, 4))
    assert calls


def test_the_duals_start_where_the_docs_say():
    duals = make(MPO).policy.duals()
    assert duals["temperature"].item() == pytest.approx(0.018, abs=5e-4)
    np.testing.assert_allclose(duals["std"].detach(), 50, rtol=1e-6)
