"""The written file against ``predict``, for each kind of policy and space."""

import numpy as np
import onnx
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from sb3_gauss import D2TD3, MPO, NASTD3, STD3, VIREL, export_policy
from sb3_gauss.distributions import FAMILIES
from sb3_gauss.export.api import export_archive
from tests.envs import SpacesEnv, box
from tests.export.support import (
    OFF_POLICY,
    assert_exports,
    assert_file_predicts,
    assert_same,
    open_file,
    raw_batch,
    trained,
)
from tests.policies.support import make_model

CAMERA = spaces.Box(0, 255, (36, 40, 3), np.uint8)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family, tmp_path):
    model = trained(make_model(distribution=family, std_source="head"))
    assert_exports(model, tmp_path / "policy.onnx")


def test_full_covariance_and_tanh_mean(tmp_path):
    model = trained(make_model(TRPO, covariance="full", std_source="tower", mean_activation="tanh"))
    assert_exports(model, tmp_path / "policy.onnx")


# ONNX is slow to write. STD3's actor stands for D2TD3's there, and MPO's in test_runtimes.py for VIREL's.
@pytest.mark.parametrize(
    ("algorithm", "suffix"), [(MPO, "pt"), (VIREL, "pt"), (D2TD3, "pt"), (STD3, "onnx"), (NASTD3, "onnx")]
)
def test_off_policy_archives(algorithm, suffix, tmp_path):
    env = SpacesEnv(action_space=box([-2000, 3, 0.001], [2000, 3, 0.1]))
    model = trained(algorithm("MlpPolicy", env, policy_kwargs=dict(net_arch=[8]), **OFF_POLICY))
    assert model.actor.normalizer.by_key[None].mean.any()  # the statistics are in use
    model.save(tmp_path / "model.zip")
    export_archive(tmp_path / "model.zip", tmp_path / f"policy.{suffix}")
    assert_file_predicts(tmp_path / f"policy.{suffix}", model)


def test_off_policy_with_a_camera_and_discrete_actions(tmp_path):
    space = spaces.Dict(camera=CAMERA, state=box([90, 0], [110, 1]))
    options = dict(net_arch=[32], features_extractor_kwargs=dict(cnn_output_dim=4))
    model = MPO("MultiInputPolicy", SpacesEnv(space, spaces.Discrete(9)), policy_kwargs=options, **OFF_POLICY)
    assert_exports(trained(model), tmp_path / "policy.pt2", space=space)


def test_off_policy_with_a_flattened_image(tmp_path):
    space = spaces.Box(0, 255, (5, 6, 3), np.uint8)
    model = trained(STD3("MlpPolicy", SpacesEnv(space), policy_kwargs=dict(net_arch=[8]), **OFF_POLICY))
    assert_exports(model, tmp_path / "policy.pt2", space=space)


@pytest.mark.filterwarnings("ignore:precision='bfloat16' is emulated")
def test_a_bfloat16_model_is_exported_in_float32(tmp_path):
    settings = dict(policy_kwargs=dict(net_arch=[8]), **OFF_POLICY)
    model = trained(STD3("MlpPolicy", SpacesEnv(), precision="bfloat16", **settings))
    with pytest.warns(UserWarning, match="float32"):
        export_policy(model, tmp_path / "policy.pt2")
    exact = STD3("MlpPolicy", SpacesEnv(), **settings)
    exact.policy.load_state_dict(model.policy.state_dict())
    assert_file_predicts(tmp_path / "policy.pt2", exact)


@pytest.mark.parametrize(
    ("algorithm", "settings", "actions"),
    [
        (PPO, dict(n_steps=8, batch_size=8, use_sde=True, policy_kwargs=dict(squash_output=True)), None),
        (A2C, {}, box([-1, 0], [0.1, 3])),
        (SAC, dict(OFF_POLICY, policy_kwargs=dict(net_arch=[8])), None),
        (TD3, dict(OFF_POLICY, policy_kwargs=dict(net_arch=[8])), None),
        (DQN, dict(OFF_POLICY, policy_kwargs=dict(net_arch=[32])), spaces.Discrete(9)),
    ],
)
def test_stock_policies(algorithm, settings, actions, tmp_path):
    env = SpacesEnv(box([-2, -2], [2, 2]), actions)
    assert_exports(trained(algorithm("MlpPolicy", env, **{"seed": 0, **settings})), tmp_path / "policy.pt2")


@pytest.mark.parametrize(
    ("space", "suffix"),
    [
        (box([[-1, 2, 0], [5, 7, -9]], [[1, 2, 3], [6, 70, 0]], np.float64), "onnx"),
        (spaces.Discrete(9), "pt2"),
        (spaces.MultiDiscrete([3, 4]), "onnx"),
        (spaces.MultiBinary(4), "pt2"),
    ],
    ids=str,
)
def test_action_spaces(space, suffix, tmp_path):
    env = SpacesEnv(box([-1, 0], [1, 5], np.float64), space)
    model = trained(make_model(env=env))
    policy = model.policy
    if not isinstance(space, spaces.Box):  # Centre the logits, or one choice may win in every state.
        with th.no_grad():
            features = policy.extract_features(policy.obs_to_tensor(raw_batch(env.observation_space))[0])
            [*policy.action_net.parameters()][-1].sub_(policy.action_net.logits(features).mean(dim=0))
    assert_exports(model, tmp_path / f"policy.{suffix}")


def test_actions_are_clipped(tmp_path):
    model = make_model()
    list(model.policy.action_net.mean_net.parameters())[1].data = th.tensor([50.0, -50.0, 50.0])
    export_policy(model, tmp_path / "policy.pt2")
    (actions,) = open_file(tmp_path / "policy.pt2")(raw_batch(model.observation_space, 1))
    np.testing.assert_array_equal(actions, np.float32([[2000, 0, 0.1]]))


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_a_dict_keeps_the_names_layout_and_dtypes_of_the_environment(suffix, tmp_path):
    parts = {"head/camera": CAMERA, "action": box([90], [110]), "gear": spaces.Discrete(3)}
    space = spaces.Dict({**parts, "switches": spaces.MultiDiscrete([2, 3])})
    model = trained(make_model(env=SpacesEnv(space), features_extractor_kwargs=dict(cnn_output_dim=4)))
    path = tmp_path / f"policy.{suffix}"
    assert_exports(model, path, space=space)
    raw = raw_batch(space, 3)
    any_order = suffix == "onnx" or th.__version__ >= "2.10"  # as export_policy says
    given = dict(reversed(raw.items())) if any_order else raw
    assert_same(open_file(path)(given)[0], model.predict(raw, deterministic=True)[0], model.action_space)
    if suffix == "onnx":
        graph = onnx.load(path).graph
        shapes = {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input}
        assert shapes == {key: ["batch", *part.shape] for key, part in space.items()}
        assert [output.name for output in graph.output] == ["action_"]


@pytest.mark.parametrize(("policy", "suffix"), [(None, "onnx"), ("MlpLstmPolicy", "pt2")])
def test_a_recurrent_policy_carries_its_state(policy, suffix, tmp_path):
    env = SpacesEnv(box([-1, 0], [1, 2]), box([-1, -3], [1, 4]))
    model = trained(make_model(RecurrentPPO, env, policy, n_lstm_layers=2))
    export_policy(model, tmp_path / f"policy.{suffix}")
    run = open_file(tmp_path / f"policy.{suffix}")
    for count in (1, 3):
        state, expected_state = np.zeros((2, 2, count, 4), np.float32), None
        for raw in raw_batch(env.observation_space, 5 * count).reshape(5, count, 2):
            actions, *state = run(raw, *state)
            expected, expected_state = model.predict(raw, expected_state, deterministic=True)
            assert_same(actions, expected, env.action_space)
        np.testing.assert_allclose(state, expected_state, atol=1e-5)
        assert np.abs(expected - model.predict(raw, deterministic=True)[0]).max() > 1e-3  # the state matters
