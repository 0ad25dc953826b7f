"""Read what SB3 saves: a model's archive, and the statistics of a ``VecNormalize``. Both are pickles."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize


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


def trained_under_vec_normalize(attributes: Mapping[str, Any]) -> bool | None:
    """Return what a model's attributes show, or None: SB3's off-policy models set the telling one in any case."""
    if "gae_lambda" not in attributes:
        return attributes.get("_under_vec_normalize")
    if attributes.get("_last_original_obs") is not None:
        return True
    return False if attributes.get("num_timesteps") else None


def check_takes_statistics(attributes: Mapping[str, Any], normalizer: VecNormalize | None) -> None:
    """Refuse observation statistics for a model that is known to have learned from raw observations."""
    if trained_under_vec_normalize(attributes) is False and observation_moments(normalizer):
        raise ValueError(
            "The model takes raw observations, which these VecNormalize statistics would change: it was trained "
            "without them, or from_stock has moved them into its policy. Leave them out."
        )


def read_vec_normalize(source: Any) -> VecNormalize:
    """Return ``source``, or what the file of that name holds. The latter wraps no environment."""
    normalizer = source
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            raise FileNotFoundError(f"There is no statistics file {source}. Give the one that VecNormalize.save wrote.")
        try:
            normalizer = pickle.loads(Path(source).read_bytes())
        except (pickle.UnpicklingError, EOFError, AttributeError, IndexError, KeyError, ValueError):
            normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(
            f"vec_normalize={source!r} is not valid. Give a VecNormalize, or the whole file that its save() wrote."
        )
    if any(moments.count < 1 for moments in observation_moments(normalizer).values()):
        raise ValueError(
            "The VecNormalize has seen no observation, so it is not the one that the model was trained under. "
            "Pass the saved statistics as vec_normalize."
        )
    return normalizer


def observation_moments(normalizer: VecNormalize | None) -> dict[str | None, RunningMeanStd]:
    """Return the statistics of each normalised key. The key None stands for an observation that is not a Dict."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    if isinstance(normalizer.obs_rms, dict):
        return {key: normalizer.obs_rms[key] for key in normalizer.norm_obs_keys or ()}
    return {None: normalizer.obs_rms}
