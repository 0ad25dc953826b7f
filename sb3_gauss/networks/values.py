"""The two representations of a critic's value, scalar and categorical, each with its target and its loss.

Shapes: C critics, N next actions, B states, K outputs for one action.
"""

from typing import NamedTuple

import torch as th
from torch import nn

MAX_VALUE = 5.0  # the value of the outermost atoms, in units of the critic's scale
_MAX_WEIGHT = 100.0  # of a row whose target lies beyond the atoms


class ValueTarget(NamedTuple):
    """What a critic is trained towards."""

    outputs: th.Tensor  # [B, K]: the value itself, or the probability of each atom
    value: th.Tensor  # [B, 1]: its mean, before anything is cut off


class ScalarValues(nn.Module):
    """The one output is the value, and it is fitted by least squares."""

    size = 1

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        """Return the values, ``[..., 1]``, that outputs of ``[..., K]`` stand for."""
        return outputs

    def target(self, outputs: th.Tensor, weights: th.Tensor, rewards: th.Tensor, discounts: th.Tensor) -> ValueTarget:
        """Return the target from the target critics' outputs, ``[C, N, B, K]``, and ``[N, B, 1]`` weights.

        For each next action, the critic with the lowest value is used.
        """
        value = rewards + discounts * (weights * outputs.amin(0)).sum(0)
        return ValueTarget(value, value)

    def loss(self, outputs: th.Tensor, target: ValueTarget) -> tuple[th.Tensor, th.Tensor, dict[str, th.Tensor]]:
        """Return the sum of the critics' losses for outputs of ``[C, B, K]``, the value fitted, and statistics."""
        return outputs.shape[0] * (target.value - outputs).square().mean(), target.value, {}


class CategoricalValues(nn.Module):
    """The outputs are the logits of a distribution over evenly spaced atoms (Bellemare et al. 2017).

    The methods are those of :class:`ScalarValues`.
    """

    def __init__(self, n_atoms: int) -> None:
        super().__init__()
        self.size = n_atoms
        self.atoms = nn.Buffer(th.linspace(-MAX_VALUE, MAX_VALUE, n_atoms), persistent=False)

    def _mean(self, probs: th.Tensor) -> th.Tensor:
        return (probs * self.atoms).sum(-1, keepdim=True)

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return self._mean(outputs.softmax(-1))

    def project(self, probs: th.Tensor, values: th.Tensor) -> th.Tensor:
        """Split the mass at each of ``values``, ``[B, K]``, linearly between the two atoms next to it."""
        position = (values.clamp(-MAX_VALUE, MAX_VALUE) + MAX_VALUE) / (2 * MAX_VALUE) * (self.size - 1)
        index = th.arange(self.size, device=probs.device, dtype=probs.dtype)
        # Sum over all pairs of a value and an atom, because a scatter is not deterministic on a GPU.
        shares = (1 - (position.unsqueeze(-1) - index).abs()).clamp(min=0)
        return (probs.unsqueeze(-1) * shares).sum(-2)

    def target(self, outputs: th.Tensor, weights: th.Tensor, rewards: th.Tensor, discounts: th.Tensor) -> ValueTarget:
        lowest, *others = outputs.softmax(-1).unbind()
        for probs in others:
            lowest = th.where(self._mean(lowest) <= self._mean(probs), lowest, probs)
        probs = (weights * lowest).sum(0)
        return ValueTarget(
            self.project(probs, rewards + discounts * self.atoms), rewards + discounts * self._mean(probs)
        )

    def loss(self, outputs: th.Tensor, target: ValueTarget) -> tuple[th.Tensor, th.Tensor, dict[str, th.Tensor]]:
        # A rare target that lies k times beyond the outermost atom counts k times, so that the mean still includes it.
        probs, weights = target.outputs, (target.value.abs() / MAX_VALUE).clamp(1, _MAX_WEIGHT)
        cross_entropy = -(weights * probs * outputs.log_softmax(-1)).sum() / probs.shape[0]
        return cross_entropy, self._mean(probs), {"edge_mass": (probs[:, 0] + probs[:, -1]).mean()}
