"""Read the archives that ``model.save`` writes. They hold pickles."""

import json
import zipfile
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env.patch_gym import _convert_space

from sb3_gauss.storage.files import existing
from sb3_gauss.storage.migrations import FORMAT_VERSION, migrate_options
from sb3_gauss.storage.records import check_version

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")
CHECKPOINT = "checkpoint.zip"  # in the folder of a run that can resume; it holds an archive, and is not one
STAMP = "_sb3_gauss"  # the model's attribute, and the archive's JSON key, that holds the class and the format version


def stamp(name: str, cls: type) -> dict[str, Any]:
    """Return the stamp for an archive: the algorithm's name, the path of its class, and the format version."""
    return {"class": name, "path": f"{cls.__module__}:{cls.__qualname__}", "format_version": FORMAT_VERSION}


def inspect_archive(path: Any, stamped: bool = True) -> tuple[Any, dict[str, Any]]:
    """Check an archive without unpickling anything. Return its real path, and its attributes as they are in JSON.

    With ``stamped``, refuse an archive that was not written by one of our algorithms.
    """
    path = existing(path, "zip")
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            data = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
    except (zipfile.BadZipFile, EOFError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a model archive ({error}). Copy it again, or use an earlier save."
        ) from error
    if STAMP in data:
        check_version(path, data[STAMP]["format_version"], FORMAT_VERSION)
    elif stamped:
        raise ValueError(
            f"{path} was not saved by an algorithm of sb3-gauss. Load it with the class that saved it, as in "
            "stable_baselines3.PPO.load."
        )
    return path, data


def read_archive(path: Path, custom_objects: dict[str, Any] | None = None) -> tuple[dict[str, Any], Any]:
    """Return a model's attributes and its policy's state dict. ``custom_objects`` replace attributes, as in SB3."""
    _, stored = inspect_archive(path, stamped=False)
    try:
        data, params, _ = load_from_zip_file(path, custom_objects=custom_objects, device="cpu")
    except ImportError as error:
        cure = "Run: pip install gym shimmy" if error.name == "gym" else "Put it on the PYTHONPATH."
        raise ImportError(f"{path} needs code that is missing here ({error}). {cure}") from error
    if not data and path.name == CHECKPOINT:
        raise ValueError(f"{path} is a checkpoint of a run. Unzip it: it holds model.zip, and any vecnormalize.pkl.")
    if not data or "policy" not in params or not stored.keys() >= set(_NEEDED):
        raise ValueError(f"{path} holds no SB3 model that can be rebuilt here. Give the file that model.save wrote.")
    if lost := [name for name in _NEEDED if name not in data]:
        raise ValueError(
            f"{path} has attributes that cannot be unpickled here: {', '.join(lost)}. "
            "Load it with its algorithm's load and custom_objects for them, and save it again."
        )
    if not isinstance(data["observation_space"], spaces.Space):
        _upgrade_from_gym(data, params["policy"])
    data["policy_kwargs"] = migrate_options(data["policy_class"], data["policy_kwargs"])
    return data, params["policy"]


def _upgrade_from_gym(data: dict[str, Any], state: Any) -> None:
    """Upgrade an archive of SB3 1.x in place, as SB3's ``load`` does."""
    for name in ("observation_space", "action_space"):
        data[name] = _convert_space(data[name])
    data["policy_kwargs"].pop("device", None)
    # Before SB3 1.7, an on-policy state dict had the shared extractor under one name. It now has three.
    for name in [name for name in state if name.startswith("features_extractor.")]:
        state.setdefault(f"pi_{name}", state[name])
        state.setdefault(f"vf_{name}", state[name])
