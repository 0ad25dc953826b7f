"""Represent a trial by its changes to a config: plain data under dotted keys, which the Optuna study stores."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import optuna
from torch import nn

from sb3_gauss.zoo.config import as_mapping
from sb3_gauss.zoo.space import Range, Space

Changes = dict[str, Any]
MAX_COMBINATIONS = 30  # how many combinations are tried before a value counts as invalid

# The key of a config that each parameter of the built-in spaces stands for, where the names differ.
_KEYS = {
    "one_minus_gamma": "gamma",
    "one_minus_gae_lambda": "gae_lambda",
    "batch_size_pow": "batch_size",
    "n_steps_pow": "n_steps",
    "n_delta_pow": "n_delta",
    "top_frac_size": "n_top",
    "subsample_steps": "gradient_steps",
}
# The built-in spaces derive the second key from the first, so it cannot be searched while the first is fixed.
_DERIVED = [("train_freq", "gradient_steps"), ("n_delta", "n_top")]
_DERIVED += itertools.permutations(["noise_type", "noise_std", "action_noise"], 2)
_NESTED = ("policy_kwargs", "replay_buffer_kwargs")


def flatten(hyperparams: Mapping[str, Any]) -> Changes:
    """Return ``hyperparams`` with the policy's and the buffer's arguments under dotted keys."""
    flat = {key: value for key, value in hyperparams.items() if key not in _NESTED}
    return flat | {f"{key}.{k}": v for key in _NESTED for k, v in as_mapping(key, hyperparams.get(key)).items()}


def with_changes(hyperparams: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """Return a copy of ``hyperparams`` with each dotted key set."""
    changed = dict(hyperparams)
    for path, value in changes.items():
        key, dot, rest = path.partition(".")
        inner = None if changed.get(key) is True else changed.get(key)  # as in 'normalize: true'
        changed[key] = with_changes(as_mapping(key, inner), {rest: value}) if dot else value
    return changed


def sample_built_in(sampler: Callable[[Any], dict[str, Any]], trial: optuna.Trial, fixed: Collection[str]) -> Changes:
    """Run a sampler that has the Zoo's interface, and leave the ``fixed`` dotted keys out of the search."""
    names = {key.rpartition(".")[2] for key in fixed}
    names |= {derived for source, derived in _DERIVED if source in names}
    sampled = flatten(sampler(_PartialTrial(trial, names)))
    changes = {key: value for key, value in sampled.items() if key.rpartition(".")[2] not in names}
    if changes.pop("action_noise", None) is not None:  # a config describes this object by two keys
        changes |= {key: trial.params[key] for key in ("noise_type", "noise_std")}
    if not trial.params:
        raise ValueError("The config sets every key of the built-in space. Name those to search in a 'search' block.")
    return named(changes)


def named(changes: Changes) -> Changes:
    """Return ``changes`` with each class by its name."""
    return {key: class_name(value) if isinstance(value, type) else value for key, value in changes.items()}


def class_name(cls: type) -> str:
    """Return the name by which a config finds ``cls``."""
    return f"nn.{cls.__name__}" if getattr(nn, cls.__name__, None) is cls else f"{cls.__module__}.{cls.__qualname__}"


class _PartialTrial:
    """Wraps a trial and hides the fixed names from Optuna. They get placeholder values, which never reach a model."""

    def __init__(self, trial: optuna.Trial, fixed: Collection[str]) -> None:
        self.trial, self.fixed = trial, fixed
        self.params: dict[str, Any] = {}

    def __getattr__(self, method: str) -> Any:
        def suggest(name: str, first: Any, *args: Any, **kwargs: Any) -> Any:
            if _KEYS.get(name, name) in self.fixed:
                self.params[name] = first[0] if method == "suggest_categorical" else first
            else:
                self.params[name] = getattr(self.trial, method)(name, first, *args, **kwargs)
            return self.params[name]

        return suggest if method.startswith("suggest_") else getattr(self.trial, method)

    def set_user_attr(self, key: str, value: Any) -> None:
        if key not in self.fixed:
            self.trial.set_user_attr(key, value)


def check_space(space: Space, fault: Callable[[Changes], str | None]) -> None:
    """Refuse a value that is invalid both alone and in every tried combination with the other keys' values.

    ``fault`` returns the error message for a set of changes, or None if they are valid.
    """
    for key, dimension in space.items():
        others = [name for name in space if name != key]
        for value in dimension.examples():
            if (message := fault({key: value})) is None:
                continue
            combinations: Iterable[tuple[Any, ...]] = itertools.product(*(space[name].examples() for name in others))
            combinations = itertools.islice(combinations, MAX_COMBINATIONS)
            if all(fault({key: value, **dict(zip(others, values, strict=True))}) for values in combinations):
                counts = isinstance(dimension, Range) and not dimension.whole and "whole number" in message
                cure = " Search a count with 'int' or 'log_int'." if counts else ""
                raise ValueError(f"The search cannot use {key}={value!r}: {message}{cure}")
