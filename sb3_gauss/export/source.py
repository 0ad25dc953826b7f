"""The source of an export: a policy, and the preprocessing between it and the environment in training."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_gauss.export.layout import guess_layout, pickles_strides, transposed_keys
from sb3_gauss.export.wrappers import STACKING, stacks_frames, wrapper_caveats
from sb3_gauss.export.zoo_run import ZooRun, find_run
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.storage.archives import read_archive
from sb3_gauss.storage.files import existing
from sb3_gauss.storage.vec_normalize import (
    check_takes_statistics,
    observation_moments,
    read_vec_normalize,
    trained_under_vec_normalize,
)

_PADDING = " Training padded an episode's first stacks after normalising, so pad with the statistics' mean, not zeros."


@dataclass
class Source:
    """A policy and its preprocessing. Keys are those of a Dict observation, or None for any other observation."""

    policy: BasePolicy  # a copy on the CPU, to trace
    original: BasePolicy  # the policy whose ``predict`` the file must match
    channels_last: set[str | None]  # images that SB3 transposed
    caveats: list[str]
    # This field and the next three come from VecNormalize.
    moments: dict[str | None, RunningMeanStd] = field(default_factory=dict)
    epsilon: float = 0.0
    clip: float = 0.0
    raw_dtypes: dict[str | None, np.dtype] = field(default_factory=dict)

    def raw_spaces(self) -> dict[str | None, spaces.Space]:
        """Return the parts of the observation space that the actor reads, as the environment has them."""
        parts = split_keys(self.policy.observation_space)
        for key, dtype in self.raw_dtypes.items():
            if dtype == np.uint8 and parts[key].dtype != dtype:  # VecNormalize gives an image a space of floats
                parts[key] = spaces.Box(0, 255, parts[key].shape, np.uint8)
        for key in self.channels_last:
            channels, *size = parts[key].shape
            parts[key] = spaces.Box(0, 255, (*size, channels), np.uint8)
        return {key: parts[key] for key in split_keys(getattr(self.policy, "actor_space", join_keys(parts)))}

    def add_statistics(self, vec_normalize: Any, attributes: Mapping[str, Any], stacked: bool) -> None:
        """Copy the observation statistics from a ``VecNormalize``, or from its file."""
        normalizer, parts = read_vec_normalize(vec_normalize), split_keys(self.policy.observation_space)
        check_takes_statistics(attributes, normalizer)
        self.epsilon, self.clip = float(normalizer.epsilon), float(normalizer.clip_obs)
        last_seen = split_keys(vars(normalizer).get("old_obs"))
        for key, moments in observation_moments(normalizer).items():
            shape, frame = parts[key].shape if key in parts else None, moments.mean.shape
            self.moments[key] = moments = moments.copy()
            if stacked and shape and len(shape) == len(frame) and shape != frame:  # each frame was normalised alone
                repeats = np.floor_divide(shape, frame)
                moments.mean, moments.var = np.tile(moments.mean, repeats), np.tile(moments.var, repeats)
                self.caveats = [caveat + _PADDING if caveat == STACKING else caveat for caveat in self.caveats]
            if moments.mean.shape != shape:
                raise ValueError(
                    f"The statistics of {'the observation' if key is None else repr(key)} have the shape {frame}, "
                    f"which does not fit the policy's {self.policy.observation_space}. Pass those of this model's run."
                )
            if last_seen.get(key) is not None:
                self.raw_dtypes[key] = last_seen[key].dtype


def from_model(model: BaseAlgorithm, vec_normalize: Any) -> Source:
    """Describe a model in memory. Its environment, if it has one, shows the wrappers."""
    if not isinstance(model, BaseAlgorithm):
        raise ValueError(f"export_policy takes a model, not a {type(model).__name__}. Load one, as with PPO.load.")
    if vec_normalize is None:
        vec_normalize = model.get_vec_normalize_env()
    if vec_normalize is None and trained_under_vec_normalize(vars(model)):
        raise ValueError(
            "The model was trained under VecNormalize. Pass its statistics as vec_normalize, "
            "or vec_normalize=False if that normalised rewards only."
        )
    policy = _rebuild(vars(model), model.policy.state_dict())
    # Check against the float32 CPU copy if the model uses a GPU or bfloat16: the rounding of TF32 and bfloat16 alone
    # exceeds the tolerance.
    original = model.policy if model.device.type == "cpu" and not _precision_caveat(vars(model)) else policy
    if model.env is None:
        source = Source(policy, original, *guess_layout(vars(model), keeps_strides=False))
    else:
        source = Source(policy, original, transposed_keys(model.env), wrapper_caveats(model.env))
    source.caveats += _precision_caveat(vars(model))
    if vec_normalize is not None and vec_normalize is not False:
        source.add_statistics(vec_normalize, vars(model), stacks_frames(model.env))
    return source


def from_archive(path: Path, vec_normalize: Path | None) -> Source:
    """Describe a saved model. The Zoo run around it, if there is one, shows the wrappers."""
    path = existing(path, "zip")
    attributes, state = read_archive(path)
    run = find_run(path)
    if vec_normalize is None:
        vec_normalize = _find_statistics(path, attributes, run)
    policy = _rebuild(attributes, state)
    source = Source(policy, policy, *guess_layout(attributes, pickles_strides(path)))
    source.caveats += _precision_caveat(attributes)
    if run is not None and run.stacks_frames:
        source.caveats.append(STACKING)
    if run is not None and run.wrappers:
        source.caveats.append(
            f"The run's wrappers are not part of the export: {', '.join(run.wrappers)}. "
            "Apply those that change observations or actions around it."
        )
    if vec_normalize is not None:
        stacked = run is not None and (run.stacks_frames or any("VecFrameStack" in name for name in run.wrappers))
        source.add_statistics(vec_normalize, attributes, stacked)
    return source


def _find_statistics(archive: Path, attributes: Mapping[str, Any], run: ZooRun | None) -> Path | None:
    """Return the ``VecNormalize`` file of the archive's Zoo run, or None if the model needs none."""
    if run is not None:
        if run.normalizes_observations and not run.wrote(archive):
            raise ValueError(
                f"{archive} lies in a Zoo run that normalised its observations, but is not one of that run's archives. "
                "Pass its statistics with --vec-normalize, or if it takes raw observations, move it out of the folder."
            )
        if run.statistics.is_file():
            return run.statistics
        if run.normalizes_observations:
            raise ValueError(
                f"The run normalised its observations, and {run.statistics} is missing. "
                "Restore it, or pass --vec-normalize."
            )
        if run.normalizes:  # the rewards only
            return None
    if trained_under_vec_normalize(attributes):
        raise ValueError(f"{archive} was trained under VecNormalize. Pass its statistics file with --vec-normalize.")
    return None


def _rebuild(attributes: Mapping[str, Any], state: Mapping[str, Any]) -> BasePolicy:
    """Build a new policy with the given weights, without its algorithm.

    An archive may not name its algorithm, and tracing must not change a model that is in use.
    """
    policy_class, options = attributes["policy_class"], copy.deepcopy(attributes["policy_kwargs"])
    if issubclass(policy_class, ActorCriticPolicy) and attributes.get("use_sde"):
        options["use_sde"] = True
    if attributes.get("_policy_name") == "MlpPolicy":  # off-policy, MlpPolicy flattens even an image
        options.setdefault("features_extractor_class", FlattenExtractor)
    with th.random.fork_rng(devices=[]), th.no_grad():  # with gradients, gSDE's noise could not be copied
        try:
            policy = policy_class(attributes["observation_space"], attributes["action_space"], lambda _: 0.0, **options)
            policy.load_state_dict(state)
        except (TypeError, RuntimeError) as error:
            raise ValueError(
                f"{policy_class.__name__} cannot be rebuilt from its policy_kwargs and weights, "
                f"so it cannot be exported: {error}"
            ) from error
    policy.set_training_mode(False)
    return policy.requires_grad_(False)


def _precision_caveat(attributes: Mapping[str, Any]) -> list[str]:
    if attributes.get("_precision", attributes.get("precision")) != "bfloat16":
        return []
    return ["The export computes in float32, so it differs from this model's predict by the rounding of bfloat16."]
