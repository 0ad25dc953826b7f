"""The algorithms that we add to the Zoo's tables."""

from rl_zoo3 import ALGOS
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_gauss

OUR_ALGOS: dict[str, type[BaseAlgorithm]] = {}
if hasattr(sb3_gauss, "GaussPolicy"):

    class GaussPPO(PPO):
        policy_aliases = dict.fromkeys(PPO.policy_aliases, sb3_gauss.GaussPolicy)

    OUR_ALGOS["gauss_ppo"] = GaussPPO
for _name in ("MPO", "VIREL", "D2TD3", "STD3", "NASTD3"):
    if hasattr(sb3_gauss, _name):
        OUR_ALGOS[_name.lower()] = getattr(sb3_gauss, _name)


def register() -> None:
    """Add our algorithms to the RL Zoo."""
    ALGOS.update(OUR_ALGOS)
