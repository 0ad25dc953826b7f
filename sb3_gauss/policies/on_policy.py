"""``GaussPolicy``, and the part that it shares with ``RecurrentGaussPolicy``."""

import functools
import math
from collections import ChainMap
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_gauss.accelerate.actions import Acting
from sb3_gauss.checks import check_action_space, check_bool, check_bool_or_auto, check_number, check_observation_space
from sb3_gauss.finite import NonFiniteError, check_finite, check_gradients
from sb3_gauss.keys import as_numpy, map_keys, n_rows
from sb3_gauss.networks.clock import RolloutClock
from sb3_gauss.networks.head import ActionHead, ActionNet, DiscreteHead
from sb3_gauss.networks.mlp import MEAN_GAIN, MLP, full_precision, initialize
from sb3_gauss.networks.modes import set_mode
from sb3_gauss.networks.network import Preprocessor
from sb3_gauss.networks.normalizer import ObservationNormalizer
from sb3_gauss.networks.scaling import ScaledDistribution
from sb3_gauss.networks.statistics import ObservationStatistics
from sb3_gauss.networks.trunk import SharedTrunk
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.policies.hand_over import HandOver
from sb3_gauss.policies.log_std import LogStd, read_log_std, write_log_std
from sb3_gauss.policies.normalization import Branch
from sb3_gauss.policies.options.head import HEAD_KEYS, parse_head, refuse_head_options
from sb3_gauss.policies.options.keys import OBSERVATION_KEYS, KeepKeys, parse_keys
from sb3_gauss.policies.options.networks import (
    NETWORK_KEYS,
    STOCK_KEYS,
    parse_arch,
    parse_layers,
    parse_normalizer,
    parse_stock,
)
from sb3_gauss.policies.options.presets import DEFAULTS, for_spaces
from sb3_gauss.policies.options.sde import SDE_KEYS, uses_sde
from sb3_gauss.policies.stock_loop import StockLoop, check_each_step, remove_hooks

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# The first rollout is collected before the observation statistics are known, and the first update then uses them.
# With this tiny gain on its output layer, a new actor almost ignores its input, so that the new statistics do not
# change the probabilities of the collected actions.
_BLIND_GAIN = 1e-6
_SDE_BIAS = 0.1


class OnPolicyBase(ConfiguredPolicy, ActorCriticPolicy):
    """Adds the action head, the MLPs and the normaliser to an SB3 actor-critic policy, which may be recurrent."""

    defaults: ClassVar[dict[str, Any]] = DEFAULTS
    option_keys: ClassVar[Collection[str]] = (
        *HEAD_KEYS,
        *SDE_KEYS,
        *NETWORK_KEYS,
        *STOCK_KEYS,
        *OBSERVATION_KEYS,
        "layer_norm",
        "normalize_returns",
        "share_features_extractor",
        "preset",
    )
    serves: ClassVar[str] = "PPO, A2C and TRPO; RecurrentPPO takes RecurrentGaussPolicy"
    action_net: Any
    mlp_extractor: Any
    value_net: Any

    def _construct(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **stock: Any
    ) -> None:
        check_observation_space(observation_space)
        check_action_space(action_space, _ACTION_SPACES, type(self).__name__)
        self._defaults = for_spaces(ChainMap(self._options, self._defaults), observation_space, action_space)
        self._merged = options = ChainMap(self._options, self._defaults)
        stock.update(parse_stock(options, observation_space, adam_eps=1e-5))
        self.actor_space, self.critic_space = parse_keys(options, observation_space)
        self._unread = [self.actor_space, self.critic_space]  # SB3 builds the actor's extractor first
        shares = options.get("share_features_extractor", self.actor_space is self.critic_space)
        default_arch = self._defaults["net_arch"]
        if stock["features_extractor_class"] is NatureCNN and options.get("preset") in (None, "stock"):
            default_arch = dict(pi=[], vf=[])  # as in SB3, because the CNN ends in a wide linear layer
        norm = "layer" if check_bool("layer_norm", options["layer_norm"]) else None
        self._layers = parse_layers(options, norm, self.precision)
        super(ConfiguredPolicy, self).__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch=parse_arch(options, default_arch, ("pi", "vf", "shared", "std")),
            activation_fn=self._layers.activation,
            share_features_extractor=check_bool("share_features_extractor", shares),
            **stock,
        )
        check_each_step(self.optimizer)

    def __getattr__(self, name: str) -> Any:
        try:
            return nn.Module.__getattr__(self, name)
        except AttributeError:
            if name in ("actor", "q_net", "lstm_actor"):  # what SAC and TD3, DQN, and RecurrentPPO ask for first
                raise self._wrong_algorithm() from None
            raise

    def make_features_extractor(self) -> Any:
        space = self._unread.pop(0) if self._unread else self.actor_space
        return self.features_extractor_class(space, **self.features_extractor_kwargs)

    def _trunk_input_dims(self) -> tuple[int, int]:
        """Return the widths of what the actor and the critic pass to ``mlp_extractor``."""
        return self.features_dim, self.vf_features_extractor.features_dim

    def _build_mlp_extractor(self) -> None:
        """As in SB3, a subclass may put its own network here. It then takes the place of the hidden layers."""
        arch: Any = self.net_arch
        actor_dim, critic_dim = self._trunk_input_dims()
        self.mlp_extractor = SharedTrunk(MLP(actor_dim, arch["shared"], self._layers))
        if not arch["shared"]:
            self.mlp_extractor.latent_dim_vf = critic_dim

    def _build(self, lr_schedule: Schedule) -> None:
        options, layers = self._merged, self._layers
        arch: Any = self.net_arch
        self._unread = []
        normalizer = parse_normalizer(options, self.observation_space)
        self.statistics = ObservationStatistics(normalizer)
        self.normalizer = ObservationNormalizer(normalizer)
        extractors = {self.pi_features_extractor: self.actor_space, self.vf_features_extractor: self.critic_space}
        for extractor, space in extractors.items():
            initialize(extractor, layers.weight_init)
            self._prepare_input_of(extractor, space)
        self.preprocess = Preprocessor(self.observation_space, self.normalize_images)
        self.clock = RolloutClock()
        self.stock_loop = StockLoop(
            Acting(self._rollout_step, self.bookkeeping, sets_mode=False),
            check_bool_or_auto("compile", options.get("compile", "auto")),
            check_bool("normalize_returns", options["normalize_returns"]),
        )

        self._build_mlp_extractor()
        if not isinstance(self.mlp_extractor, SharedTrunk):
            initialize(self.mlp_extractor, layers.weight_init)
            arch = dict(arch, pi=[], vf=[])
        self.use_sde = uses_sde(self._options)
        latent_dim = self.mlp_extractor.latent_dim_pi
        gain = MEAN_GAIN if self.statistics.frozen or self.use_sde else _BLIND_GAIN
        self.sample_prob = check_number("sample_prob", options["sample_prob"], 0, 1)
        if isinstance(self.action_space, spaces.Box):
            head, self.scaling = parse_head(options, self.action_space, arch["std"])
            self.action_net = ActionNet(latent_dim, arch["pi"], layers, head, gain, scaling=self.scaling)
            first_std = th.zeros(head.family.action_dim) if self.use_sde else self.action_net.std.base.clone()
            self.batch_std = nn.Buffer(first_std, persistent=False)  # the mean over the last training batch
        else:
            refuse_head_options(options, self.action_space)
            self.action_net = DiscreteHead(latent_dim, arch["pi"], layers, self.action_space, gain)
        self.action_dist = self.action_net.family
        # TRPO tells the critic's parameters from the actor's by "value" in their names.
        self.value_net = MLP(self.mlp_extractor.latent_dim_vf, arch["vf"], layers, output_dim=1)
        if self.use_sde and not self.statistics.frozen:
            for layer in self.action_net.trunk[:1]:  # with no bias, the noise would vanish at the mean observation
                nn.init.normal_(layer.bias, std=_SDE_BIAS)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _prepare_input_of(self, extractor: nn.Module, space: Any) -> None:
        """Make ``extractor`` receive only the keys of ``space``, and receive them normalised.

        This uses hooks, because SB3 calls the extractor from many places.
        """
        if space is not self.observation_space:
            extractor.register_forward_pre_hook(KeepKeys(tuple(space.keys())), prepend=True)
        if self.normalizer.by_key and not any(hasattr(part, "normalizes_input") for part in extractor.modules()):
            extractor.register_forward_pre_hook(self.normalizer.before_extractor)
            extractor.normalizes_input = True  # type: ignore[assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "log_std" and self.use_sde:
            self.log_std.data.copy_(value.detach())
            return
        if name == "log_std":
            write_log_std(self._continuous_head(), value)
            if isinstance(value, nn.Parameter):
                self.log_std.requires_grad_(value.requires_grad)
            return
        if name.endswith("features_extractor") and isinstance(value, nn.Module) and hasattr(self, "normalizer"):
            self._prepare_input_of(value, self.critic_space if name.startswith("vf_") else self.actor_space)
        super().__setattr__(name, value)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        target = args[0] if args else kwargs.get("device")
        if str(target).startswith("mps") and not getattr(self.action_dist, "runs_on_mps", True):
            raise ValueError(
                f"{type(self.action_dist).__name__} needs float64 or log_ndtr, which Apple's MPS device lacks. "
                "Use device='cpu', or distribution='gaussian'."
            )
        return super().to(*args, **kwargs)

    def normalized_networks(self) -> list[Any]:
        if self.actor_space is self.critic_space:
            return [self]
        actor = Branch(self, self.pi_features_extractor, lambda: self.input_layers()[:-1] or [self.mlp_extractor])
        return [actor, Branch(self, self.vf_features_extractor, lambda: self.input_layers()[-1:])]

    def input_layers(self) -> list[nn.Module]:
        """Return the layers that read the features. If the critic has such a layer of its own, it comes last."""
        if not isinstance(self.mlp_extractor, SharedTrunk):
            return [self.mlp_extractor]
        return list(self.mlp_extractor.shared_net)[:1] or [*self.action_net.input_layers(), self.value_layers()[0]]

    def value_layers(self) -> list[nn.Module]:
        """Return the layers of ``value_net``, which a user may have replaced by a single layer, as it is in SB3."""
        return list(self.value_net) if isinstance(self.value_net, nn.Sequential) else [self.value_net]

    @th.no_grad()
    def zero_values(self) -> None:
        """Make a new critic predict 0, since any other value would depend on the reward's units. It stays untrained."""
        for parameter in self.value_layers()[-1].parameters(recurse=False):
            parameter.zero_()
        self.initial_weight_sums.copy_(self._weight_sums())

    def critic_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that only the value depends on.

        In a custom network, these are the ones with "value" in their names, which is also TRPO's rule.
        """
        own = "vf_features", "lstm_critic.", "critic."
        # In a features extractor, "value" more likely names part of an attention layer, or a key of the observation.
        return [
            p
            for name, p in self.named_parameters()
            if name.startswith(own) or ("value" in name and "features_extractor" not in name)
        ]

    def actor_parameters(self) -> list[nn.Parameter]:
        """Return all other parameters, including those that the critic shares."""
        critic = set(self.critic_parameters())
        return [parameter for parameter in self.parameters() if parameter not in critic]

    def start_hand_over(self) -> None:
        super().start_hand_over()
        self.hand_over = HandOver(rollouts=0, first_step=self.clock.steps)

    def _action_head(self) -> nn.Module:
        return self.action_net

    def _head_outputs(self, latent_pi: th.Tensor) -> tuple[Any, ...]:
        """Return the parameters of the actions' distribution: the logits, or the mean, the std and the shape."""
        if isinstance(self.action_net, DiscreteHead):
            return (self.action_net(latent_pi),)
        outputs = self.action_net(latent_pi, all_outputs=True)
        if self.training and outputs.std.requires_grad and outputs.std.dim() == 2:
            self.batch_std.copy_(outputs.std.detach().mean(0))
        return outputs

    def distribution_of(self, *outputs: Any) -> Distribution:
        """Return the distribution over the environment's actions that has these parameters."""
        distribution = self.action_net.distribution(*outputs)
        if isinstance(self.action_net, DiscreteHead):
            return distribution
        return ScaledDistribution(distribution, self.scaling, self.sample_prob)

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor, guarded: bool = False) -> Distribution:
        outputs = self._head_outputs(latent_pi)
        if guarded:
            _guard(outputs[0])
        return self.distribution_of(*outputs)

    @property
    def log_std(self) -> th.Tensor:  # type: ignore[override]
        """The log of the std per dimension, in normalised units. SB3 logs the mean std as ``train/std``.

        A global std can be written and frozen through this property, as in SB3, though it is not itself a parameter. A
        std that depends on the state is averaged over the last training batch, and can be set only with
        :meth:`set_std`. Under gSDE, it is SB3's parameter: the log std of each element of the noise matrix.
        """
        if not isinstance(self.action_net, ActionHead):
            raise AttributeError("log_std")
        if self.use_sde:
            return self.action_net.spread_net.log_std
        return LogStd.of(self.action_net, functools.partial(read_log_std, self.action_net, self.batch_std))

    def start_rollout(self, first_observations: Any = None) -> None:
        """Update the observation statistics and the std's schedule. Both then stay fixed until the next rollout."""
        self.clock.updated = False
        if self.clock.steps == 0:
            self.stock_loop.on_first_step(self)
        if first_observations is not None and not self.statistics.count and not self.is_trained():
            self.observe(first_observations)  # huge raw observations would affect even a new actor's actions
        self.commit_statistics()
        if isinstance(self.action_net, ActionHead):
            self.action_net.advance(self.clock.steps)

    def end_rollout(self, observations: Any, last: Any) -> None:
        """Add a whole rollout, step after step, to the statistics and the step count. ``last`` follows its last step.

        The first statistics take effect at once, because they do not change the policy's actions.
        """
        n_envs = n_rows(last)
        self.observe(map_keys(lambda x: x[:-n_envs], observations), map_keys(lambda x: x[n_envs:], observations))
        self.observe(map_keys(lambda x: x[-n_envs:], observations), last)
        self.clock.steps += n_rows(observations)
        self.commit_first_statistics()

    def start_update(self) -> None:
        """Enter train mode for an algorithm that itself checks the gradients and slows down a cloned actor."""
        self.set_training_mode(True)
        remove_hooks(self.optimizer)

    def _enter_train_mode(self) -> None:
        self.train()
        remove_hooks(self.optimizer)

    def commit_first_statistics(self) -> None:
        """Commit the statistics at once if that cannot change the policy's actions, as for a new or blind actor.

        The noise of gSDE depends on the observations from the start, so there only the very first ones are committed.
        """
        if not (self.normalizer.active and (self.use_sde or self.is_trained())):
            self.commit_statistics()

    def fit_normalizer(self, observations: Any) -> None:
        super().fit_normalizer(observations)
        self.stock_loop.pretraining = False

    # SB3's own algorithms do not call the methods above, so the methods below let stock_loop infer those calls.

    def set_training_mode(self, mode: bool) -> None:
        self.stock_loop.on_mode(self, mode)
        set_mode(self, mode)

    def _stock_forward(self, obs: PyTorchObs, *args: Any, deterministic: bool) -> Any:
        """Run SB3's ``forward``. The recurrent version also takes and returns the LSTM's states."""
        is_rollout = self.stock_loop.on_forward(self, obs, deterministic)
        forward: Any = super().forward
        is_step = is_rollout and not (args or self.training) and n_rows(obs) == self.stock_loop.n_envs
        actions, values, log_prob, *states = (
            self.stock_loop.acting(obs) if is_step else forward(obs, *args, deterministic)
        )
        if not is_rollout:
            return actions, values, log_prob, *states
        if not math.isfinite(log_prob.sum().item()):
            raise NonFiniteError(
                "The policy's action is not finite, though the observation is. "
                "Scale down observations that are near the limit of float32, or lower the learning rate."
            )
        return actions, full_precision(values), log_prob, *states

    def _rollout_step(self, obs: PyTorchObs) -> list[th.Tensor]:
        return list(super().forward(obs))  # type: ignore[arg-type]

    def bookkeeping(self) -> list[object]:
        return [*super().bookkeeping(), self.clock, self.stock_loop]

    def evaluate_actions(self, obs: PyTorchObs, *args: Any, **kwargs: Any) -> Any:
        with self.stock_loop.on_values(self, obs):
            return super().evaluate_actions(obs, *args, **kwargs)

    def get_distribution(self, obs: PyTorchObs, *args: Any, **kwargs: Any) -> Any:
        self.stock_loop.on_batch(self, obs)
        return super().get_distribution(obs, *args, **kwargs)

    def predict_values(self, obs: PyTorchObs, *args: Any, **kwargs: Any) -> th.Tensor:
        if not self.training:  # no other method sees the last observation of a rollout
            check_finite("observation", as_numpy(obs))
        with self.stock_loop.on_values(self, obs):
            return full_precision(super().predict_values(obs, *args, **kwargs))

    def actor_features(self, obs: PyTorchObs) -> th.Tensor:
        """Return the features that the actor reads."""
        return self.pi_features_extractor(self.preprocess(obs))

    def extract_features(self, obs: PyTorchObs, features_extractor: Any = None) -> Any:
        """Extract the features as SB3 does, in a way that ``torch.compile`` can trace."""
        obs = self.preprocess(obs)
        if self.share_features_extractor:
            return (self.features_extractor if features_extractor is None else features_extractor)(obs)
        return self.pi_features_extractor(obs), self.vf_features_extractor(obs)


def _guard(output: th.Tensor) -> None:
    """Make a backward pass raise if the gradient that reaches ``output`` is not finite."""
    if output.requires_grad:
        output.register_hook(lambda gradient: check_gradients([gradient]))


class GaussPolicy(OnPolicyBase):
    """An actor-critic policy for PPO, A2C and TRPO that fits the action ranges and normalises its observations.

    Pass options in ``policy_kwargs``; ``docs/policy.md`` has the defaults and the valid combinations. Every std is in
    normalised units, where the action range is [-1, 1]. SB3's options keep their meaning.

    :param observation_space: vector, image, discrete, or a Dict of them; it decides the features extractor
    :param action_space: Box, Discrete, MultiDiscrete or MultiBinary
    :param lr_schedule: the learning rate, as a function of the remaining progress
    :param distribution: "gaussian", "squashed", "clipped", "beta", "student_t", or a class or its dotted path
    :param distribution_kwargs: arguments for that class
    :param covariance: "diagonal", "isotropic" or "full". With "full", the options of the std still refer to each
        dimension's own, and ``std_source`` cannot be "fixed". If it depends on the state, the cost grows with the cube
        of the dimension
    :param std_source: "fixed", "global", "head" (a layer on the mean's MLP) or "tower" (a network of its own)
    :param parameterization: what the raw output means: "log_std", "log_var" or "softplus"
    :param std_init: the initial std, as a number, a flat list or an array of the Box's shape
    :param log_std_init: SB3's alternative to ``std_init``: the log of the initial std, in the environment's units
    :param std_bounds: ``(low, high)``, each a number or one per dimension; by default from 1e-6 to the family's largest
        std. They hold whatever the schedule, and a gradient that leads back inside still reaches the weights
    :param std_schedule: ``dict(final=, steps=)``: a factor on the std that goes linearly from 1 to ``final``. It counts
        the steps of all environments over the model's life, and changes between rollouts. A learned std can grow to
        offset it
    :param std_rate: how fast a learned std learns, relative to the other weights. It multiplies the raw output, which
        TRPO's natural gradient mostly undoes
    :param action_scale: "auto" (half the Box's width), None (no centring or scaling), or numbers. It scales the mean
        and the noise. The default is None if the bounds may be a placeholder: if a half-width is above 1e9, or all are
        plus and minus one round number from 50 up (1, 2 or 5 times a power of ten, or all nines). With infinite or huge
        bounds, the centre is 0 or the bound nearest to it
    :param mean_activation: None, or "tanh" to keep the mean inside the bounds
    :param sample_prob: the probability of sampling instead of acting on the mean; below 1 it biases the gradient
    :param net_arch: a list of widths, or ``dict(shared=, pi=, vf=, std=)``. A missing key keeps its default, and
        ``std``, which is for a "tower", follows ``pi``
    :param layer_norm: whether to put a LayerNorm before each activation. The first layer's biases then start random, or
        the network would see only the direction of the observation
    :param activation_fn: a class, or its name
    :param weight_init: "orthogonal", "normal" (with a std of 0.02) or "torch". It covers a network of your own too. The
        output layers start near 0, so that the first actions are centred and have the std ``std_init``
    :param ortho_init: SB3's alternative to ``weight_init``
    :param normalize_observations: a bool, or ``dict(keys=, min_std=, clip=, frozen=, weighted=)``. "auto" is True,
        unless you give a features extractor of your own
    :param normalize_returns: whether the critic learns standardised returns under SB3's own algorithms. Its values stay
        in the reward's units. During an update, the gradient of a value by the weights is rescaled. The size is exact
        for a ``vf_coef`` of 0.5, and one far below 0.1 makes the critic start slowly. It does nothing unless the critic
        ends in a plain ``nn.Linear``
    :param actor_keys: the keys of a Dict observation that the actor reads and ``predict`` needs; by default all
    :param critic_keys: the keys that the critic reads; by default all. If they differ from the actor's, each network
        has its own features extractor
    :param use_sde: whether to explore by gSDE, which replaces the options of the distribution and the std. The
        algorithm passes it. ``log_std_init``, ``full_std``, ``use_expln``, ``squash_output`` and ``clip_mean`` then
        mean what they do in SB3. ``train/std`` is then that of the noise matrix. The buffer holds actions in the
        environment's units even if they are squashed
    :param preset: other defaults, which your options override. "stock" is SB3's ``MlpPolicy``. "wide" has MLPs of
        [1024, 512] for the mean and the std, a critic of [4096, 2048] and ``std_bounds=(1e-5, 1)``. "wide_log_var" adds
        ``parameterization="log_var"`` and ``weight_init="normal"``
    :param compile: whether to compile the rollout's forward pass under SB3's own algorithms, if a compiler works.
        "auto" does so after 20,000 steps, and True after the first update
    """

    option_keys: ClassVar[Collection[str]] = (*OnPolicyBase.option_keys, "compile")

    def forward(self, obs: th.Tensor, deterministic: bool = False, record: list[Any] | None = None) -> Any:
        """Return actions, values and log-probabilities, as in SB3.

        With ``record``, return the actions alone, and append the parameters of their distribution to that list. Such a
        call does not count as a step of a rollout.
        """
        if record is None:
            return self._stock_forward(obs, deterministic=deterministic)
        outputs = self._head_outputs(self._actor_latent(obs))
        actions = self.distribution_of(*outputs).get_actions(deterministic)
        # An output that is the same in every state may be a view of a parameter, which a callback could change.
        record.extend(x if x.dim() == 2 else x.expand(len(actions), -1).clone() for x in outputs if x is not None)
        shape = self.action_space.shape or ()
        return actions if actions.dim() == len(shape) + 1 else actions.reshape(-1, *shape)

    def excess_of_mean(self, obs: PyTorchObs) -> th.Tensor:
        """Return how far the mean lies outside the Box, per dimension and in normalised units."""
        mean = self.action_net(self._actor_latent(obs), all_outputs=True).mean
        return mean - mean.clamp(*self.scaling.normalized_bounds())

    def normalized_action(self, obs: PyTorchObs) -> th.Tensor:
        """Return the deterministic action in normalised units, as ``[B, D]``. A Gaussian's mean is not clipped."""
        return self.action_net.distribution(*self.action_net(self._actor_latent(obs), all_outputs=True)).mode()

    def _actor_latent(self, obs: PyTorchObs) -> th.Tensor:
        return self.mlp_extractor.forward_actor(self.actor_features(obs))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        head = self.action_net
        if not (deterministic and type(self) is GaussPolicy and type(head) is ActionNet) or self.training:
            return super()._predict(observation, deterministic)
        return head(self._actor_latent(observation))

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        # TRPO differentiates this distribution and then moves the weights without the optimizer, whose hook checks all
        # other gradients. Without the guard, its line search could raise an error and leave NaN weights in place.
        self.stock_loop.on_batch(self, obs)
        return self._get_action_dist_from_latent(self._actor_latent(obs), guarded=True)

    def std(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """Return the std of each action dimension, in normalised units, before squashing or clipping.

        :param observation: one observation or a batch, as for ``predict``
        """
        return self._std(observation, lambda obs: self.action_net(self._actor_latent(obs), all_outputs=True))
