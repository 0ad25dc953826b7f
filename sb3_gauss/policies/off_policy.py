"""The actor-critic that the off-policy algorithms share. A subclass supplies the actor."""

import copy
import dataclasses
from collections import ChainMap
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_gauss.checks import check_bool, check_bool_or_auto, check_choice, check_int, resolve
from sb3_gauss.networks.averaging import WeightAverage
from sb3_gauss.networks.batch_norm import batch_norms
from sb3_gauss.networks.critic import Critic
from sb3_gauss.networks.mlp import MLPOptions, initialize
from sb3_gauss.networks.modes import set_mode
from sb3_gauss.networks.network import Network
from sb3_gauss.networks.normalizer import ObservationNormalizer, Standardizations, compensate
from sb3_gauss.networks.statistics import ObservationStatistics
from sb3_gauss.networks.targets import polyak_update
from sb3_gauss.networks.value_range import ValueRange
from sb3_gauss.networks.values import CategoricalValues, ScalarValues
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.policies.options.head import Options, parse_acting_space, parse_scaling
from sb3_gauss.policies.options.keys import OBSERVATION_KEYS, parse_keys
from sb3_gauss.policies.options.networks import (
    NETWORK_KEYS,
    STOCK_KEYS,
    parse_arch,
    parse_layers,
    parse_normalizer,
    parse_stock,
)
from sb3_gauss.policies.options.presets import DEFAULTS

_OWN_KEYS = (
    "n_critics",
    "share_features_extractor",
    "norm",
    "n_atoms",
    "weight_norm",
    "plain_actor",
    "critic_class",
    "action_scale",
)


class ActorCritic(ConfiguredPolicy):
    """An actor, a critic and their targets, which all normalise observations by the same statistics.

    The networks see only the action dimensions that can vary, in [-1, 1]. Their ``action_space`` is the Box that
    this range stands for, which ``action_scale`` may have narrowed.
    """

    defaults: ClassVar[dict[str, Any]] = dict(
        net_arch=dict(pi=[128, 128], qf=[256, 256]),
        activation_fn="silu",
        weight_init="torch",
        normalize_observations="auto",
        normalizer=DEFAULTS["normalizer"],
        n_critics=2,
        share_features_extractor=False,
        norm="layer",
        n_atoms=51,
        weight_norm="auto",
        plain_actor=True,
        critic_class=None,
        action_scale="auto",
    )
    option_keys: ClassVar[Collection[str]] = (*NETWORK_KEYS, *STOCK_KEYS, *OBSERVATION_KEYS, *_OWN_KEYS)
    serves: ClassVar[str] = "the off-policy algorithms of sb3-gauss"
    has_actor_target: ClassVar[bool] = True

    net_arch: dict[str, list[int]]
    actor: Any
    actor_target: Any
    critic: Any
    critic_target: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        if "precision" not in options:  # our algorithms always pass it, and SB3's never do
            raise self._wrong_algorithm()
        if "layer_norm" in options and "_defaults" not in options:
            raise ValueError(
                "layer_norm is not an option off-policy. Use norm='layer' for True, or norm=None for False."
            )
        super().__init__(*args, **options)

    def _make_actor(self, common: dict[str, Any], features_dim: int, layers: MLPOptions, options: Options) -> Any:
        """Return the actor. ``common`` holds the arguments that every :class:`Actor` takes."""
        raise NotImplementedError

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        options = ChainMap(self._options, self._defaults)
        stock = parse_stock(options, observation_space, adam_eps=1e-8)
        self.actor_space, self.critic_space = parse_keys(options, observation_space)
        is_box = isinstance(action_space, spaces.Box)
        super(ConfiguredPolicy, self).__init__(observation_space, action_space, squash_output=is_box, **stock)
        check_choice("norm", options["norm"], ("layer", "batch", None))
        layers = parse_layers(options, options["norm"], self.precision)
        self.plain_actor, actor_layers = check_bool("plain_actor", options["plain_actor"]), layers
        if self.plain_actor and layers.batch_norm:
            actor_layers = dataclasses.replace(layers, layer_norm=True, batch_norm=False)
        if options.get("use_sde"):  # its noise grows with the last hidden layer, so the default actor is SB3's
            if "norm" not in self._options:
                actor_layers = dataclasses.replace(actor_layers, layer_norm=False, batch_norm=False)
            if "activation_fn" not in self._options:
                actor_layers = dataclasses.replace(actor_layers, activation=nn.ReLU)
        self.actor_has_batch_norm = actor_layers.batch_norm
        arch_keys = ("pi", "qf", "std") if "std_source" in self.option_keys else ("pi", "qf")
        self.net_arch = parse_arch(options, self._defaults["net_arch"], arch_keys)
        self.activation_fn = layers.activation
        self.share_features_extractor = check_bool("share_features_extractor", options["share_features_extractor"])
        normalizer = parse_normalizer(options, observation_space)
        self.statistics = ObservationStatistics(normalizer)

        acting = parse_acting_space(options, action_space)

        def network_arguments(space: spaces.Space, extractor: Any = None) -> dict[str, Any]:
            if extractor is None:
                extractor = self.features_extractor_class(space, **self.features_extractor_kwargs)
                initialize(extractor, layers.weight_init)
            common = dict(observation_space=space, action_space=acting, normalize_images=self.normalize_images)
            return dict(common, features_extractor=extractor, normalizer=ObservationNormalizer(normalizer))

        arguments = network_arguments(self.actor_space)
        features_dim = int(arguments["features_extractor"].features_dim)
        if isinstance(acting, spaces.Box):
            arguments["scaling"] = self.scaling = parse_scaling("auto", acting, bounded=True)
        self.actor = self._make_actor(arguments, features_dim, actor_layers, options)
        shared = self.actor.features_extractor if self.share_features_extractor else None
        arguments = network_arguments(self.critic_space, shared)
        features_dim = int(arguments["features_extractor"].features_dim)
        self.critic = self._make_critic(arguments, features_dim, layers, options)
        weight_norm = check_bool_or_auto("weight_norm", options["weight_norm"])
        for network in [self.critic] if self.plain_actor else [self.actor, self.critic]:
            # Under weight norm, only the gains of a normalising layer can make the outputs large.
            if bool(batch_norms(network)) if weight_norm == "auto" else weight_norm:
                network.weight_norm = True
                network.project_weights()
        self.value_range = ValueRange()
        self.average = WeightAverage()
        self.register_state_dict_post_hook(ActorCritic._store_average)
        self.eval()
        self.actor_target, self.critic_target = copy.deepcopy(
            (self.actor if self.has_actor_target else None, self.critic)
        )
        for target in filter(None, (self.actor_target, self.critic_target)):
            target.requires_grad_(False)
        critic_owns = self.critic.q_networks if self.share_features_extractor else self.critic
        for network, trained in ((self.actor, self.actor), (self.critic, critic_owns)):
            network.optimizer = self.optimizer_class(trained.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _make_critic(self, common: dict[str, Any], inputs: int, layers: MLPOptions, options: Options) -> Critic:
        given = options["critic_class"]
        kind = Critic if given is None else resolve("critic_class", given) if isinstance(given, str) else given
        if not (isinstance(kind, type) and issubclass(kind, Critic)):
            raise ValueError(
                f"critic_class={given!r} is not valid. Give a subclass of sb3_gauss.networks.Critic, "
                "or its dotted path."
            )
        self.n_atoms = None if options["n_atoms"] is None else check_int("n_atoms", options["n_atoms"], 2)
        values = ScalarValues() if self.n_atoms is None else CategoricalValues(self.n_atoms)
        outputs = self.n_atoms or 1
        if isinstance(self.action_space, spaces.Discrete):
            outputs *= int(self.action_space.n)
        else:
            inputs += len(self.scaling.scale)
        n_critics = check_int("n_critics", options["n_critics"])
        networks = nn.ModuleList(
            kind.make_network(inputs, outputs, self.net_arch["qf"], layers) for _ in range(n_critics)
        )
        return kind(
            **common, q_networks=networks, values=values, share_features_extractor=self.share_features_extractor
        )

    def normalized_networks(self) -> list[Any]:
        return [network for network in self.children() if isinstance(network, Network)]

    def _compensate(self, network: Any, new: Standardizations) -> None:
        if network is self.actor:
            self.average.change_both(network, lambda actor: compensate(actor, new))
        else:
            compensate(network, new)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.average.end_training(self.actor)  # a copy that is made in a callback is not being trained

    def _store_average(self, state: dict[str, th.Tensor], prefix: str, _: object) -> None:
        """Put the average into a state dict that is taken during training, when the actor holds its trained weights."""
        views = self.average.views(self.actor)
        for name, tensor in state.items() if views else ():
            state[name] = views.get(tensor.data_ptr(), tensor) if isinstance(tensor, th.Tensor) else tensor

    def bookkeeping(self) -> list[object]:
        return [*super().bookkeeping(), self.average]

    def advance_std(self, steps: int) -> None:
        """Move the std's schedule to ``steps`` environment steps. A deterministic actor has none."""

    def update_critic_target(self, tau: th.Tensor) -> None:
        """Move the target critic towards the critic. A shared features extractor is updated with the target actor."""
        if self.actor_target and self.actor_target.features_extractor is self.critic_target.features_extractor:
            polyak_update(self.critic.q_networks, self.critic_target.q_networks, tau, own_statistics=True)
            self.critic_target.scale.lerp_(self.critic.scale, tau)
        else:
            polyak_update(self.critic, self.critic_target, tau, own_statistics=True)

    def set_training_mode(self, mode: bool) -> None:
        """Set the mode of the actor and the critic. As in SB3, the targets stay in eval mode."""
        self.training = mode
        set_mode(self.actor, mode)
        set_mode(self.critic, mode)
        for target in (self.actor_target, self.critic_target):
            if target is not None and target.training:
                target.eval()

    def _enter_train_mode(self) -> None:
        self.set_training_mode(True)

    def forward(
        self, observation: PyTorchObs, deterministic: bool = False, noise: th.Tensor | None = None
    ) -> th.Tensor:
        """Return the normalised actions of the actor as it is, which during training has its trained weights.

        :param noise: for a stochastic actor, the standard normal draws to sample with
        """
        if noise is None:
            return self.actor._predict(observation, deterministic)
        return self.scaling.fill(self.actor(observation, noise=self.scaling.select(noise)), 0.0)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.average.compute(self.actor, lambda actor: actor._predict(observation, deterministic))

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        return self.actor.scale_action(action)

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        return self.actor.unscale_action(scaled_action)
