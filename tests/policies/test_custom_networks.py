"""SB3's two ways to bring a network of one's own: a features extractor, and ``_build_mlp_extractor``."""

import pytest
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from torch import nn

from sb3_gauss import GaussPolicy, RecurrentGaussPolicy
from tests.policies.support import ROLLOUT, assert_round_trips, is_finite, make_model


class Custom(GaussPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = MlpExtractor(self.features_dim, dict(pi=[5], vf=[7]), nn.Tanh, "cpu")


class RecurrentCustom(RecurrentGaussPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = MlpExtractor(self.lstm_output_dim, dict(pi=[5], vf=[7]), nn.Tanh, "cpu")


class Caching(BaseFeaturesExtractor):
    """Makes a constant at its first call, as positional encodings do."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=4)
        self.linear, self.cache = nn.Linear(3, 4), None

    def forward(self, observations):
        if self.cache is None:
            self.cache = th.arange(4.0).cos()
        return self.linear(observations) * self.cache


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, Custom), (TRPO, Custom), (RecurrentPPO, RecurrentCustom)])
def test_a_subclass_replaces_the_hidden_layers(algorithm, policy, tmp_path):
    model = make_model(algorithm, policy=policy, distribution="beta", std_source="head")
    layers = [layer for layer in model.policy.modules() if isinstance(layer, nn.Linear)]
    assert [layer.out_features for layer in layers] == [5, 7, 3, 3, 1]
    before = [layer.weight.clone() for layer in layers]
    model.learn(3 * ROLLOUT)
    assert not any(layer.weight.equal(weight) for layer, weight in zip(layers, before, strict=True))
    assert_round_trips(model, tmp_path)


def test_an_extractor_may_cache_a_tensor_during_a_rollout():
    model = make_model(features_extractor_class=Caching)
    before = model.policy.features_extractor.linear.weight.clone()
    assert is_finite(model.learn(ROLLOUT).policy) and not model.policy.features_extractor.linear.weight.equal(before)
