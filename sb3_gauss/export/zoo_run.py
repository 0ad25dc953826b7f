"""Read the config of the Zoo run whose folder holds an archive, without importing the Zoo."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sb3_gauss.storage.statistics_files import own_statistics


@dataclass(frozen=True)
class ZooRun:
    """The parts of a run's config that change observations or actions between the environment and the policy."""

    env_name: str
    statistics: Path  # the file of the archive's own VecNormalize statistics, which may be missing
    normalizes: bool
    normalizes_observations: bool
    stacks_frames: bool
    wrappers: list[str]

    def wrote(self, archive: Path) -> bool:
        """Tell whether ``archive`` has a name that the Zoo gives.

        Any other archive in the folder, such as a converted model, may expect differently scaled observations.
        """
        names = rf"{re.escape(self.env_name)}|best_model|rl_model_\d+_steps"
        return re.fullmatch(names, archive.stem) is not None


def find_run(archive: Path) -> ZooRun | None:
    """Return the run whose folder holds ``archive``. A run is recognised by ``ENV_ID/config.yml`` and ``args.yml``."""
    folders = [path.parent for path in archive.parent.glob("*/args.yml") if path.with_name("config.yml").is_file()]
    folders = [folder for folder in folders if folder.name == archive.stem] or folders
    if len(folders) != 1:
        return None
    config = _read_config(folders[0] / "config.yml")
    # A bool, a mapping, or Python source such as "dict(norm_obs=False)".
    normalize = str(config.get("normalize", "false")).lower()
    normalizes = normalize not in ("false", "null")
    return ZooRun(
        env_name=folders[0].name,
        statistics=own_statistics(archive, folders[0]),
        normalizes=normalizes,
        normalizes_observations=normalizes and not re.search(r"norm_obs\W+false", normalize),
        stacks_frames=config.get("frame_stack", "1") not in ("1", "null"),
        wrappers=[name for key in ("env_wrapper", "vec_env_wrapper") for name in _names(config.get(key))],
    )


def _read_config(path: Path) -> dict[str, Any]:
    """Return the config with every scalar as a string. This loader builds no object, so it imports nothing."""
    try:
        config = yaml.load(path.read_text(encoding="utf-8"), yaml.BaseLoader)
        return dict(config[0] if isinstance(config, list) else config)  # the Zoo dumps an OrderedDict's arguments
    except (yaml.YAMLError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, so the run's normalisation is not known. Restore it.") from error


def _names(wrappers: Any) -> list[str]:
    """Return the names in a Zoo list of wrappers, where each may be the key of its arguments."""
    if wrappers in (None, "null"):
        return []
    if isinstance(wrappers, list):
        return [name for wrapper in wrappers for name in _names(wrapper)]
    return list(wrappers) if isinstance(wrappers, dict) else [wrappers or "a wrapper class"]
