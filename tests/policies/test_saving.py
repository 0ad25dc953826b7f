import copy

import numpy as np
import pytest
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

from sb3_gauss import GaussPolicy
from sb3_gauss.policies import base
from sb3_gauss.policies.options.presets import DEFAULTS
from tests.envs import Fault, SpacesEnv
from tests.policies.support import (
    ALGORITHMS,
    ROLLOUT,
    assert_round_trips,
    assert_same_actions,
    make_model,
    observations,
)

OTHER_DEFAULTS = dict(
    DEFAULTS,
    distribution="beta",
    std_source="tower",
    layer_norm=False,
    activation_fn="elu",
    normalize_observations=False,
)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_everything_comes_back_and_goes_on_changing(algorithm, tmp_path):
    options = dict(
        std_init=np.array([0.2, 0.3, 0.4]),
        std_bounds=(0.01, (1, 2, 3)),
        std_schedule=dict(final=0.5, steps=100),
        share_features_extractor=False,
    )
    model = make_model(algorithm, **options).learn(2 * ROLLOUT)
    model.policy.set_std(0.25)
    loaded = assert_round_trips(model, tmp_path)
    th.testing.assert_close(loaded.policy.optimizer.state_dict()["state"], model.policy.optimizer.state_dict()["state"])
    loaded.set_env(SpacesEnv())
    after = loaded.learn(2 * ROLLOUT).policy.state_dict()
    unchanged = [name for name, tensor in model.policy.state_dict().items() if tensor.equal(after[name])]
    assert unchanged == ["initial_weight_sums", "pretrained", "normalizer.parts.0._extra_state", "action_net.std.base"]


@pytest.mark.parametrize(
    "options",
    [
        dict(n_lstm_layers=2, lstm_kwargs=dict(bias=False)),
        dict(shared_lstm=True, enable_critic_lstm=False),
        dict(enable_critic_lstm=False, net_arch=dict(shared=[4], pi=[4], vf=[4])),
    ],
)
def test_the_lstm_options_are_saved(options, tmp_path):
    model = make_model(RecurrentPPO, **options).learn(ROLLOUT)
    policy = assert_round_trips(model, tmp_path).policy
    assert policy.lstm_actor.num_layers == options.get("n_lstm_layers", 1)
    assert policy.shared_lstm == options.get("shared_lstm", False)
    assert (policy.lstm_critic is not None) == options.get("enable_critic_lstm", True)


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_a_policy_saved_under_other_defaults_reloads_exactly(algorithm, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sb3_gauss.policies.on_policy.OnPolicyBase.defaults", OTHER_DEFAULTS)
        model = make_model(algorithm).learn(2 * ROLLOUT)
    loaded = assert_round_trips(model, tmp_path)
    assert type(loaded.policy.action_dist).__name__ == "BetaDistribution"
    th.testing.assert_close(loaded.policy.optimizer.state_dict()["state"], model.policy.optimizer.state_dict()["state"])
    loaded.set_env(SpacesEnv())
    loaded.learn(ROLLOUT)
    assert not th.equal(loaded.policy.value_net[0].weight, model.policy.value_net[0].weight)
    assert_round_trips(loaded, tmp_path)
    loaded.set_env(Fault(SpacesEnv(), "reward", np.nan, at=1))
    with pytest.raises(ValueError, match="gradient is not finite"):
        loaded.learn(ROLLOUT)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "FORMAT_VERSION", base.FORMAT_VERSION + 1)
        make_model().policy.save(tmp_path / "policy.pth")
    with pytest.raises(ValueError, match="Upgrade sb3-gauss"):
        GaussPolicy.load(tmp_path / "policy.pth")


def test_a_deep_copy_has_weights_and_statistics_of_its_own():
    model = make_model(std_source="head").learn(2 * ROLLOUT)
    snapshot, other = copy.deepcopy(model.policy), make_model(std_source="head").policy
    other.load_state_dict(model.policy.state_dict())
    model.learn(2 * ROLLOUT)
    assert_same_actions(snapshot, other)


@pytest.mark.parametrize("covariance", ["diagonal", "isotropic", "full"])
def test_a_std_loaded_far_beyond_new_bounds_does_not_stick_to_them(covariance, tmp_path):
    make_model(std_init=0.01, std_rate=1, covariance=covariance).learn(ROLLOUT).save(tmp_path / "model.zip")
    options = dict(net_arch=[8], std_rate=1, covariance=covariance, std_bounds=(0.2, 1))
    changes = dict(policy_kwargs=options, ent_coef=100.0)
    policy = (
        PPO.load(tmp_path / "model.zip", SpacesEnv(), device="cpu", custom_objects=changes).learn(2 * ROLLOUT).policy
    )
    assert policy.std(np.zeros(3)).min() > 0.202


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_it_can_be_traced_as_sb3s_manual_shows(tmp_path):
    class Deterministic(th.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    module = Deterministic(make_model().learn(2 * ROLLOUT).policy).eval()
    batch = th.tensor(observations(module.policy))
    th.jit.trace(module, batch[:1]).save(tmp_path / "traced.pt")
    th.testing.assert_close(th.jit.load(tmp_path / "traced.pt")(batch), module(batch))


def test_the_weights_of_a_policy_with_a_preset_do_not_bring_the_preset():
    policy = make_model(layer_norm=False, normalize_observations=False).policy
    optimizer, modules = policy.optimizer, list(policy.modules())
    policy.load_state_dict(make_model(preset="stock").policy.state_dict())
    assert policy.optimizer is optimizer and list(policy.modules()) == modules
