"""The multilayer perceptron behind every mean, std and value, and its initialisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks import kernels
from sb3_gauss.networks.products import bfloat16_linear

WEIGHT_INITS = ("orthogonal", "normal", "torch")
HIDDEN_GAIN = math.sqrt(2)
MEAN_GAIN = 0.01  # the first actions are centred in every state
_CONSTANT_INPUT = 3.0


@dataclass(frozen=True)
class TowerOptions:
    """What all towers of a policy have in common."""

    activation: type[nn.Module] = nn.ReLU
    layer_norm: bool = False
    weight_init: str = "orthogonal"
    bfloat16: bool = False  # for the products of the hidden layers
    tuned: bool = False  # use the hand-written backward, which has no second derivative, where it applies


@th.no_grad()
def initialize(module: nn.Module, weight_init: str, gain: float = HIDDEN_GAIN) -> None:
    """Initialise the new linear and convolutional layers in ``module``. A gain under 1 shrinks under any scheme."""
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
        if not isinstance(child, Tower):  # a tower has initialised itself
            initialize(child, weight_init, gain)


class Tower(nn.Module):
    """Hidden layers (Linear, LayerNorm if asked, activation), then a linear output layer if ``output_dim`` is given."""

    def __init__(
        self,
        input_dim: int,
        hidden: Sequence[int],
        options: TowerOptions,
        output_dim: int | None = None,
        output_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.options = options
        self.layers = nn.ModuleList()
        for width in hidden:
            self.layers.append(nn.Linear(input_dim, width))
            if options.layer_norm:
                self.layers.append(nn.LayerNorm(width))
            self.layers.append(options.activation())
            input_dim = width
        initialize(self.layers, options.weight_init)
        if hidden and options.layer_norm and options.weight_init != "torch":
            # With a bias of 0, a LayerNorm sees only the input's direction, and jumps at the mean observation: just
            # where a controller comes to rest. So start the bias as the weights of one more input, a constant.
            weight, bias = self.layers[0].parameters()
            nn.init.normal_(bias, std=_CONSTANT_INPUT * weight.square().mean().sqrt().item())
        if output_dim is not None:
            self.layers.append(nn.Linear(input_dim, output_dim))
            initialize(self.layers[-1], options.weight_init, output_gain)
        self.output_dim = input_dim if output_dim is None else output_dim
        # On a single observation, Python's time exceeds the arithmetic's. So look up once what each layer needs.
        self._steps = [(_operation(layer), layer._parameters if _is_affine(layer) else None) for layer in self.layers]
        if options.bfloat16:
            for i in range(0, len(self.layers) - (output_dim is not None), 2 + options.layer_norm):
                self._steps[i] = (bfloat16_linear, self._steps[i][1])
        tuned = options.tuned and options.activation is nn.ReLU and len(hidden) > 0
        self._kernel = kernels.Kernel(len(hidden), options.layer_norm, options.bfloat16) if tuned else None

    def weights(self) -> list[th.Tensor]:
        """Return the weight and bias of each Linear and LayerNorm, in order."""
        return [tensor for _, own in self._steps if own for tensor in own.values()]  # type: ignore[misc]

    def forward(self, x: th.Tensor, weights: Sequence[th.Tensor] | None = None) -> th.Tensor:
        """Apply the tower, with ``weights`` in place of its own if they are given."""
        if self._kernel and kernels.applies(x):
            return self._kernel(x, self.weights() if weights is None else weights)
        given = None if weights is None else iter(weights)
        for operation, own in self._steps:
            if own is None:
                x = operation(x)
            elif given is None:
                x = operation(x, own["weight"], own["bias"])
            else:
                x = operation(x, next(given), next(given))
        return x

    def branch(self, x: th.Tensor, first: "Tower", second: "Tower") -> Sequence[th.Tensor]:
        """Apply this tower, which has no output layer, and then each of two towers that have nothing else."""
        if self._kernel and kernels.applies(x):
            joined = [th.cat(pair) for pair in zip(first.weights(), second.weights(), strict=True)]
            return self._kernel(x, self.weights() + joined).split_with_sizes([first.output_dim, second.output_dim], 1)
        latent = self.forward(x)
        return first.forward(latent), second.forward(latent)

    def regress(self, x: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """Return the mean squared error from ``targets``, and give the weights, which have none yet, its gradient."""
        weights = self.weights()
        if self._kernel and kernels.applies(x) and not kernels.has_gradient_hooks(weights):
            with th.no_grad():
                return self._kernel.regress(x, weights, targets)
        return backpropagate(F.mse_loss(self.forward(x), targets))

    @th.no_grad()
    def over_samples(self, shared: th.Tensor, samples: th.Tensor) -> th.Tensor:
        """Apply the tower to ``shared`` [B, F] joined with each of ``samples`` [N, B, A]. Returns [N, B, outputs]."""
        if self._kernel and kernels.applies(shared):
            return self._kernel.over_samples(shared, samples, self.weights())
        return self.forward(th.cat([shared.expand(len(samples), -1, -1), samples], dim=-1))


def backpropagate(loss: th.Tensor) -> th.Tensor:
    """Give the parameters the gradient of ``loss``, unless they are all frozen, and return its value."""
    if loss.requires_grad or not th.is_grad_enabled():  # under no_grad, let torch complain
        loss.backward()
    return loss.detach()


def _is_affine(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear | nn.LayerNorm)


def _layer_norm(x: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    return th.layer_norm(x, weight.shape, weight, bias)


def _operation(layer: nn.Module) -> Callable[..., th.Tensor]:
    """Return the function that a layer applies, or else the layer itself."""
    functions: dict[type, Callable[..., th.Tensor]] = {
        nn.Linear: F.linear,
        nn.LayerNorm: _layer_norm,
        nn.ReLU: th.relu,
        nn.Tanh: th.tanh,
    }
    return functions.get(type(layer), layer)
