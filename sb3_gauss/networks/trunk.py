"""The layers that an on-policy actor and critic share."""

import torch as th
from torch import nn

from sb3_gauss.networks.tower import Tower


class SharedTrunk(nn.Module):
    """Stands where SB3 has its ``MlpExtractor``. It holds the shared layers; actor and critic own the rest."""

    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower
        self.is_empty = len(tower.layers) == 0
        self.latent_dim_pi = self.latent_dim_vf = tower.output_dim

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return features if self.is_empty else self.tower(features)

    forward_critic = forward_actor

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        latent = self.forward_actor(features)
        return latent, latent
