"""Check that a config fits the agent given with ``-i``. The Zoo would silently train with a mismatch."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss.storage.archives import read_archive
from sb3_gauss.storage.vec_normalize import check_takes_statistics, observation_moments, read_vec_normalize
from sb3_gauss.zoo.config.fingerprint import differences, fingerprint
from sb3_gauss.zoo.config.hyperparams import clean_policy_kwargs, policy_class
from sb3_gauss.zoo.config.values import Config


def check_trained_agent(archive: Path, statistics: Path, algorithm: type[BaseAlgorithm], hyperparams: Config) -> None:
    """Refuse a config with another policy than the agent's, or one that would scale its observations differently."""
    data, _ = read_archive(archive)
    _check_policy(archive, data, algorithm, hyperparams)
    _check_normalization(archive, data, statistics, hyperparams.get("normalize", False))


def _check_policy(archive: Path, data: dict[str, Any], algorithm: type[BaseAlgorithm], hyperparams: Config) -> None:
    """Refuse a config with another policy than the archive's. The Zoo would ignore it and keep the archive's."""
    wanted = hyperparams.get("policy_kwargs", {})
    stored = clean_policy_kwargs(data["policy_class"], {k: v for k, v in data["policy_kwargs"].items() if k in wanted})
    old = {"policy": data["policy_class"], "policy_kwargs": stored}
    new = {"policy": policy_class(algorithm, hyperparams["policy"]), "policy_kwargs": wanted}
    changes = differences((fingerprint(old), fingerprint(new)))
    if changes:
        raise ValueError(
            f"The config's policy differs from that of {archive}: {changes}. "
            "Use the config that it was trained with, or convert a stock PPO with sb3_gauss.from_stock."
        )


def _check_normalization(archive: Path, data: dict[str, Any], statistics: Path, normalize: bool | Config) -> None:
    """Refuse a config whose ``normalize`` does not match the statistics beside the archive.

    The Zoo loads those statistics whatever the config says, and starts new ones if the file is missing.
    """
    wanted = bool(normalize.get("norm_obs", True) if isinstance(normalize, dict) else normalize)
    normalizer = read_vec_normalize(statistics) if statistics.is_file() else None
    try:
        check_takes_statistics(data, normalizer)
    except ValueError as error:
        raise ValueError(f"The Zoo would use {statistics}. {error} Give {archive} a folder of its own.") from None
    if wanted and not observation_moments(normalizer):
        raise ValueError(
            f"The config normalises observations, but {statistics} is missing or has no statistics of them. "
            f"Restore it, or if {archive} takes raw observations, set 'normalize: {{norm_obs: false}}'."
        )
    if observation_moments(normalizer) and not wanted:
        raise ValueError(
            f"The Zoo would normalise observations with {statistics}, but the config does not. "
            f"Set 'normalize: true', or if {archive} takes raw observations, give it a folder of its own."
        )
