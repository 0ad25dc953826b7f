"""The ``nn.Module`` parts that the policies are made of. The two that a critic of your own needs are public."""

from sb3_gauss.networks.critic import Critic
from sb3_gauss.networks.mlp import MLP

__all__ = ["MLP", "Critic"]
