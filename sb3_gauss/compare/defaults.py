"""The defaults that a run takes from this package. Its record holds them, so that a change of them is noticed."""

import inspect
from collections.abc import Mapping

from rl_zoo3 import ALGOS

from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.policies.options.presets import described
from sb3_gauss.zoo.config.fingerprint import differences, fingerprint
from sb3_gauss.zoo.config.hyperparams import FLAGS, SPEED_ONLY, policy_class
from sb3_gauss.zoo.config.values import Config, without

#: Plain data by owner: ``mpo`` has the constructor's defaults, and ``MPOPolicy`` the policy's.
Defaults = dict[str, Config]
_NOT_SETTINGS = {*FLAGS, *SPEED_ONLY, "stats_window_size", "policy_kwargs"}


def constructor_defaults(algorithm: type) -> Config:
    """Return the default of each argument that affects learning, following ``**kwargs`` to the base classes."""
    defaults = {}
    for base in reversed(algorithm.__mro__):
        for name, parameter in inspect.signature(base.__init__).parameters.items():  # type: ignore[misc]
            if parameter.default is not parameter.empty:
                defaults[name] = parameter.default
    if defaults.get("tau") == "auto":
        defaults["tau"] = algorithm.auto_tau  # type: ignore[attr-defined]
    names = accepted_arguments(algorithm).keys() - _NOT_SETTINGS
    return fingerprint({name: value for name, value in defaults.items() if name in names})


def package_defaults(algo: str, policy: str | type) -> Defaults:
    """Return the defaults of the algorithm and of the policy, as far as they derive from this package's classes."""
    algorithm = ALGOS[algo]
    defaults = {}
    if any(map(_is_ours, algorithm.__mro__)):
        defaults[algo] = constructor_defaults(algorithm)
    for base in policy_class(algorithm, policy).__mro__:
        # A user's subclass goes by its parent's name, unless it declares defaults of its own.
        if issubclass(base, ConfiguredPolicy) and (_is_ours(base) or "defaults" in base.__dict__):
            defaults[base.__name__] = fingerprint(described(base.defaults))
            break
    return defaults


def in_effect(defaults: Defaults, hyperparams: Config) -> Defaults:
    """Return the defaults that ``hyperparams`` do not override."""
    options = hyperparams.get("policy_kwargs", {})
    # An option that is given as a dict may set only some of its keys, so its default still counts.
    given = {*hyperparams, *(name for name in options if not isinstance(options[name], Mapping))}
    return {owner: without(values, given) for owner, values in defaults.items()}


def changed_defaults(old: Defaults | None, new: Defaults | None) -> str:
    """Describe how two runs' defaults differ, or return an empty string. None stands for unrecorded ones."""
    if old is None or new is None:
        return "an earlier release did not record them" if old or new else ""
    owners = [owner for owner in new if owner in old]  # an arm may have another policy on another environment
    return differences(*(({owner: old[owner]}, {owner: new[owner]}) for owner in owners))


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("sb3_gauss.")
