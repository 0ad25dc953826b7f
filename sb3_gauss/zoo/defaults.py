"""The settings that a run takes from the package: the shipped YAML entry, and constructor and policy defaults.

A job or an arm records these when it starts. It keeps using the recorded values after a release has changed them.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_zoo3 import ALGOS
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule

from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.zoo import config
from sb3_gauss.zoo.fingerprint import differences, fingerprint, without
from sb3_gauss.zoo.hyperparams import FLAGS, policy_class
from sb3_gauss.zoo.yaml_file import read_yaml

#: Plain data by owner: ``mpo`` has the constructor's defaults, ``MPOPolicy`` the policy's, ``mpo.yml`` the entries.
Defaults = dict[str, dict[str, Any]]
# Release 0.1 did not record its defaults, so they are kept in this file.
RELEASE_0_1: Defaults = read_yaml(Path(__file__).with_name("release_0_1.yml"))
_UNRECORDED = {*FLAGS, "compile", "stats_window_size", "policy_kwargs"}
# Only these classes are rebuilt from a record, so that a JSON file cannot run arbitrary code.
_SCHEDULES = {fingerprint(cls): cls for cls in (ConstantSchedule, FloatSchedule, LinearSchedule)}


def current_defaults(algo: str, policy: Any, source: str) -> Defaults:
    """Return the current defaults for a run whose entry is from ``source``.

    An option is omitted while its default reproduces the releases before it was added. Records from those releases then
    still compare equal.
    """
    defaults = {
        owner: {name: value for name, value in values.items() if name not in added or added[name] != value}
        for owner, (values, added) in _declared(algo, policy).items()
    }
    if source.startswith("sb3_gauss/"):
        file = source.removeprefix("sb3_gauss/").partition(":")[0]
        defaults[file] = read_yaml(config.OUR_FOLDER / file)
    return defaults


def under_defaults(recorded: Defaults, algo: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a constructor's ``arguments``, plus those ``recorded`` defaults that differ from the current ones."""
    for owner, (values, added) in _declared(algo, arguments["policy"]).items():
        old = added | recorded.get(owner, values)
        changed = [name for name in values if name in old and differences((old[name], values[name]))]
        if owner == algo:
            rebuilt = {name: _rebuild(name, old[name]) for name in changed if name not in arguments}
            arguments = rebuilt | arguments
        elif changed:
            arguments = arguments | {"policy_kwargs": {"_defaults": old, **arguments.get("policy_kwargs", {})}}
    return arguments


def _rebuild(name: str, recorded: Any) -> Any:
    """Return the default whose fingerprint is ``recorded``. A tuple comes back as a list, as it does from YAML."""
    if isinstance(recorded, list):
        return [_rebuild(name, item) for item in recorded]
    if recorded in ("inf", "-inf"):
        return float(recorded)
    if not isinstance(recorded, dict):
        return recorded
    kind = next((key for key in recorded if "." in key), None)  # an object or a function is kept under its dotted name
    if kind is None:
        return {key: _rebuild(name, item) for key, item in recorded.items()}
    if kind not in _SCHEDULES:
        raise ValueError(
            f"The default of {name} has changed, and the earlier one, {kind}, cannot be built from its record. "
            "Restore that default, or start again under another name."
        )
    schedule = object.__new__(_SCHEDULES[kind])
    vars(schedule).update(_rebuild(name, recorded[kind]))
    return schedule


def in_effect(defaults: Defaults, env: str, hyperparams: Mapping[str, Any]) -> Defaults:
    """Return the defaults that ``hyperparams`` do not override, and of each YAML only the entry for ``env``."""
    options = hyperparams.get("policy_kwargs", {})
    # An option that is given as a dict may set only some of its keys, so its default still counts.
    given = {*hyperparams, *(name for name in options if not isinstance(options[name], Mapping))}
    unused = {"compile", *({"n_timesteps"} - given)}  # a comparison sets the steps itself
    return {
        owner: {env: without(values.get(env) or values.get("default", {}), unused)}
        if owner.endswith(".yml")
        else without(values, given)
        for owner, values in defaults.items()
    }


def changed_defaults(old: Defaults, new: Defaults, env: str, hyperparams: Mapping[str, Any]) -> str:
    """Describe which of the defaults in effect differ. Return an empty string if none does."""
    owners = [owner for owner in new if owner in old]
    old, new = (in_effect({owner: side[owner] for owner in owners}, env, hyperparams) for side in (old, new))
    return differences((old, new))


def _declared(algo: str, policy: Any) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    """Return the defaults that the algorithm and the policy declare, if they derive from this package's classes.

    Each value is a pair: the current defaults, and for the options added since release 0.1 the values that reproduce
    the behaviour before them.
    """
    algorithm, declared = ALGOS[algo], {}
    if any(map(_is_ours, algorithm.__mro__)):
        arguments: dict[str, Any] = {}
        for base in reversed(algorithm.__mro__):
            parameters = inspect.signature(base.__init__).parameters.values()  # type: ignore[misc]
            arguments |= {p.name: p.default for p in parameters if p.default is not p.empty}
        names = (arguments.keys() & accepted_arguments(algorithm).keys()) - _UNRECORDED
        declared[algo] = {name: arguments[name] for name in names}, getattr(algorithm, "added_arguments", {})
    bases: Any = policy_class(algorithm, policy).__mro__
    if any(map(_is_ours, bases)):
        owner = next(base for base in bases if _is_ours(base) or "defaults" in vars(base))  # a subclass inherits them
        declared[owner.__name__] = owner.defaults, owner.added_options
    return {owner: (fingerprint(values), fingerprint(added)) for owner, (values, added) in declared.items()}


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("sb3_gauss.")
