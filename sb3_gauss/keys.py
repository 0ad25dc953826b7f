"""Treat a Dict observation and a plain one alike."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gymnasium import spaces


def split_keys(value: Any) -> dict[str | None, Any]:
    """Return the parts of an observation or of its space. The key None stands for one that is not a Dict."""
    return dict(value.items()) if isinstance(value, (dict, spaces.Dict)) else {None: value}


def join_keys(parts: Mapping[str | None, Any]) -> Any:
    """Undo :func:`split_keys` for an observation."""
    return parts[None] if None in parts else dict(parts)


def map_keys(function: Callable[[Any], Any], observation: Any) -> Any:
    """Return the observation, or its space, with ``function`` applied to each part."""
    if isinstance(observation, dict) or type(observation) is spaces.Dict:
        return {key: function(part) for key, part in observation.items()}
    return function(observation)


def combine_keys(function: Callable[[list[Any]], Any], observations: Sequence[Any]) -> Any:
    """Return one observation, each part of which is ``function`` of the list of those parts in ``observations``."""
    split = [split_keys(observation) for observation in observations]
    return join_keys({key: function([parts[key] for parts in split]) for key in split[0]})


def n_rows(observations: Any) -> int:
    """Return the size of a batch of observations."""
    return len(next(iter(split_keys(observations).values())))


def as_numpy(observations: Any) -> Any:
    """Return a batch of observations, given as tensors, as NumPy arrays."""
    return map_keys(lambda part: part.numpy(force=True), observations)


def select(observation: Any, keys: Collection[str]) -> dict[str, Any]:
    """Return the part of an observation that an actor reads."""
    if not isinstance(observation, dict) or any(key not in observation for key in keys):
        found = f"has {list(observation)}" if isinstance(observation, dict) else "is not a dict"
        raise ValueError(f"The observation {found}. Give a dict with each of the actor's keys: {list(keys)}.")
    return {key: observation[key] for key in keys}
