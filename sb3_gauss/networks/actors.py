"""Off-policy actors. Calling one gives the action to take: an index, or normalised and within [-1, 1]."""

import math
from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_gauss.networks.encoder import Encoder
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.tower import Tower

WEIGHT_STD_BOUNDS = (1e-5, 0.5)


class HeadActor(Encoder):
    """A stochastic actor: the action head of the on-policy classes behind a features extractor."""

    def __init__(self, *encoder: Any, head: ActionHead) -> None:
        super().__init__(*encoder)
        self.head = head

    def outputs(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        """Return the mean, the std and the shape parameters."""
        return self.head.outputs(self.features(obs))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.head(self.features(obs)).get_actions(deterministic).clamp(-1, 1)


class CategoricalActor(Encoder):
    """A stochastic actor over Discrete actions."""

    def __init__(self, *encoder: Any, tower: Tower) -> None:
        super().__init__(*encoder)
        self.tower = tower

    def log_probs(self, obs: PyTorchObs) -> th.Tensor:
        """Return the log-probability of every action, as ``[B, A]``."""
        return self.tower(self.features(obs)).log_softmax(-1)

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        log_probs = self.log_probs(obs)
        return log_probs.argmax(-1) if deterministic else log_probs.exp().multinomial(1).squeeze(-1)


class TanhActor(Encoder):
    """TD3's deterministic actor. Noise goes on copies of the tower's weights: the stored ones are always the mean."""

    def __init__(self, *encoder: Any, tower: Tower) -> None:
        super().__init__(*encoder)
        self.tower = tower

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self.tower.forward(self.features(obs)).tanh()

    def with_weights(self, obs: PyTorchObs, draws: Sequence[Sequence[th.Tensor]]) -> th.Tensor:
        """Return the actions when each draw of the weights acts on an equal share of the batch."""
        shares = self.features(obs).tensor_split(len(draws))
        return th.cat([self.tower(share, weights) for share, weights in zip(shares, draws, strict=True)]).tanh()


class NoisyActor(TanhActor):
    """A tanh actor in which each weight has a learned log std."""

    def __init__(self, *encoder: Any, tower: Tower) -> None:
        super().__init__(*encoder, tower=tower)
        self._sizes = [weight.numel() for weight in tower.weights()]
        self.log_weight_std = nn.Parameter(th.full([sum(self._sizes)], math.log(WEIGHT_STD_BOUNDS[0])))

    def draw(self) -> list[th.Tensor]:
        """Return ``mean + std * noise``. Autograd then gives g for the mean and g * noise * std for the log std."""
        offsets = (self.log_weight_std.exp() * th.randn_like(self.log_weight_std)).split(self._sizes)
        return [mean + offset.view_as(mean) for mean, offset in zip(self.tower.weights(), offsets, strict=True)]

    @th.no_grad()
    def bound_std(self) -> None:
        """Put each std back within its bounds. Unlike a clamp in the forward pass, this cannot make one stick."""
        self.log_weight_std.clamp_(*map(math.log, WEIGHT_STD_BOUNDS))
