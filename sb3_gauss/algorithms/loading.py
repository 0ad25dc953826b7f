"""Open an archive without knowing which algorithm wrote it."""

import pkgutil
from typing import Any

from stable_baselines3.common.type_aliases import GymEnv

from sb3_gauss.algorithms.off_policy.d2td3 import D2TD3
from sb3_gauss.algorithms.off_policy.mpo import MPO
from sb3_gauss.algorithms.off_policy.nastd3 import NASTD3
from sb3_gauss.algorithms.off_policy.sac import SAC
from sb3_gauss.algorithms.off_policy.std3 import STD3
from sb3_gauss.algorithms.off_policy.td3 import TD3
from sb3_gauss.algorithms.off_policy.virel import VIREL
from sb3_gauss.algorithms.ppo.ppo import PPO
from sb3_gauss.storage.archives import STAMP, inspect_archive

ALGORITHMS = {algorithm.name: algorithm for algorithm in (PPO, MPO, VIREL, D2TD3, STD3, NASTD3, SAC, TD3)}


def load(path: Any, env: GymEnv | None = None, **kwargs: Any) -> Any:
    """Load an archive as the class that saved it: an algorithm of this package, or your subclass of one.

    An archive contains pickles, so open only those that you trust.

    :param path: the archive, with or without its ``.zip``, or an open file
    :param env: the environment to continue learning in, which is not needed to predict
    :param kwargs: further arguments for the ``load`` method of that class
    """
    path, data = inspect_archive(path)
    origin = data[STAMP]
    is_ours = origin.get("path", "sb3_gauss.").startswith("sb3_gauss.")  # then its module may have moved since
    try:
        algorithm = ALGORITHMS[origin["class"]] if is_ours else pkgutil.resolve_name(origin["path"])
    except (ImportError, AttributeError, ValueError, KeyError) as error:
        raise ValueError(
            f"{path} was saved by {origin.get('path', origin['class'])}, which cannot be imported here ({error}). "
            "Make that class importable, or call its own load method."
        ) from error
    return algorithm.load(path, env, **kwargs)
