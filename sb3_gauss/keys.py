"""Treat a Dict observation and a plain one alike."""

from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import spaces


def split_keys(value: Any) -> dict[str | None, Any]:
    """Return the parts of an observation or of its space. The key None stands for one that is not a Dict."""
    return dict(value.items()) if isinstance(value, (dict, spaces.Dict)) else {None: value}


def join_keys(parts: Mapping[str | None, Any]) -> Any:
    """Undo :func:`split_keys` for an observation."""
    return parts[None] if None in parts else dict(parts)


def map_keys(function: Callable[[Any], Any], observation: Any) -> Any:
    """Return the observation with ``function`` applied to each part."""
    return join_keys({key: function(part) for key, part in split_keys(observation).items()})
