"""How ``sb3-gauss enjoy`` and ``video`` differ from the Zoo's script."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_zoo3 import utils as zoo
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.storage.statistics_files import LATEST_STATISTICS
from sb3_gauss.wrappers import continue_fade
from sb3_gauss.zoo.statistics import find_statistics


class Viewing:
    """Finds the model, makes its environment and loads it. The Zoo's script calls the three methods in that order.

    :param record: wraps the environment, which then renders to arrays
    """

    def __init__(self, algorithm: type[BaseAlgorithm], record: Callable[[VecEnv], VecEnv] | None = None) -> None:
        self.algorithm = algorithm
        self.record = record

    def get_model_path(self, *args: Any) -> tuple[str, str, str]:
        """Find the model as the Zoo does, and remember it."""
        name, archive, run_folder = zoo.get_model_path(*args)
        self.archive = Path(archive)
        return name, archive, run_folder

    def create_test_env(self, env_id: str, **kwargs: Any) -> VecEnv:
        """Make the environment, with the model's own ``VecNormalize`` statistics."""
        with tempfile.TemporaryDirectory() as folder:  # the Zoo takes a folder, and reads one name in it
            if kwargs["hyperparams"].get("normalize"):
                statistics = find_statistics(self.archive, Path(kwargs["stats_path"]).name)
                if statistics.is_file():
                    shutil.copy(statistics, Path(folder, LATEST_STATISTICS))
                    kwargs["stats_path"] = folder
            if self.record is None:
                self.env = zoo.create_test_env(env_id, **kwargs)
            else:
                self.env = self.record(_create_rendering_env(env_id, kwargs))
        return self.env

    def load(self, path: str, **kwargs: Any) -> BaseAlgorithm:
        """Load the model without allocating a replay buffer. The Zoo does that only for its own algorithms."""
        if issubclass(self.algorithm, OffPolicyAlgorithm):
            kwargs["buffer_size"] = 1
        model = self.algorithm.load(path, **kwargs)
        # A GuidedAction would otherwise start its fade again, and show the guide in place of the policy.
        continue_fade(self.env, model.num_timesteps // model.n_envs)
        return model


def _create_rendering_env(env_id: str, kwargs: dict[str, Any]) -> VecEnv:
    kwargs["env_kwargs"] |= {"render_mode": "rgb_array"}
    try:
        return zoo.create_test_env(env_id, **kwargs)
    except TypeError as error:
        if "argument 'render_mode'" not in str(error):
            raise
        raise ValueError(f"{env_id} takes no render_mode. Give it the render mode 'rgb_array'.") from error
