"""The parts that the policies are made of. Those that your own critic or algorithm needs are public."""

from sb3_gauss.networks.critic import Critic
from sb3_gauss.networks.mlp import MLP
from sb3_gauss.networks.targets import Target

__all__ = ["MLP", "Critic", "Target"]
