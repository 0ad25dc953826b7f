"""Action-value networks. A critic owns its target and its loss, so an algorithm never sees how it represents values."""

import functools
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_gauss.keys import split_keys
from sb3_gauss.networks.mlp import full_precision
from sb3_gauss.networks.network import Network

_MAX_ROWS = 2560  # of sampled actions that are scored at once, which bounds the memory


class Batch(NamedTuple):
    """Transitions over k <= n steps."""

    obs: PyTorchObs
    actions: th.Tensor  # [B, D]
    returns: th.Tensor  # [B, 1]: the discounted sum of the k rewards
    discounts: th.Tensor  # [B, 1]: gamma^k, or 0 after a termination
    next_obs: PyTorchObs


class NextActions(NamedTuple):
    """What the policy does in the next states: their value is ``sum_n weights[n] * Q(s', actions[n]) + bonus``."""

    actions: th.Tensor  # [B, D], or N for each state, [N, B, D]
    weights: th.Tensor | None = None  # [N, B, 1]; None stands for 1 / N
    bonus: th.Tensor | None = None  # [B, 1], as an entropy bonus


class Critic(Network):
    """One or more MLPs that estimate Q(s, a) for normalised continuous actions.

    With ``share_features_extractor`` the extractor is the actor's, and only the actor trains it, as in SB3.
    """

    q_networks: Any

    def __init__(self, *args: Any, share_features_extractor: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_critics = len(self.q_networks)
        self.share_features_extractor = share_features_extractor

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return dict(super()._get_constructor_parameters(), share_features_extractor=self.share_features_extractor)

    def input_layers(self) -> list[nn.Module]:
        return [network[0] for network in self.q_networks]

    def _inputs(self, obs: PyTorchObs, trains_extractor: bool) -> th.Tensor:
        """Return the features. They keep their gradient if the extractor learns from it, or the caller asks for it."""
        wanted = trains_extractor or any(part.requires_grad for part in split_keys(obs).values())
        with th.set_grad_enabled(wanted and th.is_grad_enabled()):
            return self.features(obs)

    def _estimate(self, network: nn.Module, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        if actions.dim() == 2:
            return full_precision(network(th.cat([features, actions], dim=1)))
        chunks = actions.split(max(_MAX_ROWS // features.shape[0], 1))
        values = [self._estimate(network, features.repeat(chunk.shape[0], 1), chunk.flatten(0, 1)) for chunk in chunks]
        return th.cat(values).unflatten(0, actions.shape[:2])

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """Return each network's estimate: ``[B, 1]`` for actions ``[B, D]``, and ``[N, B, 1]`` for ``[N, B, D]``."""
        features = self._inputs(obs, trains_extractor=not self.share_features_extractor)
        return tuple(self._estimate(network, features, actions) for network in self.q_networks)

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the first estimate alone, for an actor's loss."""
        return self._estimate(self.q_networks[0], self._inputs(obs, trains_extractor=False), actions)

    def value(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the lowest estimate."""
        return functools.reduce(th.minimum, self(obs, actions))

    def loss(self, batch: Batch, following: NextActions, target: "Critic") -> tuple[th.Tensor, th.Tensor]:
        """Return the sum of the networks' mean squared errors, and their TD errors as ``[n_critics, B, 1]``."""
        with th.no_grad():
            values = target.value(batch.next_obs, following.actions)
            if following.actions.dim() == 3:
                values = values.mean(0) if following.weights is None else (following.weights * values).sum(0)
            if following.bonus is not None:
                values = values + following.bonus
            targets = batch.returns + batch.discounts * values
        errors = targets - th.stack(self(batch.obs, batch.actions))
        return self.n_critics * errors.square().mean(), errors.detach()


class DiscreteCritic(Critic):
    """MLPs with one output per action. An action is its index, so D is 1."""

    def _estimate(self, network: nn.Module, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return full_precision(network(features)).expand(*actions.shape[:-1], -1).gather(-1, actions.long())
