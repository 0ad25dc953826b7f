"""What is to be exported: a policy, and all that lay between it and the environment in training."""

import contextlib
import copy
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecTransposeImage

from sb3_gauss.export.zoo_run import find_run
from sb3_gauss.policies.probes import split_keys
from sb3_gauss.policies.saved import (
    archive_path,
    check_takes_statistics,
    observation_moments,
    read_archive,
    read_vec_normalize,
    trained_under_vec_normalize,
)

_STACKING = "Frame stacking is not part of the export: stack the raw frames as in training, and pass the stack."
_PADDING = " Training padded an episode's first stacks after normalising, so pad with the statistics' mean, not zeros."
_ACTION_WRAPPER = "The environment has an action wrapper, which is not part of the export. Apply it to the output."
_ZOO_WRAPPERS = "ActionSmoothingWrapper", "HistoryWrapper", "HistoryWrapperObsDict", "FrameSkip"


@dataclass
class Source:
    """Keys are those of a Dict observation, or None for an observation that is not one."""

    policy: BasePolicy  # a copy on the CPU, to trace
    original: BasePolicy  # whose ``predict`` the file must match
    channels_last: set[str | None]  # images that SB3 transposed
    caveats: list[str]
    moments: dict[str | None, RunningMeanStd] = field(default_factory=dict)  # VecNormalize's, as are the next three
    epsilon: float = 0.0
    clip: float = 0.0
    raw_dtypes: dict[str | None, np.dtype] = field(default_factory=dict)

    def raw_spaces(self) -> dict[str | None, spaces.Space]:
        """Return the parts of the observation space as the environment has them."""
        parts = split_keys(self.policy.observation_space)
        for key, dtype in self.raw_dtypes.items():
            if dtype == np.uint8 and parts[key].dtype != dtype:  # VecNormalize gives an image a space of floats
                parts[key] = spaces.Box(0, 255, parts[key].shape, np.uint8)
        for key in self.channels_last:
            channels, *size = parts[key].shape
            parts[key] = spaces.Box(0, 255, (*size, channels), np.uint8)
        return parts

    def add_statistics(self, vec_normalize: Any, attributes: Mapping[str, Any], stacked: bool) -> None:
        """Take over the observation statistics of a ``VecNormalize``, or of its file."""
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
                self.caveats = [caveat + _PADDING if caveat == _STACKING else caveat for caveat in self.caveats]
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
    # A GPU's TF32 and bfloat16 are themselves coarser than the tolerance.
    original = model.policy if model.device.type == "cpu" and not _precision_caveat(vars(model)) else policy
    wrappers = list(_vec_wrappers(model.env))
    stacked = any(isinstance(wrapper, VecFrameStack) for wrapper in wrappers)
    if model.env is None:
        source = Source(policy, original, *_guess_layout(vars(model), keeps_strides=False))
    else:
        source = Source(policy, original, _transposed_keys(wrappers), [])
        if stacked or _is_wrapped(model.env, gym.wrappers.FrameStackObservation):
            source.caveats.append(_STACKING)
        if _is_wrapped(model.env, gym.ActionWrapper):
            source.caveats.append(_ACTION_WRAPPER)
        source.caveats += [
            f"The environment's {wrapper.__name__} is not part of the export. Apply it around the graph."
            for wrapper in _stateful_wrappers()
            if _is_wrapped(model.env, wrapper)
        ]
    source.caveats += _precision_caveat(vars(model))
    if vec_normalize is not None and vec_normalize is not False:
        source.add_statistics(vec_normalize, vars(model), stacked)
    return source


def from_archive(path: Path, vec_normalize: Path | None) -> Source:
    """Describe a saved model. The Zoo run around it, if there is one, shows the wrappers."""
    path = archive_path(path)
    attributes, state = read_archive(path)
    run = find_run(path)
    if vec_normalize is None and run is not None and run.normalizes_observations and not run.wrote(path):
        raise ValueError(
            f"{path} lies in a Zoo run that normalised its observations, but is not one of that run's archives. "
            "Pass its statistics with --vec-normalize, or if it takes raw observations, move it out of the folder."
        )
    if vec_normalize is None and run is not None and run.statistics.is_file():
        vec_normalize = run.statistics
    if vec_normalize is None and run is not None and run.normalizes_observations:
        raise ValueError(
            f"The run normalised its observations, and {run.statistics} is missing. "
            "Restore it, or pass --vec-normalize."
        )
    if vec_normalize is None and not (run and run.normalizes) and trained_under_vec_normalize(attributes):
        raise ValueError(f"{path} was trained under VecNormalize. Pass its statistics file with --vec-normalize.")
    policy = _rebuild(attributes, state)
    source = Source(policy, policy, *_guess_layout(attributes, _keeps_strides(path)))
    source.caveats += _precision_caveat(attributes)
    if run is not None and run.stacks_frames:
        source.caveats.append(_STACKING)
    if run is not None and run.wrappers:
        source.caveats.append(
            f"The run's wrappers are not part of the export: {', '.join(run.wrappers)}. "
            "Apply those that change observations or actions around it."
        )
    if vec_normalize is not None:
        stacked = run is not None and (run.stacks_frames or any("VecFrameStack" in name for name in run.wrappers))
        source.add_statistics(vec_normalize, attributes, stacked)
    return source


def _rebuild(attributes: Mapping[str, Any], state: Mapping[str, Any]) -> BasePolicy:
    """Build the policy alone: an archive need not name its algorithm, and tracing must not touch a model in use."""
    policy_class, options = attributes["policy_class"], copy.deepcopy(attributes["policy_kwargs"])
    if issubclass(policy_class, ActorCriticPolicy) and attributes.get("use_sde"):
        options["use_sde"] = True
    if attributes.get("_policy_name") == "MlpPolicy":  # off-policy, the name chooses, so even an image is flattened
        options.setdefault("features_extractor_class", FlattenExtractor)
    with th.random.fork_rng(devices=[]):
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
    if attributes.get("precision") != "bfloat16":
        return []
    return ["The export computes in float32, so it differs from this model's predict by the rounding of bfloat16."]


def _vec_wrappers(env: VecEnv | None) -> Iterator[VecEnvWrapper]:
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def _stateful_wrappers() -> list[type[gym.Wrapper]]:
    zoo = sys.modules.get("rl_zoo3.wrappers")  # slow to import, and loaded already if one of them is in use
    return [gym.wrappers.NormalizeObservation, *(getattr(zoo, name) for name in _ZOO_WRAPPERS if hasattr(zoo, name))]


def _is_wrapped(env: VecEnv, wrapper: type[gym.Wrapper]) -> bool:
    with contextlib.suppress(OSError, EOFError, NotImplementedError):  # a closed SubprocVecEnv cannot tell
        return any(env.env_is_wrapped(wrapper))
    return False


def _transposed_keys(wrappers: list[VecEnvWrapper]) -> set[str | None]:
    return {
        key
        for wrapper in wrappers
        if isinstance(wrapper, VecTransposeImage)
        for key, part in split_keys(wrapper.observation_space).items()
        if part.shape != split_keys(wrapper.venv.observation_space)[key].shape
    }


def _guess_layout(attributes: Mapping[str, Any], keeps_strides: bool) -> tuple[set[str | None], list[str]]:
    """Return the channels-last images of a model without an environment, and a caveat if that is a guess.

    SB3 records only the transposed space. But its last observation is a transposed view, which its strides give away.
    """
    last_seen, channels_last, guessed = split_keys(attributes.get("_last_obs")), set(), []
    for key, part in split_keys(attributes["observation_space"]).items():
        if not is_image_space(part) or np.argmin(part.shape) != 0:
            continue
        image = last_seen.get(key)
        if image is None or image.flags.c_contiguous:
            if image is not None and keeps_strides and part.shape[0] > 1:
                continue
            guessed.append("the image" if key is None else repr(key))
        channels_last.add(key)
    caveat = (
        f"The model does not record the layout of {' and '.join(guessed)}, so the export takes (height, width, "
        "channels). If the environment has channels first, load the model with it and call export_policy."
    )
    return channels_last, [caveat] if guessed else []


def _keeps_strides(archive: Path) -> bool:
    """Return whether the NumPy that wrote the archive pickles a transposed array as such. Older ones copy it."""
    with zipfile.ZipFile(archive) as files:
        info = files.read("system_info.txt").decode() if "system_info.txt" in files.namelist() else ""
    version = re.search(r"Numpy: (\d+)\.(\d+)", info)
    return version is not None and (int(version[1]), int(version[2])) >= (2, 4)
