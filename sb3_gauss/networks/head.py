"""Action heads: features in, a distribution over normalised actions out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution, make_proba_distribution
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import nn

from sb3_gauss.distributions import ActionDistribution
from sb3_gauss.networks.std import BoundedStd, StdOptions
from sb3_gauss.networks.tower import MEAN_GAIN, Tower, TowerOptions

STD_SOURCES = ("fixed", "global", "head", "tower")
_OVERSHOOT = 0.01  # about how far momentum carries a raw std beyond a bound, from where it returns by itself


@dataclass(frozen=True)
class HeadOptions:
    """The parsed options of an action head."""

    family: ActionDistribution  # without parameters: each call of the head works on a copy
    std: StdOptions
    std_arch: Sequence[int] = ()
    mean_range: np.ndarray | None = None  # [2, D]: the centre and half-width that a tanh keeps the mean within


class Constant(nn.Module):
    """An output that is the same in every state. If fixed it is a buffer: TRPO fails on a frozen parameter."""

    def __init__(self, size: int, learned: bool) -> None:
        super().__init__()
        self.bias: th.Tensor = nn.Parameter(th.zeros(size)) if learned else nn.Buffer(th.zeros(size))

    def weights(self) -> list[th.Tensor]:
        return [self.bias]

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.bias


class ActionHead(nn.Module):
    """A tower with a layer for the mean, and a source for the std, joined by a family of distributions.

    The source's outputs are the raw std (one if isotropic), then the family's further shape parameters.
    """

    mean_range: th.Tensor | None

    def __init__(self, features_dim: int, arch: Sequence[int], towers: TowerOptions, options: HeadOptions) -> None:
        super().__init__()
        self.family = options.family
        self.source = options.std.source
        self.std_dim = 1 if self.family.covariance == "isotropic" else self.family.action_dim
        spread_dim = self.std_dim + self.family.shape_dim

        self.trunk = Tower(features_dim, arch, towers)
        self.mean_net = Tower(self.trunk.output_dim, (), towers, self.family.action_dim, MEAN_GAIN)
        self.spread_net: Any  # a Tower or a Constant
        if self.source == "tower":
            self.spread_net = Tower(features_dim, options.std_arch, towers, spread_dim, output_gain=0)
        elif self.source == "head":
            self.spread_net = Tower(self.trunk.output_dim, (), towers, spread_dim, output_gain=0)
        else:
            self.spread_net = Constant(spread_dim, learned=self.source == "global")
        self.std = BoundedStd(options.std)
        mean_range = None if options.mean_range is None else th.tensor(options.mean_range, dtype=th.float32)
        self.register_buffer("mean_range", mean_range, persistent=False)

    def outputs(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        """Return the mean ``[B, D]``, the std (``[D]`` if it is the same in every state) and the shape parameters."""
        if self.source == "head":
            mean, spread = self.trunk.branch(features, self.mean_net, self.spread_net)
        else:  # forward itself: a rollout's steps are so small that Module.__call__ would show
            mean, spread = self.mean_net.forward(self.trunk.forward(features)), self.spread_net.forward(features)
        if (mean_range := self.mean_range) is not None:
            mean = th.addcmul(mean_range[0], mean_range[1], mean.tanh())
        if self.family.shape_dim == 0:
            return mean, self.std.forward(spread), None
        return mean, self.std.forward(spread[..., : self.std_dim]), spread[..., self.std_dim :]

    def distribution(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> ActionDistribution:
        """Return a new distribution each time: TRPO and MPO hold an old one beside the current one."""
        return self.family.with_params(mean, std, shape)

    def forward(self, features: th.Tensor) -> ActionDistribution:
        return self.distribution(*self.outputs(features))

    @th.no_grad()
    def advance(self, steps: int) -> None:
        """Move the schedule. If that, or loading with other bounds, strands a global std's raw value, fetch it back."""
        self.std.advance(steps)
        if self.source == "global":
            low, high = (limit[: self.std_dim] for limit in self.std.raw_bounds)
            self.spread_net.bias[: self.std_dim].clamp_(low - _OVERSHOOT, high + _OVERSHOOT)

    @th.no_grad()
    def set_std(self, std: np.ndarray) -> None:
        """Make the std ``std`` in every state."""
        for tensor in self.spread_net.weights()[-2:]:
            tensor[: self.std_dim] = 0
        self.std.restart(std)


class DiscreteHead(nn.Module):
    """A tower that ends in the logits of SB3's own distribution for a discrete action space."""

    def __init__(self, features_dim: int, arch: Sequence[int], towers: TowerOptions, space: spaces.Space) -> None:
        super().__init__()
        self.family = make_proba_distribution(space)
        self.logits = Tower(features_dim, arch, towers, int(get_flattened_obs_dim(space)), MEAN_GAIN)

    def distribution(self, logits: th.Tensor) -> Distribution:
        """Return a new distribution each time."""
        return copy.copy(self.family).proba_distribution(logits)

    def forward(self, features: th.Tensor) -> Distribution:
        return self.distribution(self.logits.forward(features))
