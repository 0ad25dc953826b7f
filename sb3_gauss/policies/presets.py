"""The on-policy defaults and presets, and how a preset changes the defaults."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from sb3_gauss.checks import check_choice

#: Plain data, because each saved policy records the defaults that it was built with.
DEFAULTS: dict[str, Any] = dict(
    distribution="gaussian",
    distribution_kwargs=None,
    covariance="diagonal",
    std_source="global",
    parameterization="log_std",
    std_init=0.5,
    std_bounds=None,
    std_schedule=None,
    std_rate=0.3,
    action_scale="auto",
    mean_activation=None,
    sample_prob=1.0,
    net_arch=dict(pi=[64, 64], vf=[64, 64]),
    layer_norm="by action space",
    activation_fn="by action space",
    weight_init="orthogonal",
    normalize_observations=True,
)
# LayerNorm with ReLU learns faster. With discrete actions it can saturate the logits before the best action is known.
_BOX_LAYERS = dict(layer_norm=True, activation_fn="relu")
_DISCRETE_LAYERS = dict(layer_norm=False, activation_fn="tanh")

_WIDE: dict[str, Any] = dict(
    net_arch=dict(pi=[1024, 512], std=[1024, 512], vf=[4096, 2048]),
    std_source="tower",
    parameterization="log_std",
    std_bounds=(1e-5, 1.0),
    layer_norm=True,
    activation_fn="relu",
)

PRESETS: dict[str, dict[str, Any]] = {
    "stock": dict(
        distribution="gaussian",
        std_source="global",
        parameterization="log_std",
        std_init=1.0,
        std_rate=1.0,
        action_scale=None,
        layer_norm=False,
        activation_fn="tanh",
        weight_init="orthogonal",
        normalize_observations=False,
    ),
    "wide": _WIDE,
    "wide_log_var": {**_WIDE, "parameterization": "log_var", "weight_init": "normal"},
}


def with_preset(defaults: Mapping[str, Any], preset: str | None) -> dict[str, Any]:
    """Return the defaults as the preset changes them."""
    check_choice("preset", preset, [None, *PRESETS])
    return {**defaults, **PRESETS[preset], "preset": preset} if preset else dict(defaults)


def for_action_space(defaults: Mapping[str, Any], space: spaces.Space) -> dict[str, Any]:
    """Return the defaults, with those that depend on the action space filled in."""
    layers = _BOX_LAYERS if isinstance(space, spaces.Box) else _DISCRETE_LAYERS
    return {**defaults, **{name: value for name, value in layers.items() if defaults[name] == "by action space"}}
