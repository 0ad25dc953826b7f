"""The front of every off-policy network."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn


class Encoder(nn.Module):
    """A network that starts with a features extractor, as SB3's actors and critics do."""

    optimizer: th.optim.Optimizer

    def __init__(self, space: spaces.Space, features_extractor: BaseFeaturesExtractor, normalize_images: bool) -> None:
        super().__init__()
        self.observation_space = space
        self.features_extractor = features_extractor
        self.features_dim = int(features_extractor.features_dim)
        self.normalize_images = normalize_images

    def features(self, obs: PyTorchObs) -> th.Tensor:
        """Return the features of a batch of raw observations, as ``[B, F]``."""
        return self.features_extractor(preprocess_obs(obs, self.observation_space, self.normalize_images))

    def set_training_mode(self, mode: bool) -> None:
        """Switch the extractor, the one part that can have dropout or batch statistics. It happens twice a step."""
        self.__dict__["training"] = mode
        self.features_extractor.train(mode)
