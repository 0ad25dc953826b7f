"""Whether a model was trained under ``VecNormalize``, and the statistics that one saves, which are a pickle."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize


def trained_under_vec_normalize(attributes: Mapping[str, Any]) -> bool | None:
    """Tell from a model's attributes whether it was trained under ``VecNormalize``. None means that it is unknown.

    On-policy models set ``_last_original_obs`` only under ``VecNormalize``. SB3's off-policy models always set it, so
    ours record the answer in ``_under_vec_normalize``.
    """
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


def read_vec_normalize(source: VecNormalize | str | os.PathLike[str]) -> VecNormalize:
    """Return ``source`` if it is a ``VecNormalize``, or else load one from that path, without an environment."""
    normalizer: object = source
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
