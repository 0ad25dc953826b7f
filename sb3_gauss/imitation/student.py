"""Fit the actor of any of our policies to actions, and leave it ready for RL."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import obs_as_tensor, update_learning_rate

from sb3_gauss.algorithms.ppo.minibatches import as_scored
from sb3_gauss.checks import check_int, check_number
from sb3_gauss.distributions import BetaDistribution
from sb3_gauss.finite import check_gradients
from sb3_gauss.keys import map_keys, split_keys
from sb3_gauss.networks.actors import CategoricalActor
from sb3_gauss.networks.batch_norm import batch_norms, batch_statistics
from sb3_gauss.networks.head import ActionHead, DiscreteHead
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.policies.hand_over import HandOver
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.policies.recurrent import RecurrentGaussPolicy
from sb3_gauss.storage.transitions import Transitions

STD = 0.2  # what a clone explores with, unless the user has chosen a std
_BETA_STD = 0.1  # a Beta's mean can come no nearer to a bound than about twice its variance
_REACH = 0.99  # of a squashed mean's range: aiming at the bound itself would saturate the tanh, and stall RL
_WINDOW = 32  # steps of an episode through which the gradient of a recurrent actor flows
_BATCH_NORM_MOMENTUM = 0.1  # so that the running statistics keep up with the weights in a short fit

#: The rows of each episode.
Episodes = list[np.ndarray]


def check_student(name: str, model: Any) -> None:
    """Refuse a model that cannot be cloned into."""
    if not isinstance(getattr(model, "policy", None), ConfiguredPolicy):
        raise ValueError(
            f"{name} is a {type(model).__name__} without a policy of sb3-gauss. Use one of its algorithms, or "
            "SB3's with GaussPolicy; sb3_gauss.from_stock converts a stock PPO."
        )
    HandOver().check_observations(model.get_vec_normalize_env())


def split_episodes(data: Transitions) -> Episodes:
    """Return the rows of each episode."""
    return np.split(np.arange(len(data)), data.episode_ends().nonzero()[0][:-1] + 1)


class Student:
    """Trains a model's deterministic action by least squares, or a discrete one by cross-entropy.

    The std is not fitted: on the actions of a controller, the likelihood would drive it to 0.

    :param n_rows: how many steps there will be to learn from
    """

    def __init__(self, model: Any, n_rows: int, batch_size: int | None, learning_rate: float | None) -> None:
        self.policy = model.policy
        default_size = min(max(n_rows // 50, 16), 256)  # little data needs small batches, to get enough steps
        self.batch_size = check_int("batch_size", default_size if batch_size is None else batch_size, 2)
        if learning_rate is None:
            learning_rate = 1e-3 if any(map(is_image_space, split_keys(self.policy.actor_space).values())) else 3e-3
        self.learning_rate = check_number("learning_rate", learning_rate, 0, above=True)
        self.off_policy = isinstance(self.policy, ActorCritic)
        self.actor = self.policy.actor if self.off_policy else self.policy
        self.head = getattr(self.actor, "head" if self.off_policy else "action_net", None)
        self.optimizer = th.optim.Adam([p for p in self.actor.parameters() if p.requires_grad], fused=True)
        self._state: Any = None  # of the LSTM, between the windows of an episode

    def observe(self, observations: Any) -> None:
        """Add to the normaliser's statistics."""
        policy = self.policy
        if policy.statistics.width and not policy.statistics.count:
            policy.fit_normalizer(observations)
        else:
            policy.observe(observations)
            policy.commit_statistics()

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Set the std first, since a Beta's mean depends on it. However the block ends, RL can go on from there."""
        policy, norms = self.policy, {norm: norm.momentum for norm in batch_norms(self.actor)}
        if isinstance(self.head, ActionHead) and self.head.source != "sde":
            self.head.set_std(self._std())
        policy.start_hand_over()
        for norm in norms:
            norm.momentum = _BATCH_NORM_MOMENTUM
        try:
            yield
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum
            self.optimizer.zero_grad()
            policy.set_training_mode(False)
            if self.off_policy and policy.actor_target is not None:
                policy.actor_target.load_state_dict(self.actor.state_dict())
            if self.off_policy and policy.share_features_extractor:
                policy.critic_target.features_extractor.load_state_dict(self.actor.features_extractor.state_dict())

    def _std(self) -> np.ndarray:
        head: Any = self.head
        std, options = head.std.start.numpy(force=True), head.std.options
        was_set = not np.allclose(head.std.base.numpy(force=True), options.init)
        chosen = was_set or self.policy.std_was_given
        limit = _BETA_STD if isinstance(head.family, BetaDistribution) else math.inf if chosen else STD
        return np.minimum(std, limit).clip(options.low, options.high)

    def fit(self, data: Transitions, episodes: Episodes, n_rows: int, progress: tuple[float, float]) -> None:
        """Learn from ``n_rows`` steps of ``episodes``, while the share of the whole fit goes through ``progress``."""
        self.actor.train()
        with batch_statistics(batch_norms(self.actor)):
            self._fit(data, episodes, n_rows, progress)

    def _fit(self, data: Transitions, episodes: Episodes, n_rows: int, progress: tuple[float, float]) -> None:
        done = 0
        while done < n_rows:
            for _, losses, _ in self._losses(data, episodes):
                share = np.interp(done, (0, n_rows), progress)
                update_learning_rate(self.optimizer, self.learning_rate * (1 + math.cos(math.pi * share)) / 2)
                self.optimizer.zero_grad()
                losses.mean().backward()
                check_gradients([p.grad for p in self.optimizer.param_groups[0]["params"] if p.grad is not None])
                self.optimizer.step()
                if self.off_policy and self.actor.weight_norm:
                    self.actor.project_weights()
                if (done := done + len(losses)) >= n_rows:
                    break

    @th.no_grad()
    def error(self, data: Transitions, episodes: Episodes, counted: np.ndarray | None = None) -> float:
        """Return the root mean square error in normalised units, or the share of discrete actions that are wrong.

        :param counted: which rows of ``data`` count; by default all that are in ``episodes``
        """
        self.actor.eval()
        found = [
            errors if counted is None else errors[counted[rows]] for rows, _, errors in self._losses(data, episodes)
        ]
        mean = th.cat(found).mean().item()
        return math.sqrt(mean) if hasattr(self.policy, "scaling") else mean

    def _losses(self, data: Transitions, episodes: Episodes) -> Iterator[tuple[np.ndarray, th.Tensor, th.Tensor]]:
        """Yield the rows, and the loss and the error of each, for the batches of one pass over ``episodes``."""
        for batch in self._batches(episodes):
            rows, device = batch.ravel(), self.policy.device
            obs = obs_as_tensor(map_keys(itemgetter(rows), data.observations), device)
            inputs = obs if self.off_policy else self._latent(obs, len(batch))
            losses, errors = self._compare(inputs, th.as_tensor(data.actions[rows], device=device))
            real: Any = slice(None) if rows.min() >= 0 else rows >= 0
            yield rows[real], losses[real], errors[real]

    def _batches(self, episodes: Episodes) -> Iterator[np.ndarray]:
        """Yield shuffled rows; for a recurrent actor, consecutive windows, ``[episodes, steps]``, padded by -1."""
        if not isinstance(self.policy, RecurrentGaussPolicy):
            rows = np.random.permutation(np.concatenate(episodes))
            yield from np.array_split(rows, max(len(rows) // self.batch_size, 1))
            return
        order, size = np.random.permutation(len(episodes)), math.ceil(self.batch_size / _WINDOW)
        for start in range(0, len(order), size):
            group = [episodes[index] for index in order[start : start + size]]
            length, self._state = max(map(len, group)), None
            rows = np.stack([np.pad(episode, (0, length - len(episode)), constant_values=-1) for episode in group])
            yield from np.array_split(rows, math.ceil(length / _WINDOW), axis=1)

    def _latent(self, obs: Any, n_episodes: int) -> th.Tensor:
        """Return what an on-policy head reads."""
        features = self.policy.actor_features(obs)
        if isinstance(self.policy, RecurrentGaussPolicy):
            features, state = self.policy.lstm_actor(
                features.unflatten(0, (n_episodes, -1)).swapaxes(0, 1), self._state
            )
            features, self._state = features.swapaxes(0, 1).flatten(0, 1), tuple(part.detach() for part in state)
        return self.policy.mlp_extractor.forward_actor(features)

    def _compare(self, inputs: Any, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return the loss and the error of each row. ``inputs`` are observations off-policy, and else the latent."""
        head, distribution = self.head, None
        if isinstance(head, DiscreteHead):
            distribution = head.distribution(head(inputs))
        elif isinstance(self.actor, CategoricalActor):
            distribution = CategoricalDistribution(0).proba_distribution(self.actor.log_probs(inputs))
        if distribution is not None:
            actions = as_scored(actions, self.policy.action_space)
            wrong = (distribution.mode() != actions).float().reshape(len(actions), -1)
            return -distribution.log_prob(actions), wrong.mean(1)

        scaling = self.policy.scaling
        target = scaling.from_env(actions)
        low, high = scaling.normalized_bounds()
        if head is None:
            mean, squashed = self.actor(inputs), True
        else:
            mean, std, shape = self.actor.outputs(inputs) if self.off_policy else head(inputs, all_outputs=True)
            squashed = head.bounds_mean
            # The other families' mean is taken unclipped, so that it has a gradient beyond a bound.
            mean = head.distribution(mean, std.detach(), shape).mode() if head.family.squashes_mean else mean
        errors = (mean.detach().clamp(low, high) - target).square().mean(1)
        if squashed:
            margin = ((1 - _REACH) / 2 * (high - low)).nan_to_num(posinf=0)
            target = target.clamp(low + margin, high - margin)
        return (mean - target).square().mean(1), errors
