"""The on-policy defaults and presets, and how a preset changes the defaults."""

from collections import ChainMap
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
    std_init="by spaces",
    std_bounds=None,
    std_schedule=None,
    std_rate=0.3,
    action_scale="by spaces",
    mean_activation=None,
    sample_prob=1.0,
    net_arch=dict(pi=[64, 64], vf=[64, 64]),
    layer_norm="by spaces",
    activation_fn="by spaces",
    weight_init="orthogonal",
    normalize_returns=True,
    normalize_observations="by spaces",
    normalizer=dict(clip=None, min_std=None, weighted=True),  # the keys that normalize_observations leaves out
)
# LayerNorm with SiLU and a small std learn faster. With discrete actions, LayerNorm can saturate the logits before the
# best action is known. A policy of one or two inputs is a simple curve, which tanh layers and larger steps find sooner.
# The noise of gSDE grows with the last hidden layer, so log_std_init means what it does in SB3 only without LayerNorm.
# It also changes whenever the normaliser's statistics do, which can keep PPO from converging.
_USUAL = dict(layer_norm=True, activation_fn="silu", std_init=0.5, normalize_observations="auto")
_AS_IN_SB3 = dict(_USUAL, layer_norm=False, activation_fn="tanh")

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
        normalize_returns=False,
    ),
    "wide": _WIDE,
    "wide_log_var": {**_WIDE, "parameterization": "log_var", "weight_init": "normal"},
}


def with_preset(defaults: Mapping[str, Any], preset: str | None) -> dict[str, Any]:
    """Return the defaults as the preset changes them."""
    check_choice("preset", preset, [None, *PRESETS])
    return {**defaults, **PRESETS[preset], "preset": preset} if preset else dict(defaults)


def for_spaces(options: ChainMap[str, Any], observations: spaces.Space, actions: spaces.Space) -> dict[str, Any]:
    """Return the defaults, which are the last map of ``options``, with those that depend on the spaces filled in."""
    defaults, chosen = options.maps[-1], _USUAL
    if options.get("use_sde"):
        chosen = dict(_AS_IN_SB3, normalize_observations=False)
    elif not isinstance(actions, spaces.Box):
        chosen = _AS_IN_SB3
    elif isinstance(observations, spaces.Box) and observations.low.size <= 2:
        is_narrow = (actions.high / 2 - actions.low / 2 <= 1).all()  # SB3's first std of 1 covers the whole range
        chosen = dict(_AS_IN_SB3, std_init=0.75 if is_narrow and options["distribution"] == "gaussian" else 0.5)
    return {**defaults, **{name: value for name, value in chosen.items() if defaults[name] == "by spaces"}}


def described(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults, in which each that depends on the spaces also names its usual value."""
    usual = {name: f"{value}, or by spaces" for name, value in _USUAL.items() if defaults.get(name) == "by spaces"}
    return {**defaults, **usual}
