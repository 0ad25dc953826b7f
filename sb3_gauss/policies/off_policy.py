"""The actor-critic that the off-policy algorithms share. A subclass supplies the actor."""

import copy
import dataclasses
from collections import ChainMap
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_gauss.checks import check_bool, check_int
from sb3_gauss.networks.critic import Critic, DiscreteCritic
from sb3_gauss.networks.normalizer import ObservationNormalizer
from sb3_gauss.networks.scaling import centre_and_half_width
from sb3_gauss.networks.tower import Tower, TowerOptions, initialize
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.policies.head_options import Options, parse_scaling
from sb3_gauss.policies.network_options import (
    NETWORK_KEYS,
    STOCK_KEYS,
    parse_arch,
    parse_normalizer,
    parse_stock,
    parse_towers,
)


class ActorCritic(ConfiguredPolicy):
    """An actor, a critic and their targets, all behind one observation normaliser.

    The networks see only the action dimensions that can vary, in [-1, 1].
    """

    defaults: ClassVar[dict[str, Any]] = dict(
        net_arch=dict(pi=[256, 256], qf=[256, 256]),
        layer_norm=True,
        activation_fn="relu",
        weight_init="torch",
        normalize_observations=True,
        n_critics=2,
        share_features_extractor=False,
    )
    option_keys: ClassVar[Collection[str]] = (*NETWORK_KEYS, *STOCK_KEYS, "n_critics", "share_features_extractor")
    has_actor_target: ClassVar[bool] = True

    actor: Any
    actor_target: Any
    critic: Any
    critic_target: Any

    def __init__(self, *args: Any, precision: str = "float32", **options: Any) -> None:
        self.precision = precision
        super().__init__(*args, **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return dict(super()._get_constructor_parameters(), precision=self.precision)

    def _make_actor(
        self, encoder: Sequence[Any], arch: dict[str, list[int]], towers: TowerOptions, options: Options
    ) -> Any:
        """Return the actor. ``encoder`` holds the arguments of :class:`Encoder`."""
        raise NotImplementedError

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        options = ChainMap(self._options, self._defaults)
        stock = parse_stock(options, observation_space, adam_eps=1e-8)
        is_box = isinstance(action_space, spaces.Box)
        super(ConfiguredPolicy, self).__init__(observation_space, action_space, squash_output=is_box, **stock)
        towers = dataclasses.replace(parse_towers(options), bfloat16=self.precision == "bfloat16", tuned=True)
        arch_keys = ("pi", "qf", "std") if "std_source" in self.option_keys else ("pi", "qf")
        self.net_arch = arch = parse_arch(options, self._defaults["net_arch"], arch_keys)
        self.activation_fn = towers.activation
        self.share_features_extractor = check_bool("share_features_extractor", options["share_features_extractor"])
        self.normalizer = ObservationNormalizer(observation_space, parse_normalizer(options, observation_space))
        if isinstance(action_space, spaces.Box):
            self.scaling = parse_scaling("auto", action_space, bounded=True)
            self._centre, self._half_width = centre_and_half_width(action_space)

        encoder = self._make_encoder(towers)
        self.actor = self._make_actor(encoder, arch, towers, options)
        encoder = encoder if self.share_features_extractor else self._make_encoder(towers)
        self.critic = self._make_critic(encoder, arch["qf"], towers, check_int("n_critics", options["n_critics"]))
        self.eval()
        self.actor_target, self.critic_target = copy.deepcopy(
            (self.actor if self.has_actor_target else None, self.critic)
        )
        networks = [net for net in (self.actor, self.critic, self.actor_target, self.critic_target) if net is not None]
        for target in networks[2:]:
            target.requires_grad_(False)
        for network in networks:
            network.use_normalizer(self.normalizer)
        for network, trained in ((self.actor, self.actor), (self.critic, self.critic.owned())):
            network.optimizer = self.optimizer_class(trained.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _make_encoder(self, towers: TowerOptions) -> tuple[Any, ...]:
        extractor = self.make_features_extractor()
        initialize(extractor, towers.weight_init)
        return self.observation_space, extractor, self.normalize_images

    def _make_critic(self, encoder: Sequence[Any], arch: list[int], towers: TowerOptions, n_critics: int) -> Critic:
        inputs, outputs, kind = int(encoder[1].features_dim), 1, Critic
        if isinstance(self.action_space, spaces.Discrete):
            outputs, kind = int(self.action_space.n), DiscreteCritic
        else:
            inputs += len(self.scaling.scale)
        q_networks = [Tower(inputs, arch, towers, outputs) for _ in range(n_critics)]
        return kind(*encoder, towers=q_networks, share_features_extractor=self.share_features_extractor)

    def advance_std(self, steps: int) -> None:
        """Move the std's schedule to ``steps`` environment steps. A deterministic actor has none."""

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training:
            self.training = mode
            self.actor.set_training_mode(mode)
            self.critic.set_training_mode(mode)

    def forward(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self._predict(observation, deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        actions = self.actor(observation, deterministic)
        if self.squash_output and self.scaling.has_constants:
            return self.scaling.fill(actions, th.zeros_like(self.scaling.constants))
        return actions

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        """Map the environment's actions to [-1, 1], and a constant dimension to 0."""
        return ((action - self._centre) / np.where(self._half_width > 0, self._half_width, 1)).astype(np.float32)

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        """Map actions from [-1, 1] to ones that the action space contains."""
        space: Any = self.action_space
        action = (self._centre + self._half_width * scaled_action).astype(space.dtype)
        return np.minimum(np.maximum(action, space.low), space.high)
