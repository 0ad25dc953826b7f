"""The values of a config, which may be written as data or as Python expressions, and how configs are merged."""

from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from rl_zoo3 import exp_manager

from sb3_gauss.zoo.config.limits import check_size

#: Hyperparameters by name, as in one entry of a config file.
Config = dict[str, Any]


def evaluate(name: str, value: object) -> Any:
    """Return the value of a Python expression such as ``"dict(activation_fn=nn.ReLU)"``, with the Zoo's names."""
    if not isinstance(value, str):
        return value
    try:
        result = run_expression(value, exp_manager)
    except Exception as error:
        raise ValueError(f"{name}={value!r} is not a valid Python expression: {error}.") from None
    check_size(name, result)
    return result


def run_expression(text: str, module: ModuleType) -> Any:
    """Evaluate ``text`` with the names of ``module``. A lambda in it keeps the text, as the name of its file."""
    return eval(compile(text.strip(), f"<{text.strip()}>", "eval"), dict(module.__dict__))


def as_number(value: object) -> object:
    """Return a number that was written in quotes as a float, and anything else as it is."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def as_mapping(name: str, value: object) -> Config:
    """Return a copy of keyword arguments that were given as a mapping, as an expression, or not at all."""
    mapping = evaluate(name, value)
    if mapping is not None and not isinstance(mapping, Mapping):
        raise ValueError(f"{name}={value!r} is not valid. Use a mapping, or a string such as 'dict(key=value)'.")
    return dict(mapping or {})


def merge(base: Mapping[str, object], changes: Mapping[str, object]) -> Config:
    """Return ``base`` updated with ``changes``. ``policy_kwargs`` are merged key by key; other values are replaced."""
    merged = {**base, **changes}
    if "policy_kwargs" in base and "policy_kwargs" in changes:
        old, new = (as_mapping("policy_kwargs", layer["policy_kwargs"]) for layer in (base, changes))
        merged["policy_kwargs"] = old | new
    return merged


def without(mapping: Mapping[str, object], names: Collection[str]) -> Config:
    """Return ``mapping`` without the keys in ``names``."""
    return {name: value for name, value in mapping.items() if name not in names}
