"""The names under which a Zoo run keeps the ``VecNormalize`` statistics of each of its models."""

import re
from pathlib import Path

from sb3_gauss.storage.archives import inspect_archive

LATEST_STATISTICS = "vecnormalize.pkl"  # in the folder ENV_ID of a run


def statistics_name(prefix: str, steps: int | str) -> str:
    """Return the name of the statistics of a model from the middle of a run, as SB3's ``CheckpointCallback`` has it."""
    return f"{prefix}_vecnormalize_{steps}_steps.pkl"


def own_statistics(archive: Path, config_folder: Path) -> Path:
    """Return where a run keeps the statistics that ``archive`` was saved under. The file may be missing.

    The Zoo itself keeps one file, which it replaces with each best model and with the final one. That file also serves
    any other archive of the same step.
    """
    latest = config_folder / LATEST_STATISTICS
    match = re.fullmatch(r"(best_model)|(rl_model)_\d+_steps", archive.stem)
    if match is None:
        return latest
    steps = _steps(archive)
    own = archive.with_name(statistics_name(match[1] or match[2], steps))
    if own.is_file():
        return own
    final, best = archive.with_name(f"{config_folder.name}.zip"), archive.with_name("best_model.zip")
    if final.is_file():
        return latest if _steps(final) == steps else own
    # The statistics of another best model show that the run was killed between saving this one and its statistics.
    interrupted = any(archive.parent.glob(statistics_name("best_model", "*")))
    return latest if best.is_file() and _steps(best) == steps and not interrupted else own


def _steps(archive: Path) -> int:
    _, attributes = inspect_archive(archive, stamped=False)
    return attributes.get("num_timesteps", 0)
