"""Action-value networks. A critic owns its values and its loss, so an algorithm never sees how it represents them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn import functional as F

from sb3_gauss.networks.encoder import Encoder
from sb3_gauss.networks.tower import Tower, backpropagate


class Critic(Encoder):
    """One or more towers that estimate Q(s, a) for normalised continuous actions.

    With ``share_features_extractor`` the extractor is the actor's, and only the actor trains it, as in SB3.
    """

    takes_actions = True  # as inputs of the towers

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
        return self._estimates(self.features(obs), actions)

    def _estimates(self, features: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        inputs = th.cat([features, actions], dim=1)
        return tuple(tower.forward(inputs) for tower in self.q_networks)

    def backward(self, obs: PyTorchObs, actions: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """Return the loss, the sum of the towers' mean squared errors, and give the parameters its gradient."""
        features = self.features(obs)
        if self.takes_actions and not features.requires_grad:  # the towers have nothing in common to train
            inputs = th.cat([features, actions], dim=1)
            return functools.reduce(th.add, [tower.regress(inputs, targets) for tower in self.q_networks])
        errors = [F.mse_loss(q, targets) for q in self._estimates(features, actions)]
        return backpropagate(functools.reduce(th.add, errors))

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

    takes_actions = False

    def _estimates(self, features: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        return tuple(tower(features).gather(1, actions.long()) for tower in self.q_networks)

    @th.no_grad()
    def value_of_all(self, obs: PyTorchObs) -> th.Tensor:
        """Return the lowest estimate of every action, as ``[B, A]``."""
        features = self.features(obs)
        return functools.reduce(th.minimum, (tower(features) for tower in self.q_networks))
