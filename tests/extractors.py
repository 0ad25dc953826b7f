"""Features extractors as users write them. Stored archives name these classes, so they must stay in this module."""

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class Masked(BaseFeaturesExtractor):
    """Multiplies the observation by its first element, a mask that tells whether the rest is present."""

    def __init__(self, space):
        super().__init__(space, space.shape[0] - 1)

    def forward(self, x):
        return x[:, :1] * x[:, 1:]
