"""NASTD3, TD3 with a search over the actor's architecture."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_gauss.algorithms.agent import policy_aliases
from sb3_gauss.algorithms.loop import Stats
from sb3_gauss.algorithms.td3_family import TD3Family
from sb3_gauss.arguments import with_inherited_params
from sb3_gauss.checks import check_number
from sb3_gauss.policies.deterministic import NASTD3Policy


@with_inherited_params
class NASTD3(TD3Family):
    """TD3 whose actor is a small graph that learns which operation each of its edges applies.

    ``policy_kwargs`` takes ``n_cells``, the number of hidden nodes, and ``operations``, the names to choose from.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: the environment, or its id
    :param gumbel_temperature: its first and last value; it falls geometrically over ``learn``
    """

    name: ClassVar[str] = "NASTD3"
    policy_aliases: ClassVar[dict[str, Any]] = policy_aliases(NASTD3Policy)

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        *args: Any,
        gumbel_temperature: Sequence[float] = (1.0, 0.3),
        **kwargs: Any,
    ) -> None:
        self.gumbel_temperature = gumbel_temperature
        super().__init__(policy, env, *args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        pair = self.gumbel_temperature
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"gumbel_temperature={pair!r} is not valid. Give the first and last value, as (1.0, 0.3).")
        self.gumbel_temperature = tuple(check_number("gumbel_temperature", value, 0, above=True) for value in pair)

    def _before_updates(self) -> None:
        first, last = self.gumbel_temperature
        self.actor.temperature.fill_(last * (first / last) ** max(self._current_progress_remaining, 0))

    def _training_actions(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor.with_drawn_architecture(obs)

    def _update_actor(self, obs: PyTorchObs) -> Stats:
        stats = super()._update_actor(obs)
        self.actor.normalize_logits()
        return {**stats, "gumbel_temperature": self.actor.temperature}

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
