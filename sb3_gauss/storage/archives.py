"""Read the archives that ``model.save`` writes. They hold pickles."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file


def read_archive(path: Path) -> tuple[dict[str, Any], Any]:
    """Return a model's attributes and its policy's state dict."""
    try:
        data, params, _ = load_from_zip_file(path, device="cpu")
    except ValueError as error:
        raise ValueError(f"{path} is cut short, or is no zip file. Give the file that model.save wrote.") from error
    except ImportError as error:
        raise ImportError(f"{path} needs code that is missing here ({error}). Put it on the PYTHONPATH.") from error
    if not data and path.name == "checkpoint.zip":
        raise ValueError(f"{path} is a checkpoint of a run. Unzip it: it holds model.zip, and any vecnormalize.pkl.")
    if not data or "policy" not in params or not {"policy_class", "policy_kwargs"} <= data.keys():
        raise ValueError(f"{path} holds no SB3 model that can be rebuilt here. Give the file that model.save wrote.")
    return data, params["policy"]
