"""Start from demonstrations or a teacher, and then go on with RL."""

from sb3_gauss.imitation.cloning import clone
from sb3_gauss.imitation.demonstrations import Demonstrations
from sb3_gauss.imitation.distillation import distill

__all__ = ["Demonstrations", "clone", "distill"]
