"""The base class of all policies: options that survive saving, observation statistics, and access to the std."""

import copy
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_gauss.checks import check_keys, per_dimension
from sb3_gauss.finite import check_finite
from sb3_gauss.keys import map_keys, n_rows
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.normalizer import Standardizations, Standardizer, can_compensate, compensate
from sb3_gauss.networks.scaling import ActionScaling
from sb3_gauss.networks.statistics import ObservationStatistics
from sb3_gauss.policies.hand_over import HandOver
from sb3_gauss.policies.options.head import check_std
from sb3_gauss.policies.options.keys import select
from sb3_gauss.policies.options.presets import with_preset
from sb3_gauss.storage.migrations import FORMAT_VERSION, migrate_state
from sb3_gauss.storage.records import check_version

Adjust = Callable[[Any, Standardizations], None]

_REFUSED = {
    "use_sde": "For a state-dependent std, use std_source='head'; in a Zoo config, set use_sde: False.",
    "squash_output": "Use distribution='squashed'.",
    "full_std": "It belongs to gSDE. For a state-dependent std, use std_source='head'.",
    "use_expln": "It belongs to gSDE. To limit the std's growth, use parameterization='softplus' or std_bounds.",
}
_EXTREME = 200.0  # newly initialised weights learn badly from raw observations above this size or below its inverse
_CANNOT_COMPENSATE = (
    "The policy has been trained, and its features extractor or first layers cannot be adjusted to new observation "
    "statistics. Call policy.fit_normalizer before any training or loading of weights"
)


def as_numpy(observation: PyTorchObs) -> Any:
    """Return a batch of observations as NumPy arrays."""
    return map_keys(lambda part: part.numpy(force=True), observation)


class ConfiguredPolicy(BasePolicy):
    """A policy that is built from the user's options over its class's ``defaults``.

    An SB3 archive holds only the options that the user gave. So the state dict's metadata records what all others
    were resolved to, and a policy that loads a state with other values builds itself again from those.
    """

    defaults: ClassVar[dict[str, Any]]
    #: Each option that release 0.1 lacks, with the value that reproduces the releases before it.
    added_options: ClassVar[dict[str, Any]] = dict(normalizer=dict(clip=10.0, min_std=0.0))
    option_keys: ClassVar[Collection[str]]
    #: The algorithms that this policy is for, in words.
    serves: ClassVar[str]
    scaling: ActionScaling
    statistics: ObservationStatistics
    #: The parts of the observation space that each network reads. If they are equal, they are one object.
    actor_space: Any
    critic_space: Any
    hand_over: HandOver | None = None  # None unless the policy has been cloned

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Any = None, **options: Any
    ) -> None:
        self._check_algorithm()
        self.precision = options.pop("precision", "float32")  # the algorithm passes it
        for name, cure in _REFUSED.items():
            if options.pop(name, False):
                cure = cure if "distribution" in self.option_keys else "Remove it."
                raise ValueError(f"{name}=True is not supported by {type(self).__name__}. {cure}")
        defaults = options.pop("_defaults", self.defaults)  # a file of policy.save has its own
        check_keys("policy_kwargs", options, self.option_keys)
        self._options, lr_schedule = options, lr_schedule or self._dummy_schedule
        self._set_up(observation_space, action_space, lr_schedule, self._resolve(defaults))

    def _resolve(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each option that the user has left open. A resolved preset is not applied again."""
        preset = self._options.get("preset")
        resolved = {**self.added_options, **defaults}
        return resolved if resolved.get("preset") == preset else with_preset(resolved, preset)

    def _set_up(self, observation_space: Any, action_space: Any, lr_schedule: Schedule, defaults: dict) -> None:
        self._defaults = defaults
        self._construct(observation_space, action_space, lr_schedule)
        self.initial_weight_sums = nn.Buffer(self._weight_sums())
        self.pretrained = nn.Buffer(th.zeros(()))  # 1 if it had been trained before its first step in an environment
        self.register_state_dict_post_hook(_record_options)
        self.register_load_state_dict_pre_hook(_restore_options)

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        """Parse ``_options`` over ``_defaults``, call the SB3 constructor and build the networks."""
        raise NotImplementedError

    def _replaces(self, policy: type) -> bool:
        """Tell whether this policy can stand where an algorithm expects ``policy``."""
        raise NotImplementedError

    def _check_algorithm(self) -> None:
        """Refuse an algorithm that needs another kind of policy. SB3 does not tell a policy who builds it."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_name != "_setup_model":
            frame = frame.f_back
        model = frame and frame.f_locals.get("self")
        expected = getattr(model, "policy_aliases", None)
        if expected and model.policy_class is type(self) and not any(map(self._replaces, expected.values())):  # type: ignore[union-attr]
            raise ValueError(
                f"{type(model).__name__} cannot use {type(self).__name__}, which is for {self.serves}. Use "
                f"{next(iter(expected))!r} here. For off-policy learning with the features of sb3-gauss, use one of "
                "its own classes, as in sb3_gauss.MPO('MlpPolicy', env)."
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces_ = dict(observation_space=self.observation_space, action_space=self.action_space)
        own = dict(_defaults=self._defaults, precision=self.precision)
        return dict(**spaces_, lr_schedule=self._dummy_schedule, **own, **self._options)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        tensor, vectorized = super().obs_to_tensor(observation)
        # A single observation, as SB3 passes at a time limit, may be any environment's.
        check_finite("observation", as_numpy(tensor), first_env=0 if vectorized else None)
        return tensor, vectorized

    def _for_actor(self, observation: Any) -> Any:
        is_whole = self.actor_space is self.observation_space
        return observation if is_whole else select(observation, self.actor_space.keys())

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Act as in SB3. Only the actor's keys of a Dict observation are needed, and the others are ignored."""
        return super().predict(self._for_actor(observation), state, episode_start, deterministic)

    # Observation statistics

    def _normalized_networks(self) -> list[Any]:
        """Return the modules that have a ``normalizer``, a ``features_extractor`` and ``input_layers``."""
        raise NotImplementedError

    def _weight_sums(self) -> th.Tensor:
        def total(network: nn.Module) -> float:
            matrices = [parameter.detach().cpu() for parameter in network.parameters() if parameter.dim() > 1]
            return sum(matrix.abs().sum(dtype=th.float64).item() for matrix in matrices)

        return th.tensor([total(network) for network in self._normalized_networks()], device=self.device)

    def _trained_networks(self) -> list[Any]:
        """Return the networks whose weights have changed since they were built, by whatever means."""
        initial = self.initial_weight_sums  # -1 once a change has been seen, and 0 where it is yet to be measured
        if (initial >= 0).any():
            sums = self._weight_sums()[: len(initial)]
            initial.copy_(th.where((initial == 0) | (initial == sums), sums, -1))
        return [network for network, changed in zip(self._normalized_networks(), initial < 0, strict=False) if changed]

    def _is_trained(self) -> bool:
        return bool(self._trained_networks())

    def _use_statistics(self, preserved: list[Any], adjust: Adjust = compensate) -> None:
        """Give all networks the present statistics, and adjust the first layers of those in ``preserved``."""
        new = self.statistics.standardizations()
        if preserved:
            new = preserved[0].normalizer.keeping_scales(new)
        for network in preserved:
            adjust(network, new)
        for network in self._normalized_networks():
            network.normalizer.use(new)
        self.statistics.mark_used()

    def note_first_step(self) -> None:
        """Record whether the policy was trained before its first step, so that new statistics do not undo that."""
        self.pretrained.fill_(self._is_trained())

    def observe(self, observations: Any) -> None:
        """Count a batch of raw observations. The policy acts as before until :meth:`commit_statistics`."""
        if not (statistics := self.statistics).frozen:
            statistics.observe(observations)

    def commit_statistics(self, adjust: Adjust = compensate) -> None:
        """Normalise by all that has been observed, if enough of that is new.

        If the policy has been trained, its first layers are adjusted to the first statistics, so that it acts as
        before. If it was trained before its first step in an environment, they are adjusted to all later ones too.

        :param adjust: the function that adjusts one network
        """
        if not self.statistics.has_news:
            return
        first = not all(network.normalizer.active for network in self._normalized_networks())
        preserved = self._trained_networks() if first or self.pretrained > 0.5 else []
        if all(map(can_compensate, preserved)):
            self._use_statistics(preserved, adjust)
            if first and preserved:
                self._warn_of_extreme_units()
        elif first:
            warnings.warn(f"{_CANNOT_COMPENSATE}. For now, its observations are left as they are.", stacklevel=2)
            self.statistics.frozen = True
        elif self.hand_over is None:  # a clone that cannot be adjusted keeps the statistics that it was fitted under
            self._use_statistics([])

    @contextmanager
    def as_in_update(self) -> Iterator[None]:
        """Take the branches that an update will take, for compiling it early: train mode, and a normaliser in use."""
        parts = [module for module in self.modules() if isinstance(module, Standardizer)]
        was_active, modes = [part.active for part in parts], {module: module.training for module in self.modules()}
        self._enter_train_mode()
        for part in parts:
            part.active |= not self.statistics.frozen
        try:
            yield
        finally:
            for part, active in zip(parts, was_active, strict=True):
                part.active = active
            for module, mode in modes.items():
                module.training = mode

    def _enter_train_mode(self) -> None:
        raise NotImplementedError

    def _warn_of_extreme_units(self) -> None:
        found = self.statistics.standardizations().values()
        sizes = [np.hypot(part.centre, part.scale * part.varies).max() for part in found]
        if not all(size == 0 or 1 / _EXTREME < size < _EXTREME for size in sizes):
            warnings.warn(
                "The policy's weights changed before it had observation statistics, so it goes on acting as it does on "
                "raw observations, whose size is far from 1. If you only initialised or replaced layers, that slows "
                "learning: call policy.fit_normalizer first.",
                stacklevel=2,
            )

    def fit_normalizer(self, observations: Any) -> None:
        """Set the observation statistics from data. A policy that has been trained goes on acting as it did.

        :param observations: a batch, as for ``predict``. Later training adds to the statistics unless they are frozen
        """
        if not self.statistics.width:
            raise ValueError("This policy normalises no observations. Check normalize_observations and the space.")
        batch = as_numpy(super().obs_to_tensor(observations)[0])
        check_finite("observation", batch, rows="row")
        if n_rows(batch) < 2:
            raise ValueError("fit_normalizer needs a batch of at least two observations, one in each row.")
        if not all(map(can_compensate, trained := self._trained_networks())):
            raise ValueError(f"{_CANNOT_COMPENSATE}.")
        self.statistics.clear()
        self.statistics.observe(batch)
        self._use_statistics(trained)

    # The std

    def _action_head(self) -> Any:
        return None

    def _continuous_head(self) -> ActionHead:
        head = self._action_head()
        if not isinstance(head, ActionHead):
            raise ValueError(f"This {type(self).__name__} has no std: that needs a stochastic actor and Box actions.")
        return head

    def _std(self, observation: Any, outputs: Any) -> np.ndarray:
        """Return the std, in the action's shape, from the head's outputs that ``outputs(tensor)`` gives."""
        self._continuous_head()
        self.set_training_mode(False)
        tensor, vectorized = self.obs_to_tensor(self._for_actor(observation))
        with th.no_grad():
            mean, std, _ = outputs(tensor)
            std = self.scaling.fill(std.expand_as(mean), 0.0)
        result = std.reshape(-1, *self.scaling.shape).cpu().numpy().copy()
        return result if vectorized else result[0]

    def set_std(self, value: Any) -> None:
        """Make the std ``value`` in every state again, as for fine-tuning. A schedule goes on from there.

        :param value: a number, or one per action dimension; in normalised units and within ``std_bounds``
        """
        head = self._continuous_head()
        std = per_dimension("the std", value, self.scaling.shape, positive=False)[self.scaling.varies]
        check_std(f"set_std({value!r})", std, head.std.options.low, head.std.options.high, head.family)
        head.set_std(std)


def _record_options(policy: ConfiguredPolicy, state: dict, prefix: str, metadata: dict) -> None:
    metadata["sb3_gauss"] = dict(format_version=FORMAT_VERSION, defaults=copy.deepcopy(policy._defaults))
    if policy.hand_over is not None:
        metadata["sb3_gauss"]["hand_over"] = dict(vars(policy.hand_over))


def _restore_options(policy: ConfiguredPolicy, state: dict, prefix: str, metadata: dict, *_: Any) -> None:
    if record := metadata.get("sb3_gauss"):
        check_version("This policy", record["format_version"], FORMAT_VERSION)
        policy.hand_over = HandOver(**record["hand_over"]) if "hand_over" in record else None
        recorded = record["defaults"]
        other_preset = recorded.get("preset") not in (None, policy._options.get("preset"))  # the user's choice stands
        if not other_preset and (defaults := policy._resolve(recorded)) != policy._defaults:
            device, rate = policy.device, getattr(policy, "actor", policy).optimizer.param_groups[0]["lr"]
            policy._set_up(policy.observation_space, policy.action_space, lambda _: rate, defaults)
            policy.to(device)
    migrate_state(policy, state, prefix)
