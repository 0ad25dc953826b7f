"""An actor that learns its own activation functions and connections, after SNAS (Xie et al. 2019)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.encoder import Encoder
from sb3_gauss.networks.tower import MEAN_GAIN, Tower, TowerOptions

OPERATIONS: dict[str, Callable[[th.Tensor], th.Tensor] | None] = {
    "tanh": th.tanh,
    "relu": th.relu,
    "elu": F.elu,
    "selu": F.selu,
    "zero": None,  # removes the edge
}
_N_FIXED_DRAWS = 256


def _gumbel(uniform: th.Tensor) -> th.Tensor:
    return -(-uniform.clamp(1e-7, 1 - 1e-7).log()).log()


class SearchActor(Encoder):
    """A graph whose node 0 is the features. Each later node is the sum of one edge from every earlier node.

    An edge is ``sum_k w_k * operation_k(linear(x))``. In training, w is a Gumbel-softmax draw per row of the batch.
    Otherwise it is the mean of such draws, so that prediction is deterministic and uses the mixture that was trained.
    """

    temperature: th.Tensor
    fixed_draws: th.Tensor

    def __init__(
        self, *encoder: Any, widths: Sequence[int], operations: Sequence[str], towers: TowerOptions, action_dim: int
    ) -> None:
        super().__init__(*encoder)
        self.operations = list(operations)
        sizes = [self.features_dim, *widths]
        self.links = [(source, node) for node in range(1, len(sizes)) for source in range(node)]
        linear = dataclasses.replace(towers, activation=nn.Identity)
        self.edges = nn.ModuleList(Tower(sizes[source], [sizes[node]], linear) for source, node in self.links)
        self.output = Tower(sizes[-1], (), towers, action_dim, MEAN_GAIN)
        self.logits = nn.Parameter(th.zeros(len(self.links), len(operations)).log_softmax(-1))
        self.register_buffer("temperature", th.ones(()))
        sobol = th.quasirandom.SobolEngine(len(operations), scramble=True, seed=0)
        self.register_buffer("fixed_draws", _gumbel(sobol.draw(_N_FIXED_DRAWS)))

    def _mixtures(self, gumbel: th.Tensor) -> th.Tensor:
        """Map noise that broadcasts to [E, K, N] to weights over the K operations, for each edge and draw."""
        return ((self.logits.unsqueeze(-1) + gumbel) / self.temperature).softmax(1)

    def _act(self, features: th.Tensor, mixtures: th.Tensor) -> th.Tensor:
        nodes = [features]
        for (source, node), edge, weights in zip(self.links, self.edges, mixtures.unsqueeze(-1), strict=True):
            x = edge(nodes[source])
            if source == 0:
                nodes.append(th.zeros_like(x))
            for name, weight in zip(self.operations, weights, strict=True):
                if operation := OPERATIONS[name]:
                    nodes[node] = th.addcmul(nodes[node], weight, operation(x))
        return self.output(nodes[-1]).tanh()

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self._act(self.features(obs), self._mixtures(self.fixed_draws.t()).mean(-1, keepdim=True))

    def with_drawn_architecture(self, obs: PyTorchObs) -> th.Tensor:
        """Return the actions of one drawn architecture per row. Gradients reach the logits through the draw."""
        features = self.features(obs)
        noise = _gumbel(th.rand(*self.logits.shape, len(features), device=features.device))
        return self._act(features, self._mixtures(noise))

    @th.no_grad()
    def normalize_logits(self) -> None:
        """Make the logits log-probabilities again, so that they cannot drift."""
        self.logits.copy_(self.logits.log_softmax(-1))
