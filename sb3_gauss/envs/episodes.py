"""Read how the episodes of a step ended, without a Python loop over the environments of a batched simulator."""

from typing import Any

import numpy as np

from sb3_gauss.envs.vector_env import Infos
from sb3_gauss.keys import map_keys, split_keys


def is_batch(infos: Any) -> bool:
    """Tell whether ``infos`` comes from a ``VectorEnv``, and no wrapper or callback can have changed it."""
    return type(infos) is Infos and not infos.made


def time_limits(infos: Any, dones: np.ndarray) -> np.ndarray:
    """Return, for each environment, whether a time limit has cut its episode off."""
    if is_batch(infos):
        return infos.time_limits
    cut = np.zeros(len(dones), bool)
    for env in dones.nonzero()[0]:
        cut[env] = infos[env].get("TimeLimit.truncated", False)
    return cut


def last_observations(obs: Any, infos: Any, ended: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return a copy of ``obs`` in which the ``ended`` environments have their observation from before the reset.

    Also return the indices of those that have reported one.
    """
    obs, envs = map_keys(np.copy, obs), ended.nonzero()[0]
    if not is_batch(infos):
        envs = np.array([env for env in envs if infos[env].get("terminal_observation") is not None], int)
    for key, part in split_keys(obs).items():
        if is_batch(infos):
            part[envs] = split_keys(infos.last_obs)[key][envs]
        else:
            for env in envs:
                part[env] = split_keys(infos[env]["terminal_observation"])[key]
    return obs, envs
