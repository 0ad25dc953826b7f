"""The policies of the smoothed TD3 family."""

from collections.abc import Collection
from typing import Any, ClassVar

from torch import nn

from sb3_gauss.checks import check_choice, check_int
from sb3_gauss.networks.actors import NoisyActor, TanhActor
from sb3_gauss.networks.mlp import MEAN_GAIN, MLP, MLPOptions
from sb3_gauss.networks.search_actor import OPERATIONS, SearchActor, graph_layers
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.policies.options.head import Options


class STD3Policy(ActorCritic):
    """A tanh actor and twin critics."""

    actor_class: ClassVar[type[TanhActor]] = TanhActor

    def _make_actor(self, common: dict[str, Any], features_dim: int, layers: MLPOptions, options: Options) -> Any:
        mu = MLP(features_dim, self.net_arch["pi"], layers, len(self.scaling.scale), MEAN_GAIN)
        return self.actor_class(**common, mu=mu.append(nn.Tanh()))


class D2TD3Policy(STD3Policy):
    """A tanh actor with a learned std on each weight, and twin critics."""

    actor_class: ClassVar[type[TanhActor]] = NoisyActor


class NASTD3Policy(ActorCritic):
    """An actor that searches its own architecture, and twin critics."""

    defaults: ClassVar[dict[str, Any]] = dict(ActorCritic.defaults, n_cells=2, operations=list(OPERATIONS))
    option_keys: ClassVar[Collection[str]] = (*ActorCritic.option_keys, "n_cells", "operations")

    def _make_actor(self, common: dict[str, Any], features_dim: int, layers: MLPOptions, options: Options) -> Any:
        operations, widths = options["operations"], self.net_arch["pi"]
        if not isinstance(operations, list | tuple):
            raise ValueError(f"operations={operations!r} is not valid. Give a list, as ['relu', 'tanh', 'zero'].")
        for name in operations:
            check_choice("operations", name, OPERATIONS)
        if len(set(operations)) < len(operations) or not set(operations) - {"zero"}:
            raise ValueError(f"operations={operations!r} is not valid. Name each once, and one besides 'zero'.")
        if not widths:
            raise ValueError("net_arch has pi=[], but the actor's nodes need a width. Give one, as pi=[256].")
        n_cells = check_int("n_cells", options.maps[0].get("n_cells", max(options["n_cells"], len(widths))))
        widths = (widths + widths[-1:] * n_cells)[:n_cells]
        graph = graph_layers([features_dim, *widths], layers, len(self.scaling.scale))
        return SearchActor(**common, **graph, n_cells=n_cells, operations=operations)
