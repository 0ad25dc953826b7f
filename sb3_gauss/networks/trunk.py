"""The layers that an on-policy actor and critic share."""

import torch as th
from torch import nn

from sb3_gauss.networks.mlp import MLP


class SharedTrunk(nn.Module):
    """Replaces SB3's ``MlpExtractor``. It holds only the shared layers; the actor and the critic hold their own."""

    def __init__(self, shared_net: MLP) -> None:
        super().__init__()
        self.shared_net = shared_net
        self.latent_dim_pi = self.latent_dim_vf = shared_net.output_dim

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return net(features) if (net := self.shared_net) else features

    forward_critic = forward_actor

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        latent = self.forward_actor(features)
        return latent, latent
