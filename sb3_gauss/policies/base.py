"""What all our policies share: options that survive saving, checked observations, and access to the std."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_gauss.checks import check_finite, check_keys, per_dimension
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.scaling import ActionScaling
from sb3_gauss.policies.head_options import check_std

FORMAT_VERSION = 1
_REFUSED = {
    "use_sde": "For a state-dependent std, use std_source='head'; in a Zoo config, set use_sde: False.",
    "squash_output": "Use distribution='squashed'.",
    "full_std": "It belongs to gSDE. For a state-dependent std, use std_source='head'.",
    "use_expln": "It belongs to gSDE. To limit the std's growth, use parameterization='softplus' or std_bounds.",
}


def as_numpy(observation: PyTorchObs) -> Any:
    """Return a batch of observations as NumPy arrays."""
    if isinstance(observation, dict):
        return {key: value.numpy(force=True) for key, value in observation.items()}
    return observation.numpy(force=True)


class ConfiguredPolicy(BasePolicy):
    """A policy that is built from the user's options over its class's ``defaults``.

    An SB3 archive holds only the options that the user gave. So the state dict's metadata records the defaults too,
    and a policy that is loaded from other defaults builds itself again from those.
    """

    defaults: ClassVar[dict[str, Any]]
    #: Each option that release 0.1 lacks, with the value that reproduces the releases before it.
    added_options: ClassVar[dict[str, Any]] = {}
    option_keys: ClassVar[Collection[str]]
    scaling: ActionScaling

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **options: Any
    ) -> None:
        for name, cure in _REFUSED.items():
            if options.pop(name, False):
                cure = cure if "distribution" in self.option_keys else "Remove it."
                raise ValueError(f"{name}=True is not supported by {type(self).__name__}. {cure}")
        self._defaults = self._complete(options.pop("_defaults", self.defaults))
        check_keys("policy_kwargs", options, self.option_keys)
        self._options = options
        self._construct(observation_space, action_space, lr_schedule)

    def _complete(self, recorded: Mapping[str, Any]) -> dict[str, Any]:
        """Add to recorded defaults the options that came later, at the values that change nothing."""
        return {**self.added_options, **recorded}

    def _construct(self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule) -> None:
        """Parse ``_options`` over ``_defaults``, call the SB3 constructor and build the networks."""
        raise NotImplementedError

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces_ = dict(observation_space=self.observation_space, action_space=self.action_space)
        return dict(**spaces_, lr_schedule=self._dummy_schedule, **self._options)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        if hasattr(state, "_metadata"):
            record = dict(format_version=FORMAT_VERSION, defaults=copy.deepcopy(self._defaults))
            state._metadata[kwargs.get("prefix", "")[:-1]]["sb3_gauss"] = record
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        record = getattr(state_dict, "_metadata", {}).get("", {}).get("sb3_gauss")
        if record is not None:
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"This policy was saved in format {record['format_version']}, and this sb3-gauss reads up to "
                    f"format {FORMAT_VERSION}. Upgrade sb3-gauss."
                )
            defaults = {**self._defaults, **record["defaults"]}
            if defaults != self._defaults:
                device, self._defaults = self.device, defaults
                self._construct(self.observation_space, self.action_space, self._dummy_schedule)
                self.to(device)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training:  # predict calls this at every step, and train() visits every module
            self.train(mode)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        tensor, vectorized = super().obs_to_tensor(observation)
        # A single observation, as SB3 passes at a time limit, may be any environment's.
        check_finite("observation", as_numpy(tensor), first_env=0 if vectorized else None)
        return tensor, vectorized

    def _action_head(self) -> th.nn.Module:
        raise NotImplementedError

    def _continuous_head(self) -> ActionHead:
        head = self._action_head()
        if not isinstance(head, ActionHead):
            raise ValueError(f"This {type(self).__name__} has no std: that needs a stochastic actor and Box actions.")
        return head

    def _std(self, observation: Any, features: Any) -> np.ndarray:
        """Return the head's std, in the action's shape, for the features that ``features(tensor)`` gives."""
        head = self._continuous_head()
        self.set_training_mode(False)
        tensor, vectorized = self.obs_to_tensor(observation)
        with th.no_grad():
            mean, std, _ = head.outputs(features(tensor))
            std = self.scaling.fill(std.expand_as(mean), th.zeros_like(self.scaling.constants))
        result = std.reshape(-1, *self.scaling.shape).cpu().numpy().copy()
        return result if vectorized else result[0]

    def _encode(self, observation: PyTorchObs, extractor: BaseFeaturesExtractor) -> th.Tensor:
        return BasePolicy.extract_features(self, observation, extractor)

    def set_std(self, value: Any) -> None:
        """Make the std ``value`` in every state again, as for fine-tuning. A schedule goes on from there.

        :param value: a number, or one per action dimension; in normalised units and within ``std_bounds``
        """
        head = self._continuous_head()
        std = per_dimension("the std", value, self.scaling.shape, positive=False)[self.scaling.varies]
        check_std(f"set_std({value!r})", std, head.std.options.low, head.std.options.high, head.family)
        head.set_std(std)
