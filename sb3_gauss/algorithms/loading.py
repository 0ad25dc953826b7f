"""Open an archive without knowing which algorithm wrote it."""

from typing import Any

from stable_baselines3.common.type_aliases import GymEnv

from sb3_gauss.algorithms.archive import open_archive
from sb3_gauss.algorithms.d2td3 import D2TD3
from sb3_gauss.algorithms.mpo import MPO
from sb3_gauss.algorithms.nastd3 import NASTD3
from sb3_gauss.algorithms.std3 import STD3
from sb3_gauss.algorithms.virel import VIREL

ALGORITHMS = {algorithm.name: algorithm for algorithm in (MPO, VIREL, D2TD3, STD3, NASTD3)}


def load(path: Any, env: GymEnv | None = None, **kwargs: Any) -> Any:
    """Load an archive of MPO, VIREL, D2TD3, STD3 or NASTD3. An archive is a pickle: open only those that you trust.

    :param path: the archive, with or without its ``.zip``, or an open file
    :param env: the environment to go on learning in; not needed to predict
    :param kwargs: as for the class's own ``load``
    """
    path, name, _ = open_archive(path)
    if name not in ALGORITHMS:
        raise ValueError(f"{path} was saved by {name}, which this sb3-gauss does not have. Upgrade sb3-gauss.")
    return ALGORITHMS[name].load(path, env, **kwargs)
