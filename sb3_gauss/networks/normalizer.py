"""Standardise observations, and change the statistics under a trained network without changing what it computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_gauss.networks.batch_norm import BatchNorm
from sb3_gauss.networks.statistics import is_constant

Moments = Mapping[str | None, RunningMeanStd]


@dataclass(frozen=True)
class NormalizerOptions:
    """The parsed ``normalize_observations``. The key None stands for an observation that is not a Dict."""

    shapes: dict[str | None, tuple[int, ...]]  # of each normalised key
    clip: float = 10.0
    frozen: bool = False


def _inverse_std(moments: RunningMeanStd) -> np.ndarray:
    """Return 1 / std, or 0 for a dimension that has never varied, since the network has learned nothing about it."""
    constant = is_constant(moments)
    return np.where(constant, 0, np.where(constant, 1, moments.var) ** -0.5)


class Standardizer(nn.Module):
    """Standardises and clips one Box. Until it has statistics, it does nothing."""

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.clip, self.active = clip, False
        self.mean = nn.Buffer(th.zeros(shape))
        self.inverse_std = nn.Buffer(th.ones(shape))
        self.offset = nn.Buffer(th.zeros(shape))  # makes up for rounding the mean to float32

    def use(self, moments: RunningMeanStd) -> None:
        """Standardise by these moments from now on."""
        mean, inverse_std = moments.mean, _inverse_std(moments)
        self.mean.copy_(th.as_tensor(mean))
        self.inverse_std.copy_(th.as_tensor(inverse_std))
        self.offset.copy_(th.as_tensor((mean.astype(np.float32) - mean) * inverse_std))
        self.active = True

    def get_extra_state(self) -> th.Tensor:
        return th.tensor(float(self.active))

    def set_extra_state(self, state: th.Tensor) -> None:
        self.active = bool(state > 0.5)

    def forward(self, x: th.Tensor) -> th.Tensor:
        if not self.active:
            return x
        return th.addcmul(self.offset, x - self.mean, self.inverse_std).clamp_(-self.clip, self.clip)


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

    def use(self, moments: Moments) -> None:
        """Standardise by these moments from now on."""
        for key, part in self.by_key.items():
            part.use(moments[key])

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
def compensate(network: Any, moments: Moments) -> None:
    """Change the first layers of ``network`` so that it computes under ``moments`` what it computes now."""
    start, space = 0, network.observation_space
    for key, extractor in getattr(network.features_extractor, "extractors", {None: None}).items():
        size = getattr(extractor, "features_dim", None) or get_flattened_obs_dim(space if key is None else space[key])
        columns, start = slice(start, start + size), start + size
        if (old := network.normalizer.by_key.get(key)) is None:
            continue
        old_mean, old_scale = (tensor.double().numpy(force=True) for tensor in (old.mean, old.inverse_std))
        new = moments[key]
        # The network may rely on a dimension that is constant in the new data, so such a dimension keeps its old scale.
        kept = is_constant(new) & (old_scale > 0)
        new.var = np.where(kept, np.where(kept, old_scale, 1) ** -2, new.var)
        # old input = new input * ratio + shift
        ratio = np.where(is_constant(new), 1, old_scale * np.sqrt(new.var))
        shift = (new.mean - old_mean) * old_scale + old.offset.numpy(force=True)
        for layer in network.input_layers():
            _change_inputs(layer, _batch_norm_after(layer, network), columns, ratio, shift)
