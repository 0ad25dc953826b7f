"""The source of an export: a policy, and what lay between it and the environment in training."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.export.caveats import BFLOAT16, PADDING, wrapper_caveats
from sb3_gauss.export.layout import channels_last_keys
from sb3_gauss.export.zoo_run import ZooRun, find_run
from sb3_gauss.keys import split_keys
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.storage.archives import read_archive
from sb3_gauss.storage.files import existing
from sb3_gauss.storage.training_wrappers import ATTRIBUTE, read_wrappers
from sb3_gauss.storage.vec_normalize import (
    check_takes_statistics,
    observation_moments,
    read_vec_normalize,
    trained_under_vec_normalize,
)
from sb3_gauss.storage.wrappers import Normalization, Wrappers

#: A ``VecNormalize``, or its file.
Statistics = VecNormalize | str | os.PathLike[str]


@dataclass
class Source:
    """A policy and its surroundings. Keys are those of a Dict observation, or None for any other observation.

    An observation is transposed, then normalised, and the policy's action goes through the wrappers' rescalings.
    """

    policy: BasePolicy  # a copy on the CPU, to trace
    original: BasePolicy  # the policy whose ``predict`` the file must match
    wrappers: Wrappers
    channels_last: set[str | None]  # images that SB3 transposed
    caveats: list[str]
    normalizations: list[Normalization] = field(default_factory=list)  # of the wrappers, then of VecNormalize

    @property
    def moments(self) -> dict[str | None, RunningMeanStd]:
        """The statistics of the raw observations, which are those of each key's first normalisation."""
        return {normalization.key: normalization.moments for normalization in reversed(self.normalizations)}

    @property
    def action_space(self) -> spaces.Space:
        """The space of the actions that the environment gets."""
        return self.wrappers.rescalings[-1].inner if self.wrappers.rescalings else self.policy.action_space

    def raw_spaces(self) -> dict[str | None, spaces.Space]:
        """Return the parts of the observation space that the actor reads, as the environment has them."""
        parts = _actor_parts(self.policy)
        for normalization in reversed(self.normalizations):
            if normalization.key in parts and normalization.raw_space is not None:
                parts[normalization.key] = normalization.raw_space
        for key in self.channels_last:
            channels, *size = parts[key].shape or ()
            parts[key] = spaces.Box(0, 255, (*size, channels), np.uint8)
        return parts

    def add_normalization(self, normalization: Normalization) -> None:
        """Append a normalisation. If frames were stacked after it, it is repeated for each of them."""
        key, frame = normalization.key, normalization.moments.mean.shape
        parts = split_keys(self.policy.observation_space)
        shape = parts[key].shape if key in parts else None
        if "VecFrameStack" in self.wrappers.left_out and shape and len(shape) == len(frame) and shape != frame:
            normalization = _repeated(normalization, np.floor_divide(shape, frame))
            if PADDING not in self.caveats:
                self.caveats.append(PADDING)
        if normalization.moments.mean.shape != shape:
            raise ValueError(
                f"The statistics of {'the observation' if key is None else repr(key)} have the shape {frame}, "
                f"which does not fit the policy's {self.policy.observation_space}. Pass those of this model's run."
            )
        self.normalizations.append(normalization)


def from_model(
    model: BaseAlgorithm, vec_normalize: Statistics | Literal[False] | None, image_layout: str | None = None
) -> Source:
    """Describe a model in memory. If it does not record its wrappers, its environment shows them."""
    if not isinstance(model, BaseAlgorithm):
        raise ValueError(f"export_policy takes a model, not a {type(model).__name__}. Load one, as with PPO.load.")
    attributes = vars(model)  # as its archive would hold them
    if vec_normalize is None:
        vec_normalize = model.get_vec_normalize_env()
    if vec_normalize is None and trained_under_vec_normalize(attributes):
        raise ValueError(
            "The model was trained under VecNormalize. Pass its statistics as vec_normalize, "
            "or vec_normalize=False if that normalised rewards only."
        )
    if attributes.get(ATTRIBUTE) is not None:
        wrappers = attributes[ATTRIBUTE].update()
    else:
        wrappers = Wrappers() if model.env is None else read_wrappers(model.env)
    statistics = None if vec_normalize is False else vec_normalize
    bfloat16 = getattr(model.policy, "precision", None) == "bfloat16"
    source = _describe(attributes, model.policy.state_dict(), wrappers, statistics, image_layout, bfloat16)
    # With a GPU or bfloat16, the check stays with the float32 copy on the CPU: the rounding of TF32 and bfloat16 alone
    # exceeds the tolerance.
    if model.device.type == "cpu" and not bfloat16:
        source.original = model.policy
    return source


def from_archive(path: Path, vec_normalize: Path | None, image_layout: str | None = None) -> Source:
    """Describe a saved model. If it does not record its wrappers, the Zoo run around it may name them."""
    path = existing(path, "zip")
    attributes, state = read_archive(path)
    run = find_run(path)
    if vec_normalize is None:
        vec_normalize = _find_statistics(path, attributes, run)
    wrappers = Wrappers() if attributes.get(ATTRIBUTE) is None else attributes[ATTRIBUTE].update()
    if run is not None and not wrappers.complete:
        names = [name.rpartition(".")[2] for name in run.wrappers] + (["VecFrameStack"] if run.stacks_frames else [])
        wrappers = Wrappers(left_out=names, channels_last=wrappers.channels_last, complete=True)
    return _describe(attributes, state, wrappers, vec_normalize, image_layout, _loads_in_bfloat16(attributes))


def _describe(
    attributes: Mapping[str, Any],
    state: Mapping[str, th.Tensor],
    wrappers: Wrappers,
    vec_normalize: Statistics | None,
    image_layout: str | None,
    bfloat16: bool,
) -> Source:
    policy = _rebuild(attributes, state)
    channels_last = channels_last_keys(_actor_parts(policy), wrappers.channels_last, image_layout)
    caveats = wrapper_caveats(wrappers, attributes.get("num_timesteps", 0))
    if bfloat16:
        caveats.append(BFLOAT16)
    source = Source(policy, policy, wrappers, channels_last, caveats)
    for normalization in wrappers.normalizations:
        if normalization.moments.count < 1 and attributes.get("num_timesteps"):
            raise ValueError(
                "The environment's NormalizeObservation has seen no observation, so it is not the one that the model "
                "was trained under. Set its obs_rms to that of the training run."
            )
        source.add_normalization(normalization)
    if vec_normalize is not None:
        normalizer = read_vec_normalize(vec_normalize)
        check_takes_statistics(attributes, normalizer)
        for normalization in _normalizations(normalizer):
            source.add_normalization(normalization)
    return source


def _actor_parts(policy: BasePolicy) -> dict[str | None, spaces.Space]:
    return split_keys(getattr(policy, "actor_space", policy.observation_space))


def _normalizations(normalizer: VecNormalize) -> list[Normalization]:
    """Copy the statistics of each key that ``normalizer`` normalises."""
    # Without an environment, VecNormalize answers a missing attribute with endless recursion.
    last_seen = split_keys(normalizer.__dict__.get("old_obs"))
    normalizations = []
    for key, moments in observation_moments(normalizer).items():
        normalization = Normalization(moments.copy(), float(normalizer.epsilon), float(normalizer.clip_obs), key)
        was_bytes = last_seen.get(key) is not None and last_seen[key].dtype == np.uint8
        if was_bytes and split_keys(normalizer.observation_space)[key].dtype != np.uint8:  # it gives images new spaces
            normalization.raw_space = spaces.Box(0, 255, moments.mean.shape, np.uint8)
        normalizations.append(normalization)
    return normalizations


def _repeated(normalization: Normalization, repeats: np.ndarray) -> Normalization:
    moments, space = normalization.moments.copy(), normalization.raw_space
    moments.mean, moments.var = np.tile(moments.mean, repeats), np.tile(moments.var, repeats)
    if space is not None:
        space = spaces.Box(np.tile(space.low, repeats), np.tile(space.high, repeats), dtype=space.low.dtype.type)
    return replace(normalization, moments=moments, raw_space=space)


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
    if issubclass(policy_class, ActorCriticPolicy | ConfiguredPolicy) and attributes.get("use_sde"):
        options["use_sde"] = True
    if issubclass(policy_class, ConfiguredPolicy):
        options["precision"] = "float32"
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


def _loads_in_bfloat16(attributes: Mapping[str, Any]) -> bool:
    """Tell whether a saved model would predict in bfloat16 here. ``load`` resolves "auto" again on each machine."""
    precision = attributes.get("precision")
    return (resolve_precision(precision, get_device()) if precision == "auto" else precision) == "bfloat16"
