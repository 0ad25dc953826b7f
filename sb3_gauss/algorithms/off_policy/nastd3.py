"""NASTD3, TD3 with a search over the actor's architecture."""

from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.td3 import TD3
from sb3_gauss.checks import check_number
from sb3_gauss.policies.deterministic import NASTD3Policy

_ANNEALING_UPDATES = 100_000


class NASTD3(TD3):
    """TD3 whose actor is a small graph that learns which operation each of its edges applies.

    ``policy_kwargs`` takes ``n_cells``, the number of hidden nodes, and ``operations``, the names to choose from.

    It takes the arguments of :class:`OffPolicyActorCritic` and :class:`TD3` besides these.

    :param gumbel_temperature: the initial and the final temperature. It falls geometrically over 100,000 updates
    """

    name = "NASTD3"
    default_policy = NASTD3Policy

    # With the family's smaller exploration noise, it often stalls in a local optimum.
    def __init__(
        self,
        *args: Any,
        target_policy_noise: float = 0.0,
        exploration_std: float = 0.4,
        gumbel_temperature: Sequence[float] = (1.0, 0.3),
        **kwargs: Any,
    ) -> None:
        self.gumbel_temperature = gumbel_temperature
        kwargs["target_policy_noise"] = target_policy_noise
        super().__init__(*args, exploration_std=exploration_std, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        pair = self.gumbel_temperature
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"gumbel_temperature={pair!r} is not valid. Give the first and last value, as (1.0, 0.3).")
        self.gumbel_temperature = tuple(check_number("gumbel_temperature", value, 0, above=True) for value in pair)

    def before_updates(self) -> None:
        first, last = self.gumbel_temperature
        self.actor.temperature.fill_(first * (last / first) ** min(self._n_updates / _ANNEALING_UPDATES, 1))

    def training_actions(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor(obs, draw_architecture=True)

    def after_actor_step(self, stats: Stats) -> None:
        self.actor.normalize_logits()
        stats["gumbel_temperature"] = self.actor.temperature.clone()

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
