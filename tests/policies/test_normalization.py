"""Every way of training feeds the normaliser, switching it on changes nothing, and units do not matter."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_gauss import MPO, NASTD3, STD3, VIREL
from tests.algorithms.off_policy.support import ALGORITHMS as OFF_POLICY
from tests.algorithms.off_policy.support import SCALAR, camera_space, make
from tests.envs import SpacesEnv, box
from tests.policies.support import ALGORITHMS, ROLLOUT, make_model, observations

SPACE = box([-1, 0, 90], [1, 5, 110])


def build(algorithm, env=None, rate=1e-2, **options):
    env = env or SpacesEnv(action_space=box([-1, -1], [1, 1]))
    if algorithm in OFF_POLICY:
        policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
        return make(algorithm, env, policy, options, learning_rate=rate, buffer_size=1000)
    return make_model(algorithm, env, hyperparams=dict(learning_rate=rate), **options)


def act(model, count=32):
    return model.predict(observations(model.policy, count), deterministic=True)[0]


def outputs(model):
    """Return all that the networks compute from an observation."""
    policy, batch = model.policy, observations(model.policy, 32)
    found, tensor = [act(model)], policy.obs_to_tensor(batch)[0]
    with th.no_grad():
        if hasattr(policy, "critic_target"):
            found += [critic(tensor, th.zeros(32, 2))[0] for critic in (policy.critic, policy.critic_target)]
        elif type(model) is RecurrentPPO:
            found.append(policy.predict_values(tensor, (th.zeros(1, 32, 4),) * 2, th.zeros(32)))
        else:
            found.append(policy.predict_values(tensor))
    return np.concatenate([*found, *([policy.std(batch)] if hasattr(policy, "std") else [])], axis=1)


def evolve(policy):
    """Train without gradients, as an evolution strategy does."""
    vector = policy.parameters_to_vector()
    policy.load_from_vector(vector + np.random.default_rng(0).normal(0, 0.05, vector.shape))


@pytest.mark.parametrize("unit", [1e-6, 1])
@pytest.mark.parametrize("through", ["evaluate_actions", "get_distribution", "forward"])
def test_cloning_feeds_the_statistics_and_the_first_rollouts_keep_the_clone(through, unit):
    model = build(PPO, SpacesEnv(box(SPACE.low * unit, SPACE.high * unit), box([-1], [1])), rate=0.0)
    policy, states = model.policy, th.tensor(observations(model.policy, 128))
    targets, optimizer = (states[:, 2:] / unit - 100) / 20, th.optim.Adam(policy.parameters(), 0.01)
    losses = dict(
        evaluate_actions=lambda: -policy.evaluate_actions(states, targets)[1].mean(),
        get_distribution=lambda: -policy.get_distribution(states).log_prob(targets).mean(),
        forward=lambda: (policy(states, deterministic=True)[0] - targets).square().mean(),
    )
    for _ in range(100):
        optimizer.zero_grad()
        losses[through]().backward()
        optimizer.step()
    cloned = act(model, 128)
    assert np.abs(cloned - targets.numpy()).mean() < 0.05
    np.testing.assert_array_equal(act(model.learn(ROLLOUT), 128), cloned)
    np.testing.assert_allclose(act(model.learn(3 * ROLLOUT), 128), cloned, atol=1e-4)


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, MPO])
def test_no_later_statistics_change_a_pretrained_policy_even_after_loading(algorithm, tmp_path):
    model = build(algorithm, rate=0.0, **(SCALAR if algorithm is MPO else {}))  # batch statistics would move the values
    model.tau = 0.0
    model.policy.fit_normalizer(2 * observations(model.policy, 4) - [0, 0, 100])
    evolve(model.policy)
    before = outputs(model)
    model.learn(2 * ROLLOUT).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", model.env, device="cpu").learn(4 * ROLLOUT)
    assert model.policy.statistics.count > 30
    np.testing.assert_allclose(outputs(model), before, atol=1e-4)


def test_initialising_one_network_anew_leaves_the_other_alone_and_warns_of_extreme_units():
    model = build(STD3, SpacesEnv(box([0], [1e4]), box([-1], [1])), rate=0.0, **SCALAR)
    th.nn.init.zeros_(model.actor.mu[-2].weight)
    before = model.critic.q_networks[0][0].weight.clone()
    with pytest.warns(UserWarning, match="only initialised.*fit_normalizer first"):
        assert th.equal(model.learn(20).critic.q_networks[0][0].weight, before)


def test_a_trial_call_on_made_up_observations_leaves_no_trace():
    tried, untouched = build(PPO), build(PPO)
    tried.policy(th.full((4, 3), 1e4), deterministic=True)
    for model in (tried, untouched):
        model.set_random_seed(0)
        model.learn(2 * ROLLOUT)
    np.testing.assert_allclose(act(tried), act(untouched), atol=1e-5)


@pytest.mark.parametrize("algorithm", [MPO, STD3])
def test_training_on_rows_that_were_added_by_hand_feeds_the_statistics(algorithm):
    model = make(algorithm, "Pendulum-v1", learning_starts=0, batch_size=128, actor_averaging=0)
    env = gym.make("Pendulum-v1")
    for seed in range(512):
        obs, action = env.reset(seed=seed)[0], np.float32([np.sin(seed)])
        next_obs, reward, *_ = env.step(2 * action)
        model.replay_buffer.add(obs, next_obs, action, np.array(reward), np.array(False), [{}])
    model.train(200)
    stored = model.replay_buffer.observations[:512, 0]
    np.testing.assert_allclose(model.actor.features(th.tensor(stored)).std(0), 1, atol=0.06)  # of a sample
    before, model.lr_schedule = model.predict(stored, deterministic=True)[0], lambda _: 0.0
    assert np.ptp(before) > 0.1 and model.learn(150)._n_updates == 350
    assert np.abs(model.predict(stored, deterministic=True)[0] - before).max() < 1e-4


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, *OFF_POLICY])
def test_the_first_statistics_do_not_change_a_policy_that_was_trained_without_them(algorithm):
    model = build(algorithm, rate=0.0, **{} if algorithm in OFF_POLICY else dict(std_source="tower"))
    evolve(model.policy)
    before = outputs(model)
    model.policy.observe(observations(model.policy, 8))
    model.policy.commit_statistics()
    assert all(network.normalizer.active for network in model.policy.normalized_networks())
    np.testing.assert_allclose(outputs(model), before, atol=1e-4)


@pytest.mark.parametrize(("algorithm", "steps"), [(PPO, ROLLOUT), (STD3, 17)])
def test_learn_switches_the_normaliser_on_in_that_way(algorithm, steps):
    model = build(algorithm, rate=0.0)
    evolve(model.policy)
    before = act(model)
    np.testing.assert_allclose(act(model.learn(steps)), before, atol=1e-4)
    assert model.policy.normalized_networks()[0].normalizer.active


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PPO, dict(net_arch=[], std_source="head")),
        (PPO, dict(net_arch=dict(shared=[4]), share_features_extractor=False)),
        (RecurrentPPO, dict(enable_critic_lstm=False)),
        (VIREL, dict(share_features_extractor=True)),
        (NASTD3, {}),
    ],
)
def test_fit_normalizer_sets_the_statistics_and_keeps_what_was_learned(algorithm, options):
    space = spaces.Dict(a=box([5], [6]), camera=camera_space(), gear=spaces.Discrete(3), state=SPACE)
    env = SpacesEnv(space, box([-1, -1], [1, 1]))
    model = build(algorithm, env, 1e-3, features_extractor_kwargs=dict(cnn_output_dim=2), **options).learn(24)
    before, data = outputs(model), observations(model.policy, 50)
    data |= dict(a=np.full((50, 1), 5.5), state=2 * data["state"] - 50 * np.array([0, 0, 2]))
    model.policy.fit_normalizer(data)
    np.testing.assert_allclose(outputs(model), before, atol=1e-4)
    normalized = model.policy.normalized_networks()[0].normalizer(dict(state=th.tensor(data["state"]).float()))["state"]
    np.testing.assert_allclose([normalized.mean(0), normalized.std(0, correction=0) - 1], 0, atol=1e-4)


@pytest.mark.parametrize("algorithm", [PPO, MPO])
def test_frozen_statistics_come_from_fit_normalizer_alone(algorithm):
    model = build(algorithm, normalize_observations=dict(frozen=True))
    model.policy.fit_normalizer([[0, 0, 0], [2, 4, 200]])
    normalizer = model.learn(24).policy.normalized_networks()[0].normalizer
    assert normalizer(th.tensor([[2.0, 0, 100]])).tolist() == [[1, -1, 0]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([0, 1, 2], {}, "at least two"),
        ([[0, 1], [2, 3]], {}, "shape"),
        ([[0, 1, 2], [0, np.nan, 2]], {}, "of row 1"),
        ([[0, 1, 2], [3, 4, 5]], dict(normalize_observations=False), "normalises no observations"),
    ],
)
def test_fit_normalizer_refuses_bad_data(data, options, message):
    with pytest.raises(ValueError, match=message):
        build(PPO, **options).policy.fit_normalizer(data)


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, MPO, STD3])
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_observations_units_do_not_change_a_run(algorithm, unit):
    def run(unit):
        env = SpacesEnv(action_space=box([-1, -1], [1, 1]))
        env = gym.wrappers.TransformObservation(env, lambda x: x * unit, box(SPACE.low * unit, SPACE.high * unit))
        return act(
            build(algorithm, env, **dict(norm=None) if algorithm in OFF_POLICY else dict(layer_norm=False)).learn(24)
        )

    np.testing.assert_allclose(run(unit), run(1), atol=1e-3)  # the guard against noise depends a little on units


def test_ppos_first_update_trains_on_normalised_observations():
    model, seen = build(PPO), []
    model.policy.features_extractor.register_forward_hook(
        lambda module, _, x: seen.append(x) if module.training else None
    )
    model.learn(ROLLOUT)
    np.testing.assert_allclose([seen[0].mean(0), seen[0].std(0, correction=0) - 1], 0, atol=1e-4)


class Masking(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, x):
        return x * (x[..., :1] >= 0.5)


@pytest.mark.parametrize("algorithm", [PPO, STD3])
def test_a_users_extractor_gets_normalised_input_only_if_that_was_chosen(algorithm):
    for choice, width in (({}, 0), (dict(normalize_observations=True), 3), (dict(normalize_observations={}), 3)):
        assert build(algorithm, features_extractor_class=Masking, **choice).policy.statistics.width == width


@pytest.mark.parametrize("min_std", [50, [50, 50, 50], dict(state=50)])
def test_min_std_is_a_number_or_one_for_each_dimension_or_key(min_std):
    env = SpacesEnv(spaces.Dict(state=SPACE), box([-1], [1]))
    normalizer = build(PPO, env, normalize_observations=dict(min_std=min_std)).learn(ROLLOUT).policy.normalizer
    np.testing.assert_allclose(normalizer.by_key["state"].present().scale, 50, rtol=1e-6)


@pytest.mark.parametrize("min_std", [-1, [1, 2], "1e-3", dict(state=1), np.nan])
def test_a_bad_min_std_is_refused(min_std):
    with pytest.raises(ValueError, match="min_std"):
        build(PPO, normalize_observations=dict(min_std=min_std))


@pytest.mark.parametrize("algorithm", [PPO, STD3])
def test_a_trained_policy_that_cannot_be_adjusted_keeps_its_raw_observations(algorithm):
    model = build(algorithm, rate=0.0, features_extractor_class=Masking, normalize_observations=True)
    evolve(model.policy)
    before = act(model)
    with pytest.raises(ValueError, match="before any training"):
        model.policy.fit_normalizer(observations(model.policy))
    with pytest.warns(UserWarning, match="left as they are"):
        np.testing.assert_array_equal(act(model.learn(24)), before)
