"""The policies under the four algorithms."""

import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnvMultiBinary
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss import GaussPolicy
from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.head import STD_SOURCES
from sb3_gauss.networks.std import PARAMETERIZATIONS
from tests.envs import SpacesEnv, TargetEnv, box
from tests.policies.support import (
    ALGORITHMS,
    HEADS,
    ROLLOUT,
    SHAPES,
    assert_round_trips,
    is_finite,
    label,
    make_model,
    make_policy,
    observations,
)

COMBINATIONS = [
    dict(head, parameterization=parameterization, mean_activation=activation)
    for head in HEADS
    for parameterization in PARAMETERIZATIONS
    for activation in ([None] if FAMILIES[head["distribution"]].squashes_mean else [None, "tanh"])
]


def pairwise_cover(combinations):
    """Return a few of the combinations, among which any two values that occur together do so at least once."""
    pairs = [set(itertools.combinations(options.items(), 2)) for options in combinations]
    missing, chosen = set().union(*pairs), []
    while missing:
        best = max(range(len(pairs)), key=lambda index: len(pairs[index] & missing))
        missing -= pairs[best]
        chosen.append(combinations[best])
    return chosen


def train_and_check(model):
    """Train, and see that every weight of the head has moved."""
    before = {name: weight.clone() for name, weight in model.policy.action_net.named_parameters()}
    model.learn(2 * ROLLOUT)
    assert is_finite(model.policy)
    assert [name for name, weight in model.policy.action_net.named_parameters() if weight.equal(before[name])] == []
    assert all(action in model.action_space for action in model.env.get_attr("actions")[0])


@pytest.mark.parametrize("options", COMBINATIONS, ids=label)
def test_every_combination_acts_and_gives_each_weight_of_its_head_a_gradient(options):
    policy = make_policy(net_arch=[8], normalize_observations=False, **options)
    policy.load_from_vector(policy.parameters_to_vector() + 0.01)  # a zero layer passes no gradient to those before it
    batch = observations(policy)
    actions = policy.predict(batch)[0]
    _, log_probs, entropy = policy.evaluate_actions(th.tensor(batch), th.tensor(actions))
    gradients = th.autograd.grad((log_probs + entropy).sum(), list(policy.action_net.parameters()))
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("options", pairwise_cover(COMBINATIONS), ids=label)
def test_every_pair_of_options_trains_and_reloads(options, tmp_path):
    model = make_model(**options)
    train_and_check(model)
    assert_round_trips(model, tmp_path)


@pytest.mark.parametrize("source", ["global", "tower"])
@pytest.mark.parametrize("options", SHAPES, ids=label)
@pytest.mark.parametrize("algorithm", [A2C, TRPO, RecurrentPPO])
def test_every_family_trains_under_the_other_algorithms(algorithm, options, source):
    train_and_check(make_model(algorithm, std_source=source, **options))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_learns_on_ranges_that_differ_by_ten_thousand(name):
    env = make_vec_env(TargetEnv, 16, seed=0)
    hyperparams = dict(n_steps=16, batch_size=128, n_epochs=4, learning_rate=1e-2)
    model = make_model(env=env, hyperparams=hyperparams, distribution=name, std_init=0.3, net_arch=[16]).learn(4096)
    states = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    errors = TargetEnv().normalize(model.predict(states, deterministic=True)[0]) - TargetEnv.target(states)
    assert np.abs(errors).mean(0).max() < 0.12  # the best constant action errs by 0.26, the first one by 0.5


@pytest.mark.parametrize("options", [*SHAPES, dict(sample_prob=0.5)], ids=label)
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_the_ratio_starts_at_one_though_an_evaluation_runs(algorithm, options, monkeypatch):
    env = SpacesEnv(action_space=box([1000, -2, 3], [1001, 7, 3]))
    model = make_model(algorithm, env, std_source="head", std_schedule=dict(final=0.2, steps=30), **options)
    get, evaluate, batches, log_ratios = model.rollout_buffer.get, model.policy.evaluate_actions, [], []

    def recording_get(batch_size):
        for batch in get(batch_size):
            batches.append(batch)
            yield batch

    def recording_evaluate(*args):
        values, log_prob, entropy = evaluate(*args)
        log_ratio = (log_prob - batches[-1].old_log_prob) * getattr(batches[-1], "mask", 1)
        log_ratios.append(log_ratio.abs().max().item())
        return values, log_prob, entropy

    monkeypatch.setattr(model.rollout_buffer, "get", recording_get)
    monkeypatch.setattr(model.policy, "evaluate_actions", recording_evaluate)
    evaluation_env = make_vec_env(lambda: SpacesEnv(action_space=env.action_space, horizon=2), seed=1)
    model.learn(3 * ROLLOUT, EvalCallback(evaluation_env, n_eval_episodes=1, eval_freq=3, verbose=0))
    assert max(log_ratios[0::2]) < 1e-4  # each update has two minibatches
    assert min(log_ratios[1::2]) > 1e-3


@pytest.mark.parametrize("source", STD_SOURCES)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_std_is_logged_in_normalised_units(algorithm, source):
    model = make_model(algorithm, std_source=source, std_init=[0.1, 0.2, 0.6], hyperparams=dict(learning_rate=1e-4))
    model.learn(ROLLOUT)
    assert model.logger.name_to_value["train/std"] == pytest.approx(0.3, rel=0.2 if algorithm is TRPO else 0.02)
    model.policy.set_std(0.05)
    model.learn(ROLLOUT)
    assert model.logger.name_to_value["train/std"] == pytest.approx(0.05, rel=0.2 if algorithm is TRPO else 0.02)


@pytest.mark.parametrize("options", SHAPES, ids=label)
def test_trpo_keeps_within_target_kl_as_a_mean_per_dimension(options):
    model = make_model(TRPO, normalize_observations=False, **options)
    old = make_model(TRPO, normalize_observations=False, **options).policy
    model.learn(ROLLOUT)
    states = th.tensor(model.rollout_buffer.observations)
    kl = model.policy.get_distribution(states).normalized.kl(old.get_distribution(states).normalized).mean().item()
    assert kl / 3 == pytest.approx(model.logger.name_to_value["train/kl_divergence_loss"], rel=1e-3)
    assert 0 < kl / 3 < model.target_kl


def test_trpo_takes_the_critic_and_nothing_else_for_the_critic():
    policy = make_model(TRPO, std_source="tower", net_arch=dict(shared=[4], pi=[4], vf=[4])).policy
    assert {p for name, p in policy.named_parameters() if "value" in name} == set(policy.value_net.parameters())


@pytest.mark.parametrize("options", SHAPES, ids=label)
@pytest.mark.parametrize("space", [box([1000] * 3, [1001] * 3), box([-1] * 30, [1] * 30)], ids=["outside", "on_peak"])
def test_recurrent_padding_cannot_spoil_the_gradient(space, options):
    """The zeros that pad a sequence are far outside the Box, or where the density overflows float32."""
    model = make_model(RecurrentPPO, SpacesEnv(action_space=space), std_init=0.01, **options)
    for weight in model.policy.action_net.mean_net.parameters():
        weight.data.zero_()
    assert is_finite(model.learn(ROLLOUT).policy)


def test_a_real_action_of_zeros_is_not_taken_for_padding():
    env = SpacesEnv(action_space=box([0] * 8, [1e-3] * 8))  # small ranges make every log-probability large
    model = make_model(RecurrentPPO, env, distribution="clipped", hyperparams=dict(learning_rate=0.0))
    model.policy.action_net.mean_net[0].bias.data.fill_(-5)
    model.learn(ROLLOUT)
    assert not np.any(env.actions)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-6


@pytest.mark.parametrize("name", FAMILIES)
def test_recurrent_rollouts_and_predict_agree_on_the_units(name):
    env = SpacesEnv()
    model = make_model(RecurrentPPO, env, distribution=name, sample_prob=0.0, hyperparams=dict(learning_rate=0.0))
    model.policy.action_net.mean_net[0].bias.data.fill_(0.3)
    model.learn(ROLLOUT)
    first = model.rollout_buffer.observations.reshape(ROLLOUT, -1)[0]
    assert not model.policy.squash_output
    np.testing.assert_allclose(model.predict(first, deterministic=True)[0], env.actions[0], rtol=1e-6)


def test_the_schedule_follows_the_steps_of_all_environments():
    env = make_vec_env(SpacesEnv, 2, seed=0)
    model = make_model(env=env, std_source="fixed", std_init=0.5, std_schedule=dict(final=0.2, steps=64))
    stds = []
    for _ in range(6):
        model.learn(2 * ROLLOUT)
        stds.append(model.policy.std(observations(model.policy))[0, 0])
    np.testing.assert_allclose(stds, [0.5, 0.4, 0.3, 0.2, 0.1, 0.1], rtol=1e-6)


def test_only_rollouts_count_steps_and_observations():
    policy = make_model().learn(ROLLOUT).policy
    before = {name: tensor.clone() for name, tensor in policy.state_dict().items()}
    batch = observations(policy)
    actions, _ = policy.predict(batch)
    policy.std(batch)
    policy.predict_values(th.tensor(batch))
    policy.evaluate_actions(th.tensor(batch), th.tensor(actions))
    policy(th.tensor(batch))
    th.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)


def test_normalisation_is_harmless_under_vec_normalize():
    env = VecNormalize(make_vec_env(SpacesEnv, 8, seed=0))
    policy = make_model(env=env, hyperparams=dict(n_steps=32, batch_size=256)).learn(512).policy
    batch = th.tensor(env.normalize_obs(observations(policy)))
    th.testing.assert_close(policy.extract_features(batch), batch, atol=0.25, rtol=0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)], ids=lambda s: type(s).__name__
)
def test_discrete_actions(algorithm, space, tmp_path):
    model = make_model(algorithm, SpacesEnv(action_space=space))
    train_and_check(model)
    assert "train/std" not in model.logger.name_to_value
    assert_round_trips(model, tmp_path)
    with pytest.raises(ValueError, match="has no std"):
        model.policy.std(observations(model.policy))


@pytest.mark.parametrize("seed", [2, 3])  # with LayerNorm and ReLU, these end at 19 and 26 of 100
def test_a2c_does_not_collapse_on_binary_actions(seed):
    env = make_vec_env(lambda: IdentityEnvMultiBinary(4), seed=seed)
    model = A2C(GaussPolicy, env, gamma=0.4, learning_rate=2e-3, seed=seed, device="cpu").learn(1200)
    assert evaluate_policy(model, env, 5)[0] > 50


@pytest.mark.parametrize("source", ["global", "head", "tower"])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_std_rate_scales_the_stds_first_step_and_not_the_means(algorithm, name, source):
    def first_step(rate):
        hyperparams = dict(n_epochs=1, learning_rate=1e-3, max_grad_norm=1e9)
        options = dict(distribution=name, std_source=source, std_init=0.3, optimizer_kwargs=dict(eps=1e-12))
        policy = make_model(algorithm, hyperparams=hyperparams, std_rate=rate, **options).learn(ROLLOUT).policy
        return np.log(policy.std(observations(policy)) / 0.3), policy.action_net.mean_net[0].weight

    (slow, mean), (fast, same_mean) = first_step(0.25), first_step(1.0)
    assert np.abs(fast).max() > 5e-4
    np.testing.assert_allclose(slow, fast / 4, atol=1e-6)
    th.testing.assert_close(mean, same_mean)


@pytest.mark.parametrize("algorithm", [A2C, TRPO])
def test_std_rate_slows_the_std_under_the_other_algorithms(algorithm):
    slow, fast = (make_model(algorithm, std_rate=rate).learn(ROLLOUT).policy.log_std.exp() - 0.5 for rate in (0.05, 1))
    assert 0 < slow.abs().max() < 0.3 * fast.abs().max()


def test_std_rate_is_refused_where_no_std_learns():
    with pytest.raises(ValueError, match="std_rate has no meaning"):
        make_model(std_source="fixed", std_rate=0.5)


@pytest.mark.parametrize("name", ["beta", "student_t", "squashed", "clipped"])
def test_a_family_that_apples_gpu_cannot_compute_is_refused_and_no_state_is_float64(name):
    policy = make_model(distribution=name).learn(ROLLOUT).policy
    assert {tensor.dtype for tensor in policy.state_dict().values()} == {th.float32}
    with pytest.raises(ValueError, match="MPS device lacks"):
        policy.to(th.device("mps"))
