"""Represent a trial by its changes to a config: plain data under dotted keys, which the Optuna study stores.

A generated ``best_trial.py`` imports ``with_changes`` from here.
"""

from typing import Any

from torch import nn

from sb3_gauss.zoo.config.values import Config, as_mapping

Changes = dict[str, Any]


_NESTED = ("policy_kwargs", "replay_buffer_kwargs")


def flatten(hyperparams: Config) -> Changes:
    """Return ``hyperparams`` with the policy's and the buffer's arguments under dotted keys."""
    flat = {key: value for key, value in hyperparams.items() if key not in _NESTED}
    return flat | {f"{key}.{k}": v for key in _NESTED for k, v in as_mapping(key, hyperparams.get(key)).items()}


def with_changes(hyperparams: Config, changes: Changes) -> Config:
    """Return a copy of ``hyperparams`` with each dotted key set."""
    changed = dict(hyperparams)
    for path, value in changes.items():
        key, dot, rest = path.partition(".")
        inner = None if changed.get(key) is True else changed.get(key)  # as in 'normalize: true'
        changed[key] = with_changes(as_mapping(key, inner), {rest: value}) if dot else value
    return changed


def named(changes: Changes) -> Changes:
    """Return ``changes`` with each class by its name."""
    return {key: class_name(value) if isinstance(value, type) else value for key, value in changes.items()}


def class_name(cls: type) -> str:
    """Return the name by which a config finds ``cls``."""
    return f"nn.{cls.__name__}" if getattr(nn, cls.__name__, None) is cls else f"{cls.__module__}.{cls.__qualname__}"
