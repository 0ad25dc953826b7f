"""Action-value networks. A critic owns its values and its loss, so an algorithm never sees how it represents them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.encoder import Encoder
from sb3_gauss.networks.tower import Tower


class Critic(Encoder):
    """One or more towers that estimate Q(s, a) for normalised continuous actions.

    With ``share_features_extractor`` the extractor is the actor's, and only the actor trains it, as in SB3.
    """

    def __init__(self, *encoder: Any, towers: Sequence[Tower], share_features_extractor: bool) -> None:
        super().__init__(*encoder)
        self.q_networks: Any = nn.ModuleList(towers)
        self.n_critics = len(towers)
        self.share_features_extractor = share_features_extractor

    def owned(self) -> nn.Module:
        """Return the part that the critic's optimizer trains."""
        return self.q_networks if self.share_features_extractor else self

    def features(self, obs: PyTorchObs) -> th.Tensor:
        features = super().features(obs)
        return features.detach() if self.share_features_extractor else features

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """Return each tower's estimate, as ``[B, 1]``."""
        inputs = th.cat([self.features(obs), actions], dim=1)
        return tuple(tower(inputs) for tower in self.q_networks)

    def loss(self, obs: PyTorchObs, actions: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """Return the sum of the towers' mean squared errors."""
        return functools.reduce(th.add, (F.mse_loss(q, targets) for q in self.forward(obs, actions)))

    def value(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the lowest estimate, as ``[B, 1]``."""
        return functools.reduce(th.minimum, self.forward(obs, actions))

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the first estimate, as ``[B, 1]``. It is for the actor's loss: gradients reach ``actions`` only."""
        with th.no_grad():
            features = self.features(obs)
        tower = self.q_networks[0]
        return tower(th.cat([features, actions], dim=1), [weight.detach() for weight in tower.weights()])

    @th.no_grad()
    def value_of_samples(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the lowest estimate for N actions in each state: ``[N, B, D]`` to ``[N, B]``."""
        features = self.features(obs)
        estimates = (tower.over_samples(features, actions) for tower in self.q_networks)
        return functools.reduce(th.minimum, estimates).squeeze(-1)


class DiscreteCritic(Critic):
    """Towers with one output per action."""

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        features = self.features(obs)
        return tuple(tower(features).gather(1, actions.long()) for tower in self.q_networks)

    @th.no_grad()
    def value_of_all(self, obs: PyTorchObs) -> th.Tensor:
        """Return the lowest estimate of every action, as ``[B, A]``."""
        features = self.features(obs)
        return functools.reduce(th.minimum, (tower(features) for tower in self.q_networks))
