"""Action-value networks. A critic owns its target and its loss, so an algorithm never sees how it represents values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_gauss.keys import combine_keys, split_keys
from sb3_gauss.networks.batch_norm import batch_norms
from sb3_gauss.networks.mlp import MLP, MLPOptions, full_precision
from sb3_gauss.networks.network import Network
from sb3_gauss.networks.weight_norm import project_weights

_MAX_ROWS = 2560  # sampled actions are scored in chunks of this many rows, to bound the memory


class Batch(NamedTuple):
    """A batch of transitions, each of which spans k steps, where k is at most ``n_steps``."""

    obs: PyTorchObs
    actions: th.Tensor  # [B, D]
    returns: th.Tensor  # [B, 1]: the discounted sum of the k rewards
    discounts: th.Tensor  # [B, 1]: gamma^k, or 0 after a termination
    next_obs: PyTorchObs


class NextActions(NamedTuple):
    """What the policy does in the next states: their value is ``sum_n weights[n] * Q(s', actions[n]) + bonus``."""

    actions: th.Tensor  # [B, D], or N for each state, [N, B, D]
    weights: th.Tensor | None = None  # [N, B, 1]; None stands for 1 / N
    bonus: th.Tensor | None = None  # [B, 1], such as an entropy bonus


class Critic(Network):
    """One or more networks that estimate Q(s, a), for normalised continuous actions or the index of a discrete one.

    The networks' outputs are in units of ``scale``. Everything that a critic returns, except its loss, is in the
    reward's units. The policy builds the critic: for one of your own, override :meth:`make_network` and pass the
    subclass as ``critic_class``.

    :param share_features_extractor: whether to use the actor's extractor without training it, as in SB3
    """

    q_networks: Any
    values: Any  # ScalarValues or CategoricalValues

    def __init__(self, *args: Any, share_features_extractor: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_critics = len(self.q_networks)
        self.share_features_extractor = share_features_extractor
        self.discrete = isinstance(self.action_space, spaces.Discrete)
        self._n_outputs = self.values.size * int(getattr(self.action_space, "n", 1))
        self.stacks_batches = bool(batch_norms(self.q_networks))
        self.scale = nn.Buffer(th.ones(()))

    @classmethod
    def make_network(cls, input_dim: int, output_dim: int, net_arch: Sequence[int], layers: MLPOptions) -> nn.Module:
        """Return one of the networks, which maps ``[rows, input_dim]`` to ``[rows, output_dim]``."""
        return MLP(input_dim, net_arch, layers, output_dim)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return dict(super()._get_constructor_parameters(), share_features_extractor=self.share_features_extractor)

    def input_layers(self) -> list[nn.Module]:
        return [network[0] if isinstance(network, nn.Sequential) else network for network in self.q_networks]

    def project_weights(self) -> None:
        project_weights(self.q_networks.modules())

    def _inputs(self, obs: PyTorchObs, trains_extractor: bool) -> th.Tensor:
        """Return the features, with a gradient only if the extractor is trained or the observation requires one."""
        wanted = trains_extractor or any(part.requires_grad for part in split_keys(obs).values())
        with th.set_grad_enabled(wanted and th.is_grad_enabled()):
            return self.features(obs)

    def _run(self, network: nn.Module, inputs: th.Tensor) -> th.Tensor:
        outputs = full_precision(network(inputs))
        if outputs.shape[-1] != self._n_outputs:  # a single output would broadcast, and learn nothing
            raise ValueError(
                f"A network of the critic has {outputs.shape[-1]} outputs, but needs {self._n_outputs}. "
                "Give it one for each atom, or set n_atoms=None in policy_kwargs for a scalar critic."
            )
        return outputs

    def _outputs(self, network: nn.Module, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Return a network's K outputs for each action: ``[B, K]`` or ``[N, B, K]``."""
        if self.discrete:  # the network has outputs for every action
            outputs = self._run(network, features).unflatten(-1, (-1, self.values.size))
            index = actions.long().unsqueeze(-1).expand(*actions.shape, self.values.size)
            return outputs.expand(*actions.shape[:-1], -1, -1).gather(-2, index).squeeze(-2)
        if actions.dim() == 2:
            return self._run(network, th.cat([features, actions], dim=1))
        chunks = actions.split(max(_MAX_ROWS // features.shape[0], 1))
        outputs = [self._outputs(network, features.repeat(chunk.shape[0], 1), chunk.flatten(0, 1)) for chunk in chunks]
        return th.cat(outputs).unflatten(0, actions.shape[:2])

    def forward(self, obs: PyTorchObs, actions: th.Tensor, raw: bool = False) -> tuple[th.Tensor, ...]:
        """Return each network's estimate: ``[B, 1]`` for actions ``[B, D]``, and ``[N, B, 1]`` for ``[N, B, D]``.

        :param raw: whether to return the networks' outputs, such as the logits of the atoms, in place of the estimates
        """
        features = self._inputs(obs, trains_extractor=not self.share_features_extractor)
        outputs = [self._outputs(network, features, actions) for network in self.q_networks]
        return tuple(outputs if raw else [self.scale * self.values(output) for output in outputs])

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the first estimate alone, for an actor's loss."""
        features = self._inputs(obs, trains_extractor=False)
        return self.scale * self.values(self._outputs(self.q_networks[0], features, actions))

    def value(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the lowest estimate."""
        return functools.reduce(th.minimum, self(obs, actions))

    def _both_outputs(self, batch: Batch, next_actions: th.Tensor, target: "Critic") -> tuple[th.Tensor, th.Tensor]:
        """Return this critic's outputs, ``[C, B, K]``, and the target's for the next actions, ``[C, N, B, K]``."""
        if not self.stacks_batches:
            with th.no_grad():
                following = th.stack(target(batch.next_obs, next_actions, raw=True))
            return th.stack(self(batch.obs, batch.actions, raw=True)), following
        # The policy's actions are distributed differently from the buffer's. Passing both in one batch makes batch norm
        # use the same statistics for them.
        size, obs = batch.actions.shape[0], combine_keys(th.cat, [batch.obs, batch.next_obs])
        actions = th.cat([batch.actions.expand_as(next_actions), next_actions], dim=1)
        with th.no_grad():
            following = th.stack([output[:, size:] for output in target(obs, actions, raw=True)])
        return th.stack([output[0, :size] for output in self(obs, actions, raw=True)]), following

    def loss(self, batch: Batch, following: NextActions, target: "Critic") -> tuple[th.Tensor, dict[str, th.Tensor]]:
        """Return the sum of the networks' losses, and statistics: among them ``td_error``, a root mean square."""
        actions = following.actions if following.actions.dim() == 3 else following.actions.unsqueeze(0)
        outputs, next_outputs = self._both_outputs(batch, actions, target)
        with th.no_grad():
            weights = 1 / actions.shape[0] if following.weights is None else following.weights
            rewards = batch.returns if following.bonus is None else batch.returns + batch.discounts * following.bonus
            discounts = batch.discounts * (target.scale / self.scale)  # the target's scale lags, as its weights do
            targets = self.values.target(next_outputs, weights, rewards / self.scale, discounts)
        loss, fitted, stats = self.values.loss(outputs, targets)
        values = self.values(outputs.detach())
        stats["q_mean"] = self.scale * values.mean()
        stats["td_error"] = self.scale * (fitted - values).square().mean().sqrt()
        stats["largest_target"] = self.scale * _largest(targets.value)
        stats["largest_reward"] = batch.returns.abs().max()
        if following.bonus is not None:
            stats["largest_bonus"] = following.bonus.abs().max()
        return loss, stats


def _largest(values: th.Tensor) -> th.Tensor:
    """Return the largest magnitude in a batch of 128. A batch that is k times as large gives its k-th largest."""
    rank = values.shape[0] // 128
    return values.abs().max() if rank < 2 else values.abs().ravel().topk(rank).values[-1]
