"""The multilayer perceptron behind every mean, std and value, and its initialisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.batch_norm import BatchNorm

WEIGHT_INITS = ("orthogonal", "normal", "torch")
HIDDEN_GAIN = math.sqrt(2)
MEAN_GAIN = 0.01  # the initial actions are centred in every state
_CONSTANT_INPUT = 3.0


@dataclass(frozen=True)
class MLPOptions:
    """The options that all MLPs of a policy share."""

    activation: type[nn.Module] = nn.ReLU
    layer_norm: bool = False
    weight_init: str = "orthogonal"
    bfloat16: bool = False  # for the matrix products of the hidden layers
    batch_norm: bool = False  # it takes the place of the hidden layers' biases


class BFloat16Linear(nn.Linear):
    """A linear layer that multiplies in bfloat16. Its weights, its bias and its output stay float32."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        output = F.linear(input.bfloat16(), self.weight.bfloat16()).float()
        return output if self.bias is None else output + self.bias


@th.no_grad()
def initialize(module: nn.Module, weight_init: str, gain: float = HIDDEN_GAIN) -> None:
    """Initialise the linear and convolutional layers in ``module``, except those of nested MLPs.

    A gain below 1 scales the weights down under every scheme. A larger gain applies only to the orthogonal one.
    """
    if isinstance(module, nn.Linear | nn.Conv2d):
        if weight_init == "orthogonal":
            nn.init.orthogonal_(module.weight, gain)
        elif weight_init == "normal":
            nn.init.normal_(module.weight, std=0.02 * min(gain, 1))
        else:
            module.weight.mul_(min(gain, 1))
        if module.bias is not None:
            module.bias.mul_(min(gain, 1) if weight_init == "torch" else 0)
    for child in module.children():
        if not isinstance(child, MLP):  # an MLP has initialised itself
            initialize(child, weight_init, gain)


class MLP(nn.Sequential):
    """Hidden layers (Linear, a norm if asked, activation), then a linear output layer if ``output_dim`` is given.

    :param input_dim: the number of inputs
    :param hidden: the width of each hidden layer
    :param options: the norm, the activation and the initialisation, as ``Critic.make_network`` receives them
    :param output_dim: the width of the output layer, or None for no such layer. The attribute ``output_dim`` is
        always the width of the last layer
    :param output_gain: a factor on the output layer's initial weights
    """

    def __init__(
        self,
        input_dim: int,
        hidden: Sequence[int],
        options: MLPOptions,
        output_dim: int | None = None,
        output_gain: float = 1.0,
    ) -> None:
        super().__init__()
        for width in hidden:
            self.append((BFloat16Linear if options.bfloat16 else nn.Linear)(input_dim, width, not options.batch_norm))
            if options.layer_norm or options.batch_norm:
                self.append(BatchNorm(width) if options.batch_norm else nn.LayerNorm(width))
            self.append(options.activation())
            input_dim = width
        initialize(self, options.weight_init)
        if hidden and options.layer_norm and options.weight_init != "torch":
            # With a zero bias, a LayerNorm sees only the direction of the input. Its output then jumps at the mean
            # observation, which is often where a controller comes to rest. To avoid that, initialise the bias as if it
            # were the weights of an additional, constant input.
            weight, bias = self[0].parameters()
            nn.init.normal_(bias, std=_CONSTANT_INPUT * weight.square().mean().sqrt().item())
        if output_dim is not None:
            self.append(nn.Linear(input_dim, output_dim))
            initialize(self[-1], options.weight_init, output_gain)
        self.n_hidden = len(hidden)
        self.output_dim = input_dim if output_dim is None else output_dim

    def __getitem__(self, index: int | slice) -> Any:
        # For a slice, nn.Sequential would call this class's constructor with the layers.
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)


def full_precision(x: th.Tensor) -> th.Tensor:
    """Return a network's output as float32 if ``torch.autocast`` has made it coarser."""
    return x.float() if x.dtype in (th.bfloat16, th.float16) else x
