"""The base class of all policies: options that survive saving, and access to the std."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_gauss.checks import check_keys, per_dimension
from sb3_gauss.finite import check_finite
from sb3_gauss.keys import as_numpy, select
from sb3_gauss.networks.head import ActionHead, HeadOutputs
from sb3_gauss.networks.scaling import ActionScaling
from sb3_gauss.policies.hand_over import HandOver, NoHandOver
from sb3_gauss.policies.normalization import NormalizingPolicy
from sb3_gauss.policies.options.head import check_std
from sb3_gauss.policies.options.presets import with_preset
from sb3_gauss.storage.migrations import FORMAT_VERSION, migrate_defaults, migrate_options, migrate_state
from sb3_gauss.storage.records import check_version

# The first argument in a file of policy.save. A policy class of SB3's shows it in the error with which it refuses one.
_SIGNPOST = "load this file with the class that saved it: type(model.policy).load"


class WrongAlgorithmError(ValueError, AttributeError):
    """An algorithm needs another kind of policy. It may show as an attribute that the policy lacks."""


class ConfiguredPolicy(NormalizingPolicy):
    """A policy that is built from the user's options over its class's ``defaults``.

    An SB3 archive holds only the options that the user gave. So the state dict's metadata records what all others
    were resolved to, and a policy that loads a state with other values builds itself again from those.
    """

    defaults: ClassVar[dict[str, Any]]
    option_keys: ClassVar[Collection[str]]
    #: The algorithms that this policy is for, in words.
    serves: ClassVar[str]
    scaling: ActionScaling
    #: The parts of the observation space that each network reads. If they are equal, they are one object.
    actor_space: Any
    critic_space: Any

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule | None = None,
        **options: Any,
    ) -> None:
        if lr_schedule is None:  # only ARS passes none
            raise self._wrong_algorithm()
        self.precision = options.pop("precision", "float32")  # the algorithm passes it
        if options.get("use_sde") and "use_sde" not in self.option_keys:
            raise ValueError(f"use_sde=True is not supported by {type(self).__name__}. Use SAC, or noise_color.")
        for name in ("use_sde", "squash_output", "use_expln"):  # SB3 passes the first even if it is False
            if options.get(name) is False and (name == "use_sde" or name not in self.option_keys):
                del options[name]
        options.pop(_SIGNPOST, None)
        defaults = self.defaults
        if "_defaults" in options:  # from a file of policy.save
            defaults = migrate_defaults(type(self), options.pop("_defaults"))
            options = migrate_options(type(self), options)
        check_keys("policy_kwargs", options, self.option_keys)
        self._options = options
        self._set_up(observation_space, action_space, lr_schedule, self._resolve(defaults))

    def _resolve(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each option that the user has left open. A resolved preset is not applied again."""
        preset = self._options.get("preset")
        return dict(defaults) if defaults.get("preset") == preset else with_preset(defaults, preset)

    def _set_up(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, defaults: dict
    ) -> None:
        self._defaults = defaults
        self._construct(observation_space, action_space, lr_schedule)
        self._note_initial_weights()
        self.register_state_dict_post_hook(ConfiguredPolicy._record_options)
        self.register_load_state_dict_pre_hook(ConfiguredPolicy._restore_options)

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        """Parse ``_options`` over ``_defaults``, call the SB3 constructor and build the networks."""
        raise NotImplementedError

    def _wrong_algorithm(self) -> WrongAlgorithmError:
        return WrongAlgorithmError(
            f"This algorithm cannot use {type(self).__name__}, which is for {self.serves}. Use one of its own, "
            "such as 'MlpPolicy'. For off-policy learning with the features of sb3-gauss, use one of its classes, "
            "as in sb3_gauss.MPO('MlpPolicy', env)."
        )

    def _record_options(self, state: dict, prefix: str, metadata: dict) -> None:
        metadata["sb3_gauss"] = dict(format_version=FORMAT_VERSION, defaults=copy.deepcopy(self._defaults))
        if isinstance(self.hand_over, HandOver):
            metadata["sb3_gauss"]["hand_over"] = asdict(self.hand_over)

    def _restore_options(self, state: dict, prefix: str, metadata: dict, *_: object) -> None:
        record = metadata.get("sb3_gauss")
        if record:
            check_version("This policy", record["format_version"], FORMAT_VERSION)
            self.hand_over = HandOver(**record["hand_over"]) if "hand_over" in record else NoHandOver()
            recorded = migrate_defaults(type(self), record["defaults"])
            same_preset = recorded.get("preset") in (None, self._options.get("preset"))  # else the user's choice stands
            defaults = self._resolve(recorded)
            if same_preset and defaults != self._defaults:
                device, rate = self.device, getattr(self, "actor", self).optimizer.param_groups[0]["lr"]
                self._set_up(self.observation_space, self.action_space, lambda _: rate, defaults)
                self.to(device)
        migrate_state(self, state, prefix)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces_ = dict(observation_space=self.observation_space, action_space=self.action_space)
        own = {_SIGNPOST: True, "_defaults": self._defaults, "precision": self.precision}
        return dict(**spaces_, lr_schedule=self._dummy_schedule, **own, **self._options)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        space = self.observation_space
        if (
            type(space) is spaces.Box
            and type(observation) is np.ndarray
            and observation.shape[-1:] == space.shape
            and 0 < observation.ndim <= 2
        ):
            # A vector, or a batch of them, needs none of SB3's slower tests.
            batch, vectorized = np.array(observation, ndmin=2), observation.ndim == 2
            check_finite("observation", batch, first_env=0 if vectorized else None)
            return th.from_numpy(batch).to(self.device), vectorized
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

    def bookkeeping(self) -> list[object]:
        """Return the parts that change all the time, and that no compiled function depends on."""
        return [self.statistics, self.hand_over]

    def start_hand_over(self) -> None:
        """Record that the actor has been cloned, so that reinforcement learning fits the critic first."""
        self.pretrained.fill_(1)
        self.hand_over = HandOver()

    # The std

    @property
    def std_was_given(self) -> bool:
        """Whether the user chose the initial std."""
        return "std_init" in self._options or "log_std_init" in self._options

    def _action_head(self) -> th.nn.Module | None:
        return None

    def _continuous_head(self) -> ActionHead:
        head = self._action_head()
        if not isinstance(head, ActionHead):
            raise ValueError(f"This {type(self).__name__} has no std: that needs a stochastic actor and Box actions.")
        return head

    def reset_noise(self, n_envs: int = 1, *, batch_size: int | None = None) -> None:
        """Draw new noise matrices for gSDE. SB3's policies name the number of them in either way."""
        self._continuous_head().noise_matrices().reset(batch_size or n_envs)

    def _std(self, observation: Any, outputs: Callable[[PyTorchObs], HeadOutputs]) -> np.ndarray:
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
        if head.source == "sde":
            raise ValueError("Under gSDE the std depends on the state. Change log_std instead, as in SB3.")
        std = per_dimension("the std", value, self.scaling.shape, positive=False)[self.scaling.varies]
        check_std(f"set_std({value!r})", std, head.std.options.low, head.std.options.high, head.family)
        head.set_std(std)
