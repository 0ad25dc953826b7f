"""Standardise observations, and change the statistics under a trained network without changing what it computes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_gauss.networks.batch_norm import BatchNorm
from sb3_gauss.networks.modes import may_branch_on

_LINEAR = 10.0  # standardised values beyond this are squashed
_LARGEST = 1e30  # without a clip, this limit keeps a product with a huge observation finite


@dataclass(frozen=True)
class NormalizerOptions:
    """The parsed ``normalize_observations``. The key None stands for an observation that is not a Dict."""

    widths: dict[str | None, np.ndarray]  # of each normalised key, the distance between its bounds
    min_std: dict[str | None, np.ndarray] = field(default_factory=dict)  # of the keys for which it was given
    clip: float | None = None
    frozen: bool = False
    weighted: bool = False

    @property
    def shapes(self) -> dict[str | None, tuple[int, ...]]:
        """The shape of each normalised key."""
        return {key: width.shape for key, width in self.widths.items()}


class Standardization(NamedTuple):
    """Maps an observation x to ``(x - centre) / scale``."""

    centre: np.ndarray
    scale: np.ndarray
    varies: np.ndarray  # where the data has shown a scale


Standardizations = Mapping[str | None, Standardization]


def flag_state(flag: bool, loaded: float) -> th.Tensor:
    """Return a flag for a state dict. While it means the same, that is the very number which was ``loaded``."""
    return th.tensor(loaded if (loaded > 0.5) == flag else float(flag))


class Standardizer(nn.Module):
    """Standardises one Box, and tames extreme values. Until it has statistics, it does nothing.

    :param clip: where to cut values off. With None they are squashed instead, so that distinct ones stay distinct
    """

    squashes = False  # for the standardisers in files of ``actor.save`` that have only a clip
    _loaded = 0.0

    def __init__(self, shape: tuple[int, ...], clip: float | None) -> None:
        super().__init__()
        self.active = False
        self.squashes = clip is None
        self.clip = _LARGEST if clip is None else clip
        self.mean = nn.Buffer(th.zeros(shape))
        self.inverse_std = nn.Buffer(th.ones(shape))
        self.offset = nn.Buffer(th.zeros(shape))  # makes up for rounding the mean to float32

    @property
    def limit(self) -> float:
        """The size up to which standardised values are left as they are."""
        return _LINEAR if self.squashes else self.clip

    def use(self, new: Standardization) -> None:
        """Standardise in this way from now on."""
        self.mean.copy_(th.as_tensor(new.centre))
        self.inverse_std.copy_(th.as_tensor(1 / new.scale))
        self.offset.copy_(th.as_tensor((new.centre.astype(np.float32) - new.centre) / new.scale))
        self.active = True

    def present(self) -> Standardization:
        """Return the standardisation in use. An input that it ignores has an infinite scale."""
        mean, gain, offset = (
            x.numpy(force=True).astype(np.float64) for x in (self.mean, self.inverse_std, self.offset)
        )
        scale = np.divide(1, gain, out=np.full_like(gain, np.inf), where=gain != 0)
        return Standardization(mean - offset * np.where(gain != 0, scale, 0), scale, varies=gain != 0)

    def get_extra_state(self) -> th.Tensor:
        return flag_state(self.active, self._loaded)

    def set_extra_state(self, state: th.Tensor) -> None:
        self.active, self._loaded = bool(state > 0.5), float(state)

    def forward(self, x: th.Tensor) -> th.Tensor:
        if not self.active:
            return x
        z = th.addcmul(self.offset, x - self.mean, self.inverse_std)
        if not self.squashes:
            return z.clamp(-self.clip, self.clip)
        linear = z.clamp(-_LINEAR, _LINEAR)
        if may_branch_on(z) and th.equal(z, linear):
            return z
        excess = z.clamp(-self.clip, self.clip) - linear
        return th.addcmul(linear, excess.sign(), excess.abs().log1p())


class ObservationNormalizer(nn.Module):
    """One :class:`Standardizer` for each of the chosen keys. With no keys it does nothing."""

    def __init__(self, options: NormalizerOptions) -> None:
        super().__init__()
        self.by_key = {key: Standardizer(shape, options.clip) for key, shape in options.shapes.items()}
        self.parts = nn.ModuleList(self.by_key.values())  # a key need not be a valid module name

    @property
    def active(self) -> bool:
        """Whether it has statistics."""
        return all(part.active for part in self.by_key.values())

    def use(self, new: Standardizations) -> None:
        """Standardise in this way from now on."""
        for key, part in self.by_key.items():
            part.use(new[key])

    def follow(self, other: "ObservationNormalizer") -> None:
        """Share the standardisers of ``other``, of which this is a copy."""
        self.by_key, self.parts = other.by_key, other.parts

    def keeping_scales(self, new: Standardizations) -> Standardizations:
        """Return ``new`` with the present scale for each constant input, since a trained network may rely on that."""
        kept = {}
        for key, part in self.by_key.items():
            old = part.present()
            kept[key] = new[key]._replace(scale=np.where(old.varies & ~new[key].varies, old.scale, new[key].scale))
        return kept

    def before_extractor(self, extractor: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Serve as the forward pre-hook of a features extractor."""
        return (self(args[0]), *args[1:])

    def forward(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self.by_key[key](x) if key in self.by_key else x for key, x in observation.items()}
        return self.by_key[None](observation) if self.by_key else observation


def _weight_and_bias(layer: nn.Module) -> tuple[Any, Any]:
    if isinstance(layer, nn.LSTM):
        return layer.weight_ih_l0, getattr(layer, "bias_ih_l0", None)
    return (layer.weight, layer.bias) if isinstance(layer, nn.Linear) else (None, None)


def _batch_norm_after(layer: nn.Module, network: nn.Module) -> BatchNorm | None:
    pairs = (pair for module in network.modules() if isinstance(module, nn.Sequential) for pair in pairwise(module))
    return next((after for before, after in pairs if before is layer and isinstance(after, BatchNorm)), None)


def can_compensate(network: Any) -> bool:
    """Tell whether the normalised observations of ``network`` go straight into plain linear maps that can be changed.

    A change of the mean must be absorbed by a bias or a batch norm. Weight norm would undo a change of scale, unless a
    batch norm follows the layer.
    """

    def is_free(layer: nn.Module) -> bool:
        weight, bias = _weight_and_bias(layer)
        has_bias = isinstance(bias, nn.Parameter) and not getattr(network, "weight_norm", False)
        return isinstance(weight, nn.Parameter) and (has_bias or _batch_norm_after(layer, network) is not None)

    flattens = type(network.features_extractor) in (FlattenExtractor, CombinedExtractor)
    return flattens and all(map(is_free, network.input_layers()))


def _change_inputs(layer: nn.Module, norm: BatchNorm | None, columns: slice, ratio: Any, shift: Any) -> None:
    weight, bias = _weight_and_bias(layer)
    offset, length = weight[:, columns] @ weight.new_tensor(shift.ravel()), weight.norm(dim=1)
    weight[:, columns] *= weight.new_tensor(ratio.ravel())
    if norm is None:
        bias += offset
        return
    # The batch norm can absorb any factor, so restore the norm of each unit's weights, as weight norm requires.
    growth = (weight.norm(dim=1) / length).nan_to_num(1.0)
    weight /= growth.unsqueeze(1)
    norm.running_mean.sub_(offset).div_(growth)
    std = (norm.running_var + norm.eps).sqrt()
    norm.running_var.div_(growth.square())
    norm.weight.mul_(growth * (norm.running_var + norm.eps).sqrt() / std)  # differs from 1 by eps alone


@th.no_grad()
def compensate(network: Any, new: Standardizations) -> None:
    """Change the first layers of ``network`` so that it computes under ``new`` what it computes now."""
    start, space = 0, network.observation_space
    for key, extractor in getattr(network.features_extractor, "extractors", {None: None}).items():
        size = getattr(extractor, "features_dim", None) or get_flattened_obs_dim(space if key is None else space[key])
        columns, start = slice(start, start + size), start + size
        if key not in network.normalizer.by_key:
            continue
        # old input = new input * ratio + shift
        old = network.normalizer.by_key[key].present()
        ratio = np.where(old.varies | new[key].varies, new[key].scale / old.scale, 1)
        shift = (new[key].centre - old.centre) / old.scale
        for layer in network.input_layers():
            _change_inputs(layer, _batch_norm_after(layer, network), columns, ratio, shift)
