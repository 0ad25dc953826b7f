"""The ``search`` block of a config: the user's own Optuna space."""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import optuna

from sb3_gauss.checks import check_choice, check_int, check_number
from sb3_gauss.zoo.config.limits import MAX_DEPTH, too_deep
from sb3_gauss.zoo.config.values import as_number
from sb3_gauss.zoo.trials import Changes

MAX_COMBINATIONS = 30  # how many combinations are tried before a value counts as invalid
SCALES = ("uniform", "log", "int", "log_int")
_FORMS = "Give a list of choices, or a range such as {log: [1e-5, 1e-2]}"


@dataclass(frozen=True)
class Choices:
    """One of a list of values."""

    values: list[object]

    def examples(self) -> list[object]:
        """Return the values to validate before the search starts."""
        return self.values

    def suggest(self, trial: optuna.Trial, key: str) -> object:
        """Draw a value. Optuna stores only scalars, so a list or a mapping is stored as its JSON."""
        labels: list = [json.dumps(value) if isinstance(value, list | dict) else value for value in self.values]
        return self.values[labels.index(trial.suggest_categorical(key, labels))]


@dataclass(frozen=True)
class Range:
    """A number from ``low`` to ``high``, both included."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def examples(self) -> list[object]:
        """Return both ends, and for a real range also a fraction, which an integer argument will reject."""
        return [self.low, self.high, *([] if self.whole else [self.low + (self.high - self.low) / math.pi])]

    def suggest(self, trial: optuna.Trial, key: str) -> float:
        """Draw a value."""
        if self.whole:
            return trial.suggest_int(key, int(self.low), int(self.high), log=self.log)
        return trial.suggest_float(key, self.low, self.high, log=self.log)


Space = dict[str, Choices | Range]  # by dotted key, as policy_kwargs.distribution


def parse_space(block: object) -> Space:
    """Return the space that a ``search`` block describes, or raise a ``ValueError`` that names the fault."""
    if not isinstance(block, Mapping) or not block:
        raise ValueError(f"search={block!r} is not valid. Indent lines such as 'gamma: [0.98, 0.99]' under it.")
    return {str(key): _parse(f"search.{key}", value) for key, value in block.items()}


def _parse(name: str, value: object) -> Choices | Range:
    if name.count(".") > MAX_DEPTH:
        raise too_deep("A key of the search block")
    if isinstance(value, list | tuple) and value:
        try:
            return Choices(json.loads(json.dumps(value)))
        except TypeError:
            raise ValueError(f"{name} has a choice that is not plain data. Name a class by its dotted path.") from None
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"{name}={value!r} is not valid. {_FORMS}.")
    (scale, ends), *others = value.items()
    try:
        check_choice("scale", scale, SCALES)
    except ValueError as error:
        raise ValueError(f"{name}: {error} Write a nested key with a dot, as in policy_kwargs.net_arch.") from None
    if others or not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(f"{name}={value!r} is not valid. {_FORMS}, with one scale and two ends.")
    log, whole = scale.startswith("log"), scale.endswith("int")
    low = check_number(f"the low end of {name}", as_number(ends[0]), 0 if log else -math.inf, above=True)
    high = check_number(f"the high end of {name}", as_number(ends[1]), low, above=True)
    if whole:
        low, high = (check_int(f"an end of {name}", end, low=math.floor(low)) for end in (low, high))
    return Range(low, high, log, whole)


def check_space(space: Space, fault: Callable[[Changes], str | None]) -> None:
    """Refuse a value that is invalid both alone and in every tried combination with the other keys' values.

    ``fault`` returns the error message for a set of changes, or None if they are valid.
    """
    for key, dimension in space.items():
        others = [name for name in space if name != key]
        for value in dimension.examples():
            message = fault({key: value})
            if message is None:
                continue
            every_combination = itertools.product(*(space[name].examples() for name in others))
            combinations = itertools.islice(every_combination, MAX_COMBINATIONS)
            if all(fault({key: value, **dict(zip(others, values, strict=True))}) for values in combinations):
                counts = isinstance(dimension, Range) and not dimension.whole and "whole number" in message
                cure = " Search a count with 'int' or 'log_int'." if counts else ""
                raise ValueError(f"The search cannot use {key}={value!r}: {message}{cure}")
