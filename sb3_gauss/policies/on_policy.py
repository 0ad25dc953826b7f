"""``GaussPolicy``, and the part that it shares with its recurrent twin."""

import math
from collections import ChainMap
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_gauss.checks import (
    NonFiniteError,
    check_action_space,
    check_bool,
    check_finite,
    check_gradients,
    check_number,
    check_observation_space,
)
from sb3_gauss.networks.clock import RolloutClock
from sb3_gauss.networks.head import ActionHead, Constant, DiscreteHead
from sb3_gauss.networks.normalizer import ObservationNormalizer
from sb3_gauss.networks.scaling import ScaledDistribution
from sb3_gauss.networks.tower import Tower, initialize
from sb3_gauss.networks.trunk import SharedTrunk
from sb3_gauss.policies.base import ConfiguredPolicy, as_numpy
from sb3_gauss.policies.head_options import HEAD_KEYS, parse_head, refuse_head_options
from sb3_gauss.policies.network_options import (
    NETWORK_KEYS,
    STOCK_KEYS,
    parse_arch,
    parse_normalizer,
    parse_stock,
    parse_towers,
)
from sb3_gauss.policies.presets import DEFAULTS, with_preset

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class OnPolicyBase(ConfiguredPolicy, ActorCriticPolicy):
    """Puts our action head, towers and normaliser into an SB3 actor-critic policy, recurrent or not."""

    defaults: ClassVar[dict[str, Any]] = DEFAULTS
    option_keys: ClassVar[Collection[str]] = (
        *HEAD_KEYS,
        *NETWORK_KEYS,
        *STOCK_KEYS,
        "share_features_extractor",
        "preset",
    )
    action_net: Any
    mlp_extractor: Any
    value_net: Any

    def _construct(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **stock: Any
    ) -> None:
        check_observation_space(observation_space)
        check_action_space(action_space, _ACTION_SPACES, type(self).__name__)
        self._merged = options = ChainMap(self._options, with_preset(self._defaults, self._options.get("preset")))
        stock.update(parse_stock(options, observation_space, adam_eps=1e-5))
        default_arch = options.maps[1]["net_arch"]
        if stock["features_extractor_class"] is NatureCNN and default_arch == self._defaults["net_arch"]:
            default_arch = dict(pi=[], vf=[])  # as in stock: the CNN ends in a wide layer of its own
        self._towers = parse_towers(options)
        super(ConfiguredPolicy, self).__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch=parse_arch(options, default_arch, ("pi", "vf", "shared", "std")),
            activation_fn=self._towers.activation,
            share_features_extractor=check_bool(
                "share_features_extractor", options.get("share_features_extractor", True)
            ),
            **stock,
        )
        self._guard_optimizer()

    def _guard_optimizer(self) -> None:
        """Check the gradient before each step. A copied optimizer, or one that the user puts in, has no hook yet."""
        if _check_step not in self.optimizer._optimizer_step_pre_hooks.values():
            self.optimizer.register_step_pre_hook(_check_step)

    def _trunk_input_dim(self) -> int:
        return self.features_dim

    def _build_mlp_extractor(self) -> None:
        """As in SB3, a subclass may put its own network here. It then takes the place of the hidden layers."""
        arch: Any = self.net_arch
        self.mlp_extractor = SharedTrunk(Tower(self._trunk_input_dim(), arch["shared"], self._towers))

    def _build(self, lr_schedule: Schedule) -> None:
        options, towers = self._merged, self._towers
        arch: Any = self.net_arch
        self.normalizer = ObservationNormalizer(
            self.observation_space, parse_normalizer(options, self.observation_space)
        )
        for extractor in dict.fromkeys([self.pi_features_extractor, self.vf_features_extractor]):
            initialize(extractor, towers.weight_init)
            self.normalizer.attach(extractor)
        self.clock = RolloutClock()

        self._build_mlp_extractor()
        own_trunk = isinstance(self.mlp_extractor, SharedTrunk)
        if not own_trunk:
            initialize(self.mlp_extractor, towers.weight_init)
            arch = dict(arch, pi=[], vf=[])
        # Inference mode is faster than no_grad, but a tensor that a user's module caches in it can never be trained on.
        known_modules = own_trunk and self.features_extractor_class in (FlattenExtractor, NatureCNN, CombinedExtractor)
        self._rollout_mode: Any = th.inference_mode if known_modules else nullcontext
        latent_dim = self.mlp_extractor.latent_dim_pi
        self.sample_prob = check_number("sample_prob", options["sample_prob"], 0, 1)
        if isinstance(self.action_space, spaces.Box):
            head, self.scaling = parse_head(options, self.action_space, arch["std"])
            self.action_net = ActionHead(latent_dim, arch["pi"], towers, head)
            self._trained_std = [self.action_net.std.base.clone()]
        else:
            refuse_head_options(options, self.action_space)
            self.action_net = DiscreteHead(latent_dim, arch["pi"], towers, self.action_space)
        self.action_dist = self.action_net.family
        # TRPO tells the critic's parameters from the actor's by "value" in their names.
        self.value_net = Tower(self.mlp_extractor.latent_dim_vf, arch["vf"], towers, output_dim=1)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _action_head(self) -> nn.Module:
        return self.action_net

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor, guarded: bool = False) -> Distribution:
        head = self.action_net
        if isinstance(head, DiscreteHead):
            logits = head.logits.forward(latent_pi)
            return head.distribution(_guard(logits) if guarded else logits)
        mean, std, shape = head.outputs(latent_pi)
        if guarded:
            _guard(mean)
        if self.training and std.requires_grad:
            self._trained_std[0] = std.detach()
        return ScaledDistribution(head.distribution(mean, std, shape), self.scaling, self.sample_prob)

    @property
    def log_std(self) -> th.Tensor:  # type: ignore[override]
        """The log of the std per dimension, averaged over the last batch of training. SB3 logs it as ``train/std``.

        It is a copy: :meth:`set_std` changes the std.
        """
        head = self.action_net
        if not isinstance(head, ActionHead):
            raise AttributeError("log_std")
        if isinstance(head.spread_net, Constant):
            return head.std(head.spread_net.bias.detach()[: head.std_dim]).log()
        return th.atleast_2d(self._trained_std[0]).mean(0).log()

    def set_training_mode(self, mode: bool) -> None:
        if mode:
            self.clock.swap_updated(True)
            self._guard_optimizer()
        super().set_training_mode(mode)

    def _begin_step(self, obs: PyTorchObs) -> None:
        """Count one step of a rollout.

        Statistics and schedule change only at the first step after an update. A rollout is then scored by the policy
        that collected it, and PPO's ratio starts at 1 even if an evaluation runs in between.
        """
        batch = as_numpy(obs)
        step = self.clock.tick(len(next(iter(batch.values())) if isinstance(batch, dict) else batch))
        check_finite("observation", batch, step)
        if self.clock.swap_updated(False):
            self.normalizer.commit()
            if isinstance(self.action_net, ActionHead):
                self.action_net.advance(step)
        self.normalizer.observe(batch)

    def _rollout_forward(self, obs: PyTorchObs, *args: Any, deterministic: bool) -> Any:
        """Run SB3's ``forward``. A rollout is the only caller that samples without gradients."""
        forward: Any = super().forward  # the recurrent policy's takes its states too
        if deterministic or th.is_grad_enabled():
            return forward(obs, *args, deterministic)
        self._begin_step(obs)
        with self._rollout_mode():
            result = forward(obs, *args)
        if not math.isfinite(result[2].sum().item()):
            raise NonFiniteError(
                "The policy's action is not finite, though the observation is. "
                "Scale down observations that are near the limit of float32, or lower the learning rate."
            )
        return result

    def predict_values(self, obs: PyTorchObs, *args: Any, **kwargs: Any) -> th.Tensor:
        if not self.training:  # the last observation of a rollout comes only this way
            check_finite("observation", as_numpy(obs))
        return super().predict_values(obs, *args, **kwargs)


def _guard(output: th.Tensor) -> th.Tensor:
    """Make a backward pass raise if the gradient that reaches ``output`` is not finite."""
    if output.requires_grad:
        output.register_hook(lambda gradient: check_gradients([gradient]))
    return output


def _check_step(optimizer: th.optim.Optimizer, args: Any, kwargs: Any) -> None:
    check_gradients([p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None])


class GaussPolicy(OnPolicyBase):
    """An actor-critic policy for PPO, A2C and TRPO that fits the action ranges and normalises its observations.

    Pass options in ``policy_kwargs``; ``docs/policy.md`` has the defaults and the valid combinations. Every std is in
    normalised units, where the action range is [-1, 1]. Stock options keep their meaning, except ``use_sde`` and
    ``squash_output``, which are refused.

    :param observation_space: vector, image, discrete, or a Dict of them; it decides the features extractor
    :param action_space: Box, Discrete, MultiDiscrete or MultiBinary
    :param lr_schedule: the learning rate, as a function of the remaining progress
    :param distribution: "gaussian", "squashed", "clipped", "beta", "student_t", or a class or its dotted path
    :param distribution_kwargs: arguments for that class
    :param covariance: "diagonal", "isotropic" or "full"
    :param std_source: "fixed", "global", "head" (a layer on the mean's trunk) or "tower" (a network of its own)
    :param parameterization: what the raw output means: "log_std", "log_var" or "softplus"
    :param std_init: the first std: a number, or one per dimension
    :param log_std_init: in its place, as in stock: the log of the first std in the environment's units
    :param std_bounds: ``(low, high)``, each a number or one per dimension
    :param std_schedule: ``dict(final=, steps=)``: a factor on the std that goes linearly from 1 to ``final``
    :param action_scale: "auto" (half the Box's width), None (no centring or scaling), or numbers
    :param mean_activation: None, or "tanh" to keep the mean inside the bounds
    :param sample_prob: the chance to sample rather than act on the mean; below 1 it biases the gradient
    :param net_arch: a list of widths, or ``dict(shared=, pi=, vf=, std=)``
    :param layer_norm: put a LayerNorm before each activation
    :param activation_fn: a class, or its name
    :param weight_init: "orthogonal", "normal" or "torch"
    :param ortho_init: in its place, as in stock
    :param normalize_observations: a bool, or ``dict(keys=, clip=, frozen=)``
    :param preset: "stock", "wide" or "wide_log_var"; explicit options override it
    """

    def forward(self, obs: th.Tensor, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        return self._rollout_forward(obs, deterministic=deterministic)

    def _actor_latent(self, obs: PyTorchObs) -> th.Tensor:
        return self.mlp_extractor.forward_actor(self._encode(obs, self.pi_features_extractor))

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        # TRPO differentiates this and then steps without the optimizer, whose hook checks all other gradients.
        # A distribution that validates its arguments would raise in its line search, with NaN weights in place.
        return self._get_action_dist_from_latent(self._actor_latent(obs), guarded=True)

    def std(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """Return the std of each action dimension, in normalised units, before squashing or clipping.

        :param observation: one observation or a batch, as for ``predict``
        """
        return self._std(observation, self._actor_latent)
