"""The front of every off-policy network."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from torch import nn

from sb3_gauss.networks.normalizer import ObservationNormalizer


class Encoder(nn.Module):
    """A network that starts with a features extractor, as SB3's actors and critics do."""

    optimizer: th.optim.Optimizer

    def __init__(self, space: spaces.Space, features_extractor: BaseFeaturesExtractor, normalize_images: bool) -> None:
        super().__init__()
        self.observation_space = space
        self.features_extractor = features_extractor
        self.features_dim = int(features_extractor.features_dim)
        self.normalize_images = normalize_images
        # A vector needs only a cast and the normaliser. SB3's general way costs more than a layer does.
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._is_plain = is_vector and type(features_extractor) is FlattenExtractor

    def use_normalizer(self, normalizer: ObservationNormalizer) -> None:
        """Normalise observations with the policy's normaliser, which does not become a part of this module."""
        self._normalize = normalizer.forward

    def features(self, obs: Any) -> th.Tensor:
        """Return the features of a batch of raw observations, as ``[B, F]``."""
        if self._is_plain:
            return self._normalize(obs.float())
        obs = preprocess_obs(obs, self.observation_space, self.normalize_images)
        return self.features_extractor(self._normalize(obs))

    def set_training_mode(self, mode: bool) -> None:
        """Switch the extractor, the one part that can have dropout or batch statistics. It happens twice a step."""
        self.__dict__["training"] = mode
        if not self._is_plain:
            self.features_extractor.train(mode)
