"""Keep each model of a run with its own ``VecNormalize`` statistics. The Zoo keeps only the latest."""

import sys
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.storage.statistics_files import LATEST_STATISTICS, own_statistics, statistics_name


class SaveBestStatistics(BaseCallback):
    """Saves the statistics that a new ``best_model.zip`` was scored with. An ``EvalCallback`` calls it.

    :param config_folder: the run's ``ENV_ID`` folder
    """

    def __init__(self, config_folder: Path) -> None:
        super().__init__()
        self.config_folder = config_folder

    def _on_step(self) -> bool:
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is not None:
            run = self.config_folder.parent
            own = run / statistics_name("best_model", self.num_timesteps)
            normalizer.save(str(own))
            normalizer.save(str(self.config_folder / LATEST_STATISTICS))  # for the Zoo's own scripts
            for earlier in set(run.glob(statistics_name("best_model", "*"))) - {own}:
                earlier.unlink()
        return True


def find_statistics(archive: Path, env_name: str) -> Path:
    """Return the file of a model's own statistics. If the run lacks it, say so, and return the run's latest."""
    own = own_statistics(archive, archive.parent / env_name)
    latest = archive.parent / env_name / LATEST_STATISTICS
    if own.is_file():
        return own
    if latest.is_file():
        print(
            f"Warning: the run has not kept the VecNormalize statistics of {archive.name}. "
            f"Those in {latest} are used, so the agent may act otherwise than when it was saved.",
            file=sys.stderr,
        )
    return latest
