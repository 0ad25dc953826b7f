"""Find a user's environments."""

import importlib
from collections.abc import Iterable

import gymnasium as gym

from sb3_gauss.checks import allow_local_imports, suggest
from sb3_gauss.zoo.vector_only import add_entry_point


def import_packages(names: Iterable[str]) -> None:
    """Import the modules that register a user's environments. Those in the working directory count too."""
    allow_local_imports()
    for name in names:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise ImportError(f"Cannot import {name!r}: {error}. Install it, or put it on PYTHONPATH.") from None


def check_env(env_id: str) -> None:
    """Refuse an id that Gymnasium does not know. Give an entry point to one that has only a ``vector_entry_point``."""
    if env_id not in gym.registry:
        hint = suggest(env_id, gym.registry)
        hint = f"{hint} " if hint.endswith("?") else ""  # the whole registry is too long to list
        raise ValueError(
            f"The environment {env_id!r} is not registered. {hint}"
            "If it is your own, name the module that registers it with --gym-packages."
        )
    add_entry_point(env_id)
