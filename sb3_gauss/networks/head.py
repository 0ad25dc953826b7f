"""Action heads, which map features to a distribution over normalised actions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution, make_proba_distribution
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import nn

from sb3_gauss.distributions import ActionDistribution, ClippedDistribution, GaussianDistribution, SquashedDistribution
from sb3_gauss.distributions.sde import SdeDistribution
from sb3_gauss.networks.mlp import MEAN_GAIN, MLP, MLPOptions, full_precision
from sb3_gauss.networks.scaling import ActionScaling
from sb3_gauss.networks.sde import NoiseMatrices, SdeOptions
from sb3_gauss.networks.std import BoundedStd, StdOptions

STD_SOURCES = ("fixed", "global", "head", "tower")
_MODE_IGNORES_STD = (GaussianDistribution, SquashedDistribution, ClippedDistribution, SdeDistribution)
_OVERSHOOT = 0.01  # a raw std that momentum has carried this far beyond a bound returns by itself


@dataclass(frozen=True)
class HeadOptions:
    """The parsed options of an action head."""

    family: ActionDistribution  # without parameters: each call of the head works on a copy
    std: StdOptions | SdeOptions
    std_arch: Sequence[int] = ()
    mean_range: np.ndarray | None = None  # [2, D]: the centre and half-width that a tanh keeps the mean within


class HeadOutputs(NamedTuple):
    """The parameters of a distribution over normalised actions."""

    mean: th.Tensor  # [B, D]
    std: th.Tensor  # [B, D], or [D] if it is the same in every state
    shape: th.Tensor | None  # the family's further parameters, or under gSDE the sample's offset from the mean


class Constant(nn.Module):
    """An output that is the same in every state.

    If it is not learned, it is a buffer, because TRPO fails on a frozen parameter.
    """

    def __init__(self, size: int, learned: bool) -> None:
        super().__init__()
        self.bias: th.Tensor = nn.Parameter(th.zeros(size)) if learned else nn.Buffer(th.zeros(size))

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.bias


class ActionHead(nn.Module):
    """An MLP that computes the mean, a network or constant for the std, and the distribution that they parameterise.

    ``spread_net`` outputs the raw std (a single value if isotropic), followed by the family's shape parameters.
    Under gSDE, whose ``source`` is "sde", it outputs the std itself and the noise, and there is no ``std`` module.
    """

    mean_range: th.Tensor | None

    def __init__(
        self, input_dim: int, arch: Sequence[int], layers: MLPOptions, options: HeadOptions, gain: float = MEAN_GAIN
    ) -> None:
        super().__init__()
        family: Any = options.family
        self.family, self.constants = family, family.constants
        self.source = "sde" if isinstance(options.std, SdeOptions) else options.std.source
        self.std_dim = 1 if self.family.covariance == "isotropic" else self.family.action_dim
        spread_dim = self.std_dim + self.family.shape_dim

        self.trunk = MLP(input_dim, arch, layers)
        self.mean_net = MLP(self.trunk.output_dim, (), layers, self.family.action_dim, gain)
        self.spread_net: Any
        if isinstance(options.std, SdeOptions):
            self.spread_net = NoiseMatrices(self.trunk.output_dim, family, options.std)
            if options.std.clip_mean:
                self.mean_net.append(nn.Hardtanh(-options.std.clip_mean, options.std.clip_mean))
        elif self.source == "tower":
            self.spread_net = MLP(input_dim, options.std_arch, layers, spread_dim, output_gain=0)
        elif self.source == "head":
            self.spread_net = MLP(self.trunk.output_dim, (), layers, spread_dim, output_gain=0)
        else:
            self.spread_net = Constant(spread_dim, learned=self.source == "global")
        if isinstance(options.std, StdOptions):
            self.std = BoundedStd(options.std)
        mean_range = None if options.mean_range is None else th.tensor(options.mean_range, dtype=th.float32)
        self.register_buffer("mean_range", mean_range, persistent=False)

    @property
    def bounds_mean(self) -> bool:
        """Whether the family or a tanh keeps the mean action inside the Box."""
        return self.family.squashes_mean or self.mean_range is not None

    def input_layers(self) -> list[nn.Module]:
        """Return the layers that read the features."""
        reads_std = self.source == "tower" or (self.source == "head" and not self.trunk)
        return [(self.trunk or self.mean_net)[0], *([self.spread_net[0]] if reads_std else [])]

    def forward(self, features: th.Tensor, for_mode: bool = False) -> HeadOutputs:
        """Return the distribution's parameters. If they are only ``for_mode``, the std may be a placeholder."""
        latent = self.trunk(features)
        mean = full_precision(self.mean_net(latent))
        if (mean_range := self.mean_range) is not None:
            mean = th.addcmul(mean_range[0], mean_range[1], mean.tanh())
        if for_mode and type(self.family) in _MODE_IGNORES_STD and self.family.shape_dim == 0:
            return HeadOutputs(mean, mean, None)
        if self.source == "sde":
            return HeadOutputs(mean, *self.spread_net(full_precision(latent)))
        spread = full_precision(self.spread_net(latent if self.source == "head" else features))
        if self.family.shape_dim == 0:
            return HeadOutputs(mean, self.std(spread), None)
        return HeadOutputs(mean, self.std(spread[..., : self.std_dim]), spread[..., self.std_dim :])

    def distribution(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None = None) -> ActionDistribution:
        """Return a new distribution each time: TRPO and MPO hold an old one beside the current one."""
        return self.family.with_params(mean, std, shape)

    def noise_matrices(self) -> NoiseMatrices:
        """Return the spread of gSDE."""
        if self.source != "sde":
            raise ValueError("This policy has no noise matrices. Build the model with use_sde=True.")
        return self.spread_net

    @th.no_grad()
    def advance(self, steps: int) -> None:
        """Move the std's schedule to ``steps`` environment steps.

        Advancing the schedule, or loading with other bounds, can leave the raw value of a global std far beyond a
        bound. It would take many updates to return from there, so it is clamped.
        """
        if self.source != "sde":
            self.std.advance(steps)
        if self.source == "global":
            low, high = self.std.raw_low[: self.std_dim], self.std.raw_high[: self.std_dim]
            self.spread_net.bias[: self.std_dim].clamp_(low - _OVERSHOOT, high + _OVERSHOOT)

    @th.no_grad()
    def set_std(self, std: np.ndarray) -> None:
        """Make the std ``std`` in every state."""
        last = self.spread_net if isinstance(self.spread_net, Constant) else self.spread_net[-1]
        for tensor in last.parameters():
            tensor[: self.std_dim] = 0
        self.std.restart(std)


class ActionNet(ActionHead):
    """The head as the ``action_net`` of an on-policy class. As in SB3, calling it gives the deterministic action."""

    def __init__(self, *args: Any, scaling: ActionScaling, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.scaling = scaling

    def forward(self, features: th.Tensor, all_outputs: bool = False) -> Any:
        outputs = super().forward(features, for_mode=not all_outputs)
        return outputs if all_outputs else self.scaling.to_env(self.distribution(*outputs).mode())


class DiscreteHead(nn.Module):
    """An MLP that ends in the logits of SB3's own distribution for a discrete action space."""

    def __init__(
        self, input_dim: int, arch: Sequence[int], layers: MLPOptions, space: spaces.Space, gain: float
    ) -> None:
        super().__init__()
        self.family = make_proba_distribution(space)
        if isinstance(space, spaces.MultiDiscrete):
            vars(self.family)["action_dims"] = space.nvec.tolist()  # a compiler cannot split by NumPy's integers
        self.logits = MLP(input_dim, arch, layers, int(get_flattened_obs_dim(space)), gain)

    def input_layers(self) -> list[nn.Module]:
        """Return the layers that read the features."""
        return [self.logits[0]]

    def distribution(self, logits: th.Tensor) -> Distribution:
        """Return a new distribution each time."""
        return copy.copy(self.family).proba_distribution(logits)

    def forward(self, features: th.Tensor) -> th.Tensor:
        return full_precision(self.logits(features))
