"""``actor_keys`` and ``critic_keys``, for every kind of policy."""

import copy

import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import sb3_gauss
from sb3_gauss import GaussPolicy, RecurrentGaussPolicy, export_policy
from tests.envs import SpacesEnv, box

KEYS = dict(actor_keys=["sensor", "camera"], critic_keys=["true", "sensor"])
ROLLOUT = dict(n_steps=8, batch_size=8, learning_rate=1e-2)
REPLAY = dict(learning_starts=8, batch_size=8, buffer_size=32)
MODELS = {
    "PPO": (sb3_gauss.PPO, "MultiInputPolicy", dict(ROLLOUT, n_epochs=1), {}),
    "stock PPO": (sb3.PPO, GaussPolicy, dict(ROLLOUT, n_epochs=1), {}),
    "TRPO": (TRPO, GaussPolicy, dict(ROLLOUT, n_critic_updates=1, cg_max_steps=2), {}),
    "LSTM": (RecurrentPPO, RecurrentGaussPolicy, dict(ROLLOUT, n_epochs=1), dict(lstm_hidden_size=8)),
    "actor's LSTM": (
        RecurrentPPO,
        RecurrentGaussPolicy,
        dict(ROLLOUT, n_epochs=1),
        dict(lstm_hidden_size=8, enable_critic_lstm=False),
    ),
    **{
        name: (getattr(sb3_gauss, name), "MultiInputPolicy", REPLAY, {})
        for name in ("SAC", "MPO", "VIREL", "STD3", "D2TD3", "NASTD3")
    },
}


class Everything(BaseFeaturesExtractor):
    """Adds up whatever it is given."""

    def __init__(self, space):
        super().__init__(space, 1)

    def forward(self, obs):
        return sum(part.flatten(1).mean(1, keepdim=True) for part in obs.values())


def make(name, camera=None, **options):
    algorithm, policy, settings, own = MODELS[name]
    space = spaces.Dict(camera=camera or box([-3], [3]), sensor=box([0, 90], [5, 110]), true=box([7] * 3, [9] * 3))
    options = dict(KEYS, net_arch=[8], **own) | options
    return algorithm(policy, SpacesEnv(space), policy_kwargs=options, seed=0, **settings)


def batch(model):
    samples = [model.observation_space.sample() for _ in range(8)]
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}


def act(model, obs):
    return model.predict(obs, deterministic=True)[0]


def value(model, obs):
    policy, obs = model.policy, model.policy.obs_to_tensor(obs)[0]
    policy.set_training_mode(False)
    if hasattr(model, "replay_buffer"):
        return policy.critic(obs, th.zeros(8, 3))[0].detach().numpy()
    state = [(th.zeros(1, 8, 8),) * 2, th.zeros(8)] if isinstance(policy, RecurrentGaussPolicy) else []
    return policy.predict_values(obs, *state).detach().numpy()


def reads(function, model):
    obs, other = batch(model), batch(model)
    return {key for key in obs if not np.array_equal(function(model, obs), function(model, obs | {key: other[key]}))}


def training_action(model, obs):
    """Act as in training, where the policy is handed all keys."""
    obs = model.policy.obs_to_tensor(obs)[0]
    state = [(th.zeros(1, 8, 8),) * 2, th.zeros(8)] if isinstance(model.policy, RecurrentGaussPolicy) else []
    result = model.policy._predict(obs, *state, deterministic=True)
    return (result[0] if state else result).detach().numpy()


@pytest.mark.parametrize("name", MODELS)
def test_each_network_reads_its_own_keys_also_after_loading(name, tmp_path):
    trained = make(name).learn(16)
    trained.save(tmp_path / "model")
    model, obs = type(trained).load(tmp_path / "model"), batch(trained)
    assert reads(value, model) == {"sensor", "true"} and reads(training_action, model) == {"camera", "sensor"}
    assert np.array_equal(act(model, {key: obs[key] for key in KEYS["actor_keys"]}), act(trained, obs))
    assert np.array_equal(act(model, obs | {"true": obs["true"] * np.nan}), act(model, obs))
    with pytest.raises(ValueError, match=r"the actor's keys: \['camera', 'sensor'\]"):
        act(model, {"sensor": obs["sensor"]})


@pytest.mark.parametrize("name", ["stock PPO", "LSTM", "MPO"])
def test_a_custom_extractor_is_not_shown_the_others_keys(name):
    plain = dict(layer_norm=False) if hasattr(make(name).policy, "value_net") else dict(norm=None)
    model = make(name, features_extractor_class=Everything, normalize_observations=False, **plain)
    model.policy = copy.deepcopy(model.policy)
    assert reads(value, model) == {"sensor", "true"} and reads(training_action, model) == {"camera", "sensor"}


@pytest.mark.parametrize("name", ["PPO", "LSTM", "STD3"])
def test_new_statistics_change_neither_network(name):
    model = make(name).learn(16)
    obs = batch(model)
    before = act(model, obs), value(model, obs)
    model.policy.fit_normalizer({key: 2 * part - part.mean(0) + 0.3 for key, part in obs.items()})
    np.testing.assert_allclose(act(model, obs) / [2000, 1, 0.1], before[0] / [2000, 1, 0.1], atol=1e-4)
    np.testing.assert_allclose(value(model, obs), before[1], atol=1e-4)


@pytest.mark.parametrize(("name", "image_key"), [("PPO", "actor_keys"), ("LSTM", "critic_keys"), ("MPO", "actor_keys")])
def test_the_export_takes_the_actors_keys_alone(name, image_key, tmp_path):
    keys = dict(actor_keys=["sensor"], critic_keys=["true"])
    keys[image_key] += ["camera"]
    camera = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    model = make(name, camera, features_extractor_kwargs=dict(cnn_output_dim=4), **keys).learn(10)
    export_policy(model, tmp_path / "policy.onnx", opset=17)  # which checks the file against predict
    inputs = {x.name: x.shape[1:] for x in onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()}
    expected = {"sensor": [2], "camera": [36, 36, 1]}
    assert {k: x for k, x in inputs.items() if "lstm" not in k} == {key: expected[key] for key in keys["actor_keys"]}


@pytest.mark.parametrize("name", ["PPO", "MPO"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(actor_keys=[]), r"\['camera', 'sensor', 'true'\]"),
        (dict(critic_keys=["ture"]), r"\['camera', 'sensor', 'true'\]"),
        (dict(actor_keys="sensor"), "Give a list"),
        (dict(share_features_extractor=True), "can share no layer"),
        (dict(net_arch=dict(shared=[8])), "can share no layer"),
    ],
)
def test_bad_keys_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, **options)
    with pytest.raises(ValueError, match="needs a Dict observation"):
        MODELS[name][0]("MlpPolicy", SpacesEnv(), policy_kwargs=KEYS)
