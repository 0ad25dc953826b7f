"""An actor that learns its own activation functions and connections, after SNAS (Xie et al. 2019)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.actors import Actor
from sb3_gauss.networks.mlp import MEAN_GAIN, MLP, MLPOptions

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


def _links(n_cells: int) -> list[tuple[int, int]]:
    return [(source, node) for node in range(1, n_cells + 1) for source in range(node)]


def graph_layers(sizes: Sequence[int], layers: MLPOptions, action_dim: int) -> dict[str, nn.Module]:
    """Return the ``edges`` and the ``output`` of a :class:`SearchActor` whose nodes have these widths."""
    linear = dataclasses.replace(layers, activation=nn.Identity)
    edges = nn.ModuleList(MLP(sizes[source], [sizes[node]], linear) for source, node in _links(len(sizes) - 1))
    return dict(edges=edges, output=MLP(sizes[-1], (), layers, action_dim, MEAN_GAIN))


class SearchActor(Actor):
    """A graph whose node 0 is the features. Each later node is the sum of one edge from every earlier node.

    An edge is ``sum_k w_k * operation_k(linear(x))``. In training, w is a Gumbel-softmax draw per row of the batch.
    Otherwise it is the mean of such draws, so that prediction is deterministic and uses the mixture that was trained.
    """

    edges: nn.ModuleList
    output: MLP

    def __init__(self, *args: Any, n_cells: int, operations: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_cells, self.operations, self.links = n_cells, list(operations), _links(n_cells)
        self.logits = nn.Parameter(th.zeros(len(self.links), len(operations)).log_softmax(-1))
        self.temperature = nn.Buffer(th.ones(()))
        sobol = th.quasirandom.SobolEngine(len(operations), scramble=True, seed=0)
        self.fixed_draws = nn.Buffer(_gumbel(sobol.draw(_N_FIXED_DRAWS)))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return dict(super()._get_constructor_parameters(), n_cells=self.n_cells, operations=self.operations)

    def input_layers(self) -> list[nn.Module]:
        return [next(edge.children()) for (source, _), edge in zip(self.links, self.edges, strict=True) if source == 0]

    def _mixtures(self, gumbel: th.Tensor) -> th.Tensor:
        """Map noise that broadcasts to [E, K, N] to weights over the K operations, for each edge and draw."""
        return ((self.logits.unsqueeze(-1) + gumbel) / self.temperature).softmax(1)

    def forward(self, obs: PyTorchObs, deterministic: bool = True, draw_architecture: bool = False) -> th.Tensor:
        """Return the actions. With ``draw_architecture``, each row samples its own mixture of operations."""
        features = self.features(obs)
        if draw_architecture:
            mixtures = self._mixtures(_gumbel(th.rand(*self.logits.shape, features.shape[0], device=features.device)))
        else:
            mixtures = self._mixtures(self.fixed_draws.t()).mean(-1, keepdim=True)
        nodes = [features]
        for (source, node), edge, weights in zip(self.links, self.edges, mixtures.unsqueeze(-1), strict=True):
            x = edge(nodes[source])
            if source == 0:
                nodes.append(th.zeros_like(x))
            for name, weight in zip(self.operations, weights, strict=True):
                if operation := OPERATIONS[name]:
                    nodes[node] = th.addcmul(nodes[node], weight, operation(x))
        return self.output(nodes[-1]).tanh()

    @th.no_grad()
    def normalize_logits(self) -> None:
        """Make the logits log-probabilities again, so that they cannot drift."""
        self.logits.copy_(self.logits.log_softmax(-1))
