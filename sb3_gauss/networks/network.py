"""The input stage of every off-policy network: preprocessing, the normaliser and the features extractor."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn
from torch.nn import functional as F

from sb3_gauss.keys import split_keys


class Preprocessor:
    """Turns raw observations into floats as SB3 does. SB3's function reads the space, which a compiler cannot trace.

    Keys that are not in the space are dropped.
    """

    def __init__(self, space: spaces.Space, normalize_images: bool) -> None:
        parts = split_keys(space)
        self.keys = list(parts)
        self.images = [key for key, part in parts.items() if normalize_images and is_image_space(part)]
        self.classes = {
            key: np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).tolist()
            for key, part in parts.items()
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
        }

    def __call__(self, obs: Any, key: str | None = None) -> Any:
        if isinstance(obs, dict):
            return {name: self(part, name) for name, part in obs.items() if name in self.keys}
        if key in self.classes:
            columns = zip(obs.long().reshape(obs.shape[0], -1).unbind(1), self.classes[key], strict=True)
            return th.cat([F.one_hot(column, n) for column, n in columns], dim=1).float()
        return obs.float() / 255 if key in self.images else obs.float()


class Network(BaseModel):
    """An actor or a critic. As in SB3, it can be saved and loaded alone, and so it has its own copy of the normaliser.

    :param modules: ``features_extractor``, ``normalizer``, and the subclass's own parts
    """

    features_extractor: Any
    normalizer: Any
    weight_norm = False  # whether project_weights runs after each optimizer step

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, normalize_images: bool, **modules: nn.Module
    ) -> None:
        super().__init__(observation_space, action_space, normalize_images=normalize_images)
        for name, module in modules.items():
            setattr(self, name, module)
        self.features_dim = int(self.features_extractor.features_dim)
        self.preprocess = Preprocessor(observation_space, normalize_images)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return dict(super()._get_constructor_parameters(), **dict(self.named_children()))

    def obs_to_tensor(self, observation: Any) -> Any:
        """Convert as SB3 does, after dropping the keys that this network does not read."""
        if isinstance(observation, dict) and isinstance(self.observation_space, spaces.Dict):
            observation = {key: part for key, part in observation.items() if key in self.observation_space.spaces}
        return super().obs_to_tensor(observation)

    def extract_features(self, obs: Any, features_extractor: nn.Module) -> th.Tensor:
        return features_extractor(self.normalizer(self.preprocess(obs)))

    def features(self, obs: Any) -> th.Tensor:
        """Return the features of a batch of raw observations, as ``[B, F]``."""
        return self.extract_features(obs, self.features_extractor)

    def input_layers(self) -> list[nn.Module]:
        """Return the layers that read the features."""
        raise NotImplementedError

    def project_weights(self) -> None:
        """Apply weight norm to the linear layers behind the features extractor."""
        raise NotImplementedError
