"""NASTD3, TD3 with a search over the actor's architecture."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.arguments import EXTRACTORS
from sb3_gauss.algorithms.off_policy.td3_family import TD3Family
from sb3_gauss.arguments import fields_as_arguments
from sb3_gauss.checks import check_number
from sb3_gauss.policies.deterministic import NASTD3Policy

_ANNEALING_UPDATES = 100_000


@fields_as_arguments
class NASTD3(TD3Family):
    """TD3 whose actor is a small graph that learns which operation each of its edges applies.

    ``policy_kwargs`` takes ``n_cells``, the number of hidden nodes, and ``operations``, the names to choose from.

    It takes the arguments of :class:`OffPolicyActorCritic` and :class:`TD3Family` besides these.

    :param gumbel_temperature: the initial and the final temperature. It falls geometrically over 100,000 updates
    """

    name: ClassVar[str] = "NASTD3"
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(EXTRACTORS, NASTD3Policy)

    _: KW_ONLY
    exploration_std: float = 0.4  # with the family's smaller noise, it often stalls in a local optimum
    gumbel_temperature: Sequence[float] = (1.0, 0.3)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        pair = self.gumbel_temperature
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"gumbel_temperature={pair!r} is not valid. Give the first and last value, as (1.0, 0.3).")
        self.gumbel_temperature = tuple(check_number("gumbel_temperature", value, 0, above=True) for value in pair)

    def _before_updates(self) -> None:
        super()._before_updates()
        first, last = self.gumbel_temperature
        self.actor.temperature.fill_(first * (last / first) ** min(self._n_updates / _ANNEALING_UPDATES, 1))

    def _training_actions(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor(obs, draw_architecture=True)

    def _after_actor_step(self, stats: Stats) -> None:
        self.actor.normalize_logits()
        stats["gumbel_temperature"] = self.actor.temperature.clone()
        super()._after_actor_step(stats)

    def architecture(self) -> dict[str, dict[str, float]]:
        """Return each edge's probability of each operation. Edge "0->2" leads from the features to node 2."""
        rows = self.actor.logits.detach().softmax(-1).tolist()
        return {
            f"{source}->{node}": dict(zip(self.actor.operations, row, strict=True))
            for (source, node), row in zip(self.actor.links, rows, strict=True)
        }

    def dump_logs(self) -> None:
        for edge, probabilities in self.architecture().items():
            for operation, probability in probabilities.items():
                self.logger.record(f"architecture/{edge.replace('->', '_to_')}_{operation}", probability)
        super().dump_logs()
