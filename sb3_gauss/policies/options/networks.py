"""Parse and check the options of the networks, against the observation space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_gauss.checks import (
    check_bool,
    check_bool_or_auto,
    check_choice,
    check_int,
    check_keys,
    check_number,
    per_dimension,
)
from sb3_gauss.keys import split_keys
from sb3_gauss.networks.mlp import WEIGHT_INITS, MLPOptions
from sb3_gauss.networks.normalizer import NormalizerOptions
from sb3_gauss.policies.options.head import Options

NETWORK_KEYS = ("net_arch", "activation_fn", "weight_init", "ortho_init", "normalize_observations")
#: The options that are passed on to SB3's ``BaseModel``.
STOCK_KEYS = (
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_images",
    "optimizer_class",
    "optimizer_kwargs",
)
_MIN_IMAGE_SIZE = 36  # what the three convolutions of NatureCNN need


def find_activation(name: str) -> type[nn.Module]:
    """Return the activation of ``torch.nn`` that has this name, whatever its case and underscores."""
    known = {known.lower(): getattr(nn, known) for known in nn.modules.activation.__all__}
    known = {key: activation for key, activation in known.items() if _makes_a_module(activation)}
    name = name.lower().replace("_", "")
    check_choice("activation_fn", name, known)
    return known[name]


def _makes_a_module(activation: Any) -> bool:
    try:
        return isinstance(activation(), nn.Module)
    except TypeError:
        return False


def _keywords(options: Options, name: str) -> dict[str, Any]:
    if not isinstance(value := options.get(name), Mapping | None):
        raise ValueError(f"{name}={value!r} is not valid. Give a dict of keyword arguments.")
    return dict(value or {})


def parse_layers(options: Options, norm: str | None, precision: str) -> MLPOptions:
    """Return the options that all MLPs of the policy share."""
    activation, weight_init = options["activation_fn"], options["weight_init"]
    if isinstance(activation, str):
        activation = find_activation(activation)
    elif not _makes_a_module(activation):
        raise ValueError(f"activation_fn={activation!r} is not valid. Give a class, as nn.ReLU, or a name, as 'relu'.")
    if "ortho_init" in options:
        if "weight_init" in options.maps[0]:
            raise ValueError(f"weight_init={weight_init!r} and ortho_init both set the initialisation. Keep one.")
        weight_init = "orthogonal" if check_bool("ortho_init", options["ortho_init"]) else "torch"
    check_choice("weight_init", weight_init, WEIGHT_INITS)
    return MLPOptions(activation, norm == "layer", weight_init, precision == "bfloat16", batch_norm=norm == "batch")


def parse_arch(options: Options, default: Mapping[str, Sequence[int]], keys: Sequence[str]) -> dict[str, list[int]]:
    """Return the hidden widths of each of ``keys``, the first two being the actor's and the critic's."""
    arch = options.maps[0].get("net_arch")
    if isinstance(arch, list | tuple) and len(arch) == 1 and isinstance(arch[0], Mapping):
        arch = arch[0]  # the form from before SB3 1.8, which SB3 still accepts
    if arch is None:
        arch = {}
    elif isinstance(arch, list | tuple):
        if arch and isinstance(arch[-1], Mapping):  # shared layers, as before SB3 1.8
            cure = dict(shared=list(arch[:-1]), **arch[-1]) if "shared" in keys else dict(arch[-1])
            raise ValueError(f"net_arch={arch!r} mixes widths with a dict. Use net_arch={cure!r}.")
        arch = dict.fromkeys(keys[:2], arch)
    elif not isinstance(arch, Mapping):
        raise ValueError(f"net_arch={arch!r} is not valid. Give a list of widths, or a dict of {', '.join(keys)}.")
    check_keys("net_arch", arch, keys)
    if "std" in arch and options.get("std_source") != "tower":
        raise ValueError(f"net_arch has std={arch['std']!r}, but no std tower. Add std_source='tower', or remove it.")
    merged = {**default, **arch}
    if "std" not in arch and ("pi" in arch or "std" not in merged):
        merged["std"] = merged["pi"]
    for key, widths in merged.items():
        if not isinstance(widths, list | tuple):
            raise ValueError(f"net_arch has {key}={widths!r}. Give a list of widths, as [64, 64].")
    return {key: [check_int(f"a width in net_arch[{key!r}]", width) for width in merged.get(key, ())] for key in keys}


def parse_normalizer(options: Options, space: spaces.Space) -> NormalizerOptions:
    """Return which parts of the observation are normalised, and how."""
    value = options["normalize_observations"]
    if not isinstance(value, Mapping):
        wanted = check_bool_or_auto("normalize_observations", value)
        if not wanted or (wanted == "auto" and _has_own_extractor(options)):
            return NormalizerOptions({})
        value = {}
    check_keys("normalize_observations", value, ("keys", "min_std", "clip", "frozen", "weighted"))
    value = {**options["normalizer"], **value}
    float_images = not options.get("normalize_images", True)
    keys = [
        key
        for key, part in split_keys(space).items()
        if isinstance(part, spaces.Box) and not is_image_space(part, normalized_image=float_images)
    ]
    if (chosen := value.get("keys")) is not None:
        if (
            not isinstance(space, spaces.Dict)
            or not isinstance(chosen, list | tuple)
            or any(k not in keys for k in chosen)
        ):
            raise ValueError(
                f"normalize_observations has keys={chosen!r}. Give a list of the keys of a Dict observation that are "
                f"neither images nor discrete (here: {[key for key in keys if key is not None]}), or leave it out."
            )
        keys = [key for key in keys if key in chosen]
    boxes = {key: split_keys(space)[key] for key in keys}
    clip = value["clip"]
    return NormalizerOptions(
        widths={key: _width(box) for key, box in boxes.items()},
        min_std=_parse_min_std(value["min_std"], boxes),
        clip=None if clip is None else check_number("normalize_observations['clip']", clip, 0, above=True),
        frozen=check_bool("normalize_observations['frozen']", value.get("frozen", False)),
        weighted=check_bool("normalize_observations['weighted']", value["weighted"]),
    )


def _width(box: spaces.Box) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.subtract(box.high, box.low, dtype=np.float64)


def _has_own_extractor(options: Options) -> bool:
    """Tell whether the user wrote the features extractor, which may rely on raw values such as masks or indices."""
    extractor = options.get("features_extractor_class") or FlattenExtractor
    return extractor.__module__.partition(".")[0] not in ("stable_baselines3", "sb3_gauss")


def _parse_min_std(given: Any, boxes: dict[str | None, spaces.Box]) -> dict[str | None, np.ndarray]:
    """Return the smallest scale of each key, from a number, one per dimension, or a dict of those by key."""
    name = "normalize_observations['min_std']"
    if given is None:
        return {}
    by_key = given if isinstance(given, Mapping) and None not in boxes else dict.fromkeys(boxes, given)
    check_keys(name, by_key, boxes)
    found = {}
    for key, value in by_key.items():
        shape = boxes[key].shape
        found[key] = per_dimension(name, value, shape, positive=False, of="observation").reshape(shape)
        if (found[key] < 0).any():
            raise ValueError(f"{name}={value!r} is not valid. Give numbers of at least 0.")
    return found


def _choose_extractor(options: Options, space: spaces.Space, float_images: bool) -> type[nn.Module]:
    parts = split_keys(space).values()
    images = [part for part in parts if is_image_space(part, normalized_image=float_images)]
    fitting = CombinedExtractor if isinstance(space, spaces.Dict) else NatureCNN if images else FlattenExtractor
    extractor: Any = options.get("features_extractor_class") or fitting
    if not (isinstance(extractor, type) and issubclass(extractor, nn.Module)):
        raise ValueError(f"features_extractor_class={extractor!r} is not valid. Give a BaseFeaturesExtractor class.")
    if extractor in (NatureCNN, CombinedExtractor) and extractor is not fitting:
        raise ValueError(
            f"{extractor.__name__} cannot read the observation space {space}. Use the policy or extractor made for "
            "it; for images of floats, add normalize_images=False."
        )
    for part in parts:
        if not isinstance(part, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"SB3 cannot read the observation space {part}. Wrap it in FlattenObservation.")
        if isinstance(part, spaces.Box) and part.shape == () and extractor is fitting:
            raise ValueError(f"SB3 cannot flatten the scalar observation {part}. Wrap it in ReshapeObservation.")
    for image in images if extractor in (NatureCNN, CombinedExtractor) else ():
        if min((image.shape or ())[1:]) < _MIN_IMAGE_SIZE:
            raise ValueError(
                f"The image observation {image} is too small for SB3's CNN, which needs channels first and "
                f"{_MIN_IMAGE_SIZE} pixels a side. Resize or flatten it, or give a features_extractor_class."
            )
    return extractor


def parse_stock(options: Options, space: spaces.Space, adam_eps: float) -> dict[str, Any]:
    """Return the arguments for SB3's ``BaseModel``: the extractor that fits the space, and a fused Adam."""
    normalize_images = check_bool("normalize_images", options.get("normalize_images", True))
    optimizer_class = options.get("optimizer_class", th.optim.Adam)
    optimizer_kwargs = _keywords(options, "optimizer_kwargs")
    if not callable(optimizer_class):
        raise ValueError(f"optimizer_class={optimizer_class!r} is not valid. Give a class, as torch.optim.Adam.")
    if optimizer_class is th.optim.Adam:
        optimizer_kwargs.setdefault("eps", adam_eps)
    if optimizer_class in (th.optim.Adam, th.optim.AdamW) and not {"foreach", "differentiable"} & set(optimizer_kwargs):
        optimizer_kwargs.setdefault("fused", True)
    return dict(
        features_extractor_class=_choose_extractor(options, space, not normalize_images),
        features_extractor_kwargs=_keywords(options, "features_extractor_kwargs"),
        normalize_images=normalize_images,
        optimizer_class=optimizer_class,
        optimizer_kwargs=optimizer_kwargs,
    )
