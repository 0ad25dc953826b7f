"""The policies of SAC, MPO and VIREL, whose actors are stochastic."""

import math
from collections import ChainMap
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_gauss.networks.actors import CategoricalActor, HeadActor
from sb3_gauss.networks.duals import Duals
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.mlp import MEAN_GAIN, MLP, MLPOptions
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.policies.options.head import STD_KEYS, Options, parse_head, refuse_head_options


class StochasticPolicy(ActorCritic):
    """An off-policy actor-critic whose actor outputs a distribution over actions."""

    distribution: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = dict(
        ActorCritic.defaults,
        covariance="diagonal",
        std_source="head",
        parameterization="log_std",
        std_init=0.5,
        std_bounds=None,
        std_schedule=None,
    )
    option_keys: ClassVar[Collection[str]] = (*ActorCritic.option_keys, *STD_KEYS)

    def _make_actor(self, common: dict[str, Any], features_dim: int, layers: MLPOptions, options: Options) -> Any:
        space = common["action_space"]
        arch = self.net_arch
        if isinstance(space, spaces.Discrete):
            refuse_head_options(options, space)
            return CategoricalActor(**common, logits=MLP(features_dim, arch["pi"], layers, int(space.n), MEAN_GAIN))
        fixed: dict[str, Any] = dict(distribution=self.distribution, distribution_kwargs=None, mean_activation=None)
        fixed |= dict(squash_output=True, learn_features=True, log_std_init=-3.0, clip_mean=2.0)  # SB3's, for gSDE
        given = dict(options.maps[0], action_scale="auto")  # the space has been narrowed already
        head, _ = parse_head(ChainMap(given, *options.maps[1:], fixed), space, arch["std"])
        return HeadActor(**common, head=ActionHead(features_dim, arch["pi"], layers, head))

    def _action_head(self) -> nn.Module | None:
        return getattr(self.actor, "head", None)

    def _heads(self) -> list[ActionHead]:
        return [actor.head for actor in (self.actor, self.actor_target) if isinstance(actor, HeadActor)]

    def advance_std(self, steps: int) -> None:
        """Advance the std's schedule in the target actor too, so that it does not count against a trust region."""
        for head in self._heads():
            head.advance(steps)

    def std(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """Return the std of each action dimension, in normalised units, before squashing or clipping.

        :param observation: one observation or a batch, as for ``predict``
        """
        return self.average.compute(self.actor, lambda actor: self._std(observation, actor.outputs))

    def set_std(self, value: Any) -> None:
        super().set_std(value)
        if self.actor_target is not None:
            self.actor_target.load_state_dict(self.actor.state_dict())


class MPOPolicy(StochasticPolicy):
    """A Gaussian or categorical actor, twin critics, and the dual variables of MPO's constraints."""

    distribution: ClassVar[str] = "gaussian"
    # The std's multiplier moves slowly, so it starts high: from a low start, the std shrinks faster than its target
    # allows. That start is not an option. It is listed with them so that a job or a comparison records it.
    defaults: ClassVar[dict[str, Any]] = dict(StochasticPolicy.defaults, parameterization="softplus", std_dual=50.0)
    option_keys: ClassVar[Collection[str]] = (*StochasticPolicy.option_keys, "covariance")

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        super()._construct(observation_space, action_space, lr_schedule)
        if not self.plain_actor:
            raise ValueError(
                "plain_actor=False does not work in MPO: the noise of batch statistics would use up the actor's trust "
                "region. Remove it."
            )
        if isinstance(self.actor, CategoricalActor):
            self.duals = Duals(temperature=[1.0], kl=[1.0])
        else:
            family = self.actor.head.family
            n_constraints = 1 if family.covariance == "full" else family.action_dim
            std = [self._defaults["std_dual"]] * n_constraints
            self.duals = Duals(temperature=[1.0], penalty=[1.0], mean=[1.0] * n_constraints, std=std)


class VIRELPolicy(StochasticPolicy):
    """A squashed Gaussian actor, twin critics, and the running mean of the critics' squared TD error."""

    distribution: ClassVar[str] = "squashed"
    # The second is not an option. It is listed with them so that an archive, a job or a comparison records it.
    defaults: ClassVar[dict[str, Any]] = dict(StochasticPolicy.defaults, std_bounds=[1e-4, 5.0], shares_residual=True)
    has_actor_target: ClassVar[bool] = False

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        super()._construct(observation_space, action_space, lr_schedule)
        self.residual = nn.Buffer(th.zeros(()))  # in units of the critic's scale; 0 until the first batch
        # The entropy is a sum over the action's dimensions, so each gets a share of the residual as its temperature.
        self.residual_share = 1 / len(self.scaling.scale) if self._defaults["shares_residual"] else 1.0


class SACPolicy(StochasticPolicy):
    """A squashed Gaussian actor, twin critics, and the learned weight of the entropy bonus."""

    distribution: ClassVar[str] = "squashed"
    defaults: ClassVar[dict[str, Any]] = dict(StochasticPolicy.defaults, plain_actor=False, std_bounds=[1e-4, 5.0])
    option_keys: ClassVar[Collection[str]] = (
        *StochasticPolicy.option_keys,
        "use_sde",
        "full_std",
        "use_expln",
        "clip_mean",
    )
    has_actor_target: ClassVar[bool] = False

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        super()._construct(observation_space, action_space, lr_schedule)
        self.log_ent_coef = nn.Parameter(th.full([1], math.log(0.01)))
        self.ent_coef_optimizer = th.optim.Adam([self.log_ent_coef], lr=lr_schedule(1), fused=True)
