"""The policies of the smoothed TD3 family."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from sb3_gauss.checks import check_choice, check_int
from sb3_gauss.networks.actors import NoisyActor, TanhActor
from sb3_gauss.networks.search_actor import OPERATIONS, SearchActor
from sb3_gauss.networks.tower import MEAN_GAIN, Tower, TowerOptions
from sb3_gauss.policies.head_options import Options
from sb3_gauss.policies.off_policy import ActorCritic


class STD3Policy(ActorCritic):
    """A tanh actor and twin critics."""

    actor_class: ClassVar[type[TanhActor]] = TanhActor

    def _make_actor(
        self, encoder: Sequence[Any], arch: dict[str, list[int]], towers: TowerOptions, options: Options
    ) -> Any:
        tower = Tower(int(encoder[1].features_dim), arch["pi"], towers, len(self.scaling.scale), MEAN_GAIN)
        return self.actor_class(*encoder, tower=tower)


class D2TD3Policy(STD3Policy):
    """A tanh actor with a learned std on each weight, and twin critics."""

    actor_class: ClassVar[type[TanhActor]] = NoisyActor


class NASTD3Policy(ActorCritic):
    """An actor that searches its own architecture, and twin critics."""

    defaults: ClassVar[dict[str, Any]] = dict(ActorCritic.defaults, n_cells=2, operations=list(OPERATIONS))
    option_keys: ClassVar[Collection[str]] = (*ActorCritic.option_keys, "n_cells", "operations")

    def _make_actor(
        self, encoder: Sequence[Any], arch: dict[str, list[int]], towers: TowerOptions, options: Options
    ) -> Any:
        operations, widths = options["operations"], arch["pi"]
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
        return SearchActor(
            *encoder, widths=widths, operations=operations, towers=towers, action_dim=len(self.scaling.scale)
        )
