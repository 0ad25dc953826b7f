"""Parse and check the options of the action head, against the action space."""

import inspect
import re
import warnings
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_gauss.checks import check_choice, check_int, check_keys, check_number, per_dimension, resolve
from sb3_gauss.distributions import FAMILIES, ActionDistribution
from sb3_gauss.networks.head import STD_SOURCES, HeadOptions
from sb3_gauss.networks.scaling import ActionScaling, flat_bounds, has_bounds
from sb3_gauss.networks.std import PARAMETERIZATIONS, StdOptions
from sb3_gauss.policies.options.sde import parse_sde, parse_sde_family, uses_sde

STD_KEYS = ("std_source", "parameterization", "std_init", "log_std_init", "std_bounds", "std_schedule", "std_rate")
HEAD_KEYS = (
    "distribution",
    "distribution_kwargs",
    "covariance",
    *STD_KEYS,
    "action_scale",
    "mean_activation",
    "sample_prob",
)
MIN_STD = 1e-6  # the lower bound when the user gives none

#: The user's options (``maps[0]``) over the defaults. If a default conflicts with another option, it is adjusted,
#: whereas an explicit value is refused.
Options = ChainMap[str, Any]


def refuse_head_options(options: Options, space: spaces.Space) -> None:
    """Refuse explicit options of the continuous head for a discrete action space."""
    for name in (*HEAD_KEYS, "use_sde") if uses_sde(options.maps[0]) else HEAD_KEYS:
        if name in options.maps[0]:
            raise ValueError(f"{name}={options[name]!r} needs a Box action space, not {space}. Remove the option.")


def parse_head(options: Options, space: spaces.Box, std_arch: Sequence[int]) -> tuple[HeadOptions, ActionScaling]:
    """Return the head's options, and the scaling between its units and the environment's."""
    action_dim, is_sde = int((space.low < space.high).sum()), uses_sde(options.maps[0])
    family = parse_sde_family(options, action_dim) if is_sde else _parse_family(options, action_dim)
    scaling = parse_scaling(_choose_action_scale(options, space, family), space, family.bounded)
    family.set_resolution(scaling.resolution())
    mean_range = _parse_mean_range(options["mean_activation"], space, family, scaling)
    spread = parse_sde(options, scaling) if is_sde else _parse_std(options, family, scaling)
    return HeadOptions(family, spread, std_arch, mean_range), scaling


def parse_acting_space(options: Options, space: spaces.Space) -> spaces.Space:
    """Return the part of the space that an off-policy actor spans: what lies within ``centre +- action_scale``."""
    if not isinstance(space, spaces.Box):
        refuse_head_options(options, space)
        return space
    if (action_scale := options["action_scale"]) is None:
        raise ValueError(
            "action_scale=None is not valid off-policy, where the actor spans a range. Use 'auto' or numbers."
        )
    if isinstance(action_scale, str) and not has_bounds(space).all():
        raise ValueError(
            f"An off-policy actor needs real bounds, and those of {space} are infinite or huge. "
            "Set action_scale in policy_kwargs to the size of the largest useful action."
        )
    scaling = parse_scaling(action_scale, space, bounded=False)
    if isinstance(action_scale, str):
        if "action_scale" not in options.maps[0] and _may_be_placeholder(space):
            _warn_of_whole_range(space)
        return space
    low, high = flat_bounds(space)
    low[scaling.varies] = np.maximum(low[scaling.varies], scaling.centre - scaling.scale)
    high[scaling.varies] = np.minimum(high[scaling.varies], scaling.centre + scaling.scale)
    low, high = (bound.reshape(space.shape).astype(space.dtype) for bound in (low, high))
    acting = spaces.Box(low, high, dtype=space.dtype.type)
    if not has_bounds(acting).all() or ((acting.low < acting.high).ravel() != scaling.varies).any():
        raise ValueError(f"action_scale={action_scale!r} is too extreme for {space}. Use the largest useful action.")
    return acting


def _choose_action_scale(options: Options, space: spaces.Box, family: ActionDistribution) -> Any:
    """Return ``action_scale``. By default the actions span the Box, unless its bounds may be a placeholder."""
    action_scale = options["action_scale"]
    if "action_scale" in options.maps[0] or not (family.bounded or action_scale == "by spaces"):
        return action_scale
    if not _may_be_placeholder(space):
        return "auto"
    if family.bounded:
        if has_bounds(space).all():  # otherwise they are refused
            _warn_of_whole_range(space)
        return "auto"
    warnings.warn(
        f"The bounds of {space} may be a placeholder, so the policy does not scale its actions, as in SB3. Set "
        "action_scale in policy_kwargs: 'auto' uses the whole range, and a number is the size of a typical action.",
        stacklevel=2,
    )
    return None


def _may_be_placeholder(space: spaces.Box) -> bool:
    """Tell whether a bound is infinite or huge, or all are plus and minus one number such as 50, 999 or 1e6."""
    low, high = flat_bounds(space)
    if not has_bounds(space).all():
        return True
    is_round = high[0] >= 50 and re.fullmatch(r"[125]0+|9+", f"{high[0]:.10g}")
    return bool(is_round and (high == high[0]).all() and (low == -high).all())


def _warn_of_whole_range(space: spaces.Box) -> None:
    warnings.warn(
        f"The bounds of {space} may be a placeholder, and the policy will explore all of that range. Narrow the Box, "
        "or set action_scale in policy_kwargs: to the largest useful action, or to 'auto' if they are real.",
        stacklevel=2,
    )


def _parse_family(options: Options, action_dim: int) -> ActionDistribution:
    name = family = options["distribution"]
    if isinstance(name, str) and "." in name:
        family = resolve("distribution", name)
    elif isinstance(name, str):
        check_choice("distribution", name, FAMILIES)
        family = FAMILIES[name]
    if not (isinstance(family, type) and issubclass(family, ActionDistribution)) or inspect.isabstract(family):
        raise ValueError(
            f"distribution={name!r} is not a family. Use one of {', '.join(map(repr, FAMILIES))}, "
            "or a subclass of sb3_gauss.distributions.ActionDistribution that implements build()."
        )
    kwargs = options["distribution_kwargs"] or {}
    try:
        inspect.signature(family).bind(action_dim, covariance=options["covariance"], **kwargs)
    except TypeError as error:
        raise ValueError(
            f"distribution_kwargs={kwargs!r} does not fit {family.__name__} ({error}). "
            "Give a dict of the keyword arguments that its constructor takes."
        ) from error
    return family(action_dim, covariance=options["covariance"], **kwargs)


def parse_scaling(action_scale: Any, space: spaces.Box, bounded: bool) -> ActionScaling:
    """Return the scaling between normalised actions and the Box for the option ``action_scale``."""
    low, high = flat_bounds(space)
    finite = has_bounds(space)
    centre = np.where(finite, np.where(finite, low, 0) / 2 + np.where(finite, high, 0) / 2, np.clip(0, low, high))
    if isinstance(action_scale, str):
        if action_scale != "auto":
            raise ValueError(f"action_scale={action_scale!r} is not valid. Use 'auto', None or positive numbers.")
        if not finite.all():
            raise ValueError(
                f"action_scale='auto' needs real bounds, but those of {space} are infinite or huge. Narrow the Box, "
                "or use an unbounded distribution with action_scale set to the size of a typical action."
            )
        return ActionScaling(space, centre, high / 2 - low / 2, bounded)
    if bounded:
        raise ValueError(
            f"action_scale={action_scale!r} cannot be used with a bounded distribution, which spans the Box. "
            "Use action_scale='auto'; std_init and std_bounds scale the noise alone."
        )
    if action_scale is None:
        return ActionScaling(space, np.zeros_like(low), np.ones_like(low), bounded)
    scale = per_dimension("action_scale", action_scale, space.shape)
    if (np.abs(np.log10(scale)) > 30).any():
        raise ValueError(f"action_scale={action_scale!r} is too extreme for float32. Use the size of a typical action.")
    return ActionScaling(space, centre, scale, bounded)


def _parse_mean_range(
    activation: Any, space: spaces.Box, family: ActionDistribution, scaling: ActionScaling
) -> np.ndarray | None:
    check_choice("mean_activation", activation, [None, "tanh"])
    if activation is None:
        return None
    if family.squashes_mean:
        raise ValueError(
            f"mean_activation='tanh' has no meaning for {type(family).__name__}, "
            "whose mean is always inside the bounds. Remove the option."
        )
    if not has_bounds(space).all():
        raise ValueError(f"mean_activation='tanh' needs real bounds, which {space} lacks. Remove the option.")
    low, high = ((bound[scaling.varies] - scaling.centre) / scaling.scale for bound in flat_bounds(space))
    return np.stack([(high + low) / 2, (high - low) / 2])


def _parse_std(options: Options, family: ActionDistribution, scaling: ActionScaling) -> StdOptions:
    source, given = options["std_source"], options.maps[0]
    check_choice("std_source", source, STD_SOURCES)
    check_choice("parameterization", options["parameterization"], PARAMETERIZATIONS)
    if source == "fixed" and family.covariance == "full":
        raise ValueError(
            "covariance='full' has no meaning with std_source='fixed': the correlations would stay 0. "
            "Use covariance='diagonal', or a learned std_source."
        )
    low, high = _parse_bounds(options, family, scaling)
    if "log_std_init" in given:
        if "std_init" in given:
            raise ValueError(f"std_init={given['std_init']!r} and log_std_init both set the initial std. Keep one.")
        log_std = per_dimension("log_std_init", given["log_std_init"], scaling.shape, positive=False)
        init = np.exp(log_std[scaling.varies].clip(max=100)) / scaling.scale
        check_std(f"log_std_init={given['log_std_init']!r} (a normalised std of {init})", init, low, high, family)
    elif "std_init" in given:
        init = per_dimension("std_init", given["std_init"], scaling.shape)[scaling.varies]
        check_std(f"std_init={given['std_init']!r}", init, low, high, family)
    else:
        init = np.clip(options["std_init"], low, high)
    if source == "fixed" and "std_rate" in given:
        raise ValueError("std_rate has no meaning with std_source='fixed', which does not learn. Remove it.")
    rate = check_number("std_rate", options.get("std_rate", 1.0), 1e-6, 1e3)
    schedule = _parse_schedule(options["std_schedule"])
    return StdOptions(source, options["parameterization"], init, low, high, *schedule, rate=rate)


def _parse_bounds(
    options: Options, family: ActionDistribution, scaling: ActionScaling
) -> tuple[np.ndarray, np.ndarray]:
    bounds = options["std_bounds"]
    if bounds is None:
        bounds = (MIN_STD, family.max_std)
    elif isinstance(bounds, np.ndarray):
        bounds = bounds.tolist()
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise ValueError(f"std_bounds={bounds!r} is not valid. Give (low, high), each a number or one per dimension.")
    low, high = (per_dimension(f"std_bounds[{i}]", bounds[i], scaling.shape)[scaling.varies] for i in range(2))
    if "std_bounds" not in options.maps[0]:
        high = high.clip(max=family.max_std)
    if (low >= high).any():
        raise ValueError(f"std_bounds={bounds!r} is empty. Put low below high; for a constant, use std_source='fixed'.")
    if (low < MIN_STD / 100).any():
        raise ValueError(f"std_bounds={bounds!r} is too low for float32 arithmetic. Use at least {MIN_STD / 100:g}.")
    if (high > family.max_std).any():
        raise ValueError(
            f"std_bounds={bounds!r} goes above what {type(family).__name__} can take. Use at most {family.max_std:g}."
        )
    if family.covariance == "isotropic" and (np.ptp(low) > 0 or np.ptp(high) > 0):
        raise ValueError(f"std_bounds={bounds!r} differs between dimensions. Use covariance='diagonal' for that.")
    return low, high


def check_std(what: str, std: np.ndarray, low: np.ndarray, high: np.ndarray, family: ActionDistribution) -> None:
    """Refuse a std that the head cannot have. ``what`` names the option and its value."""
    with np.errstate(over="ignore"):
        rounded = std.astype(np.float32)
    outside = (rounded < low.astype(np.float32)) | (rounded > high.astype(np.float32))
    if outside.any():
        i = outside.argmax()
        raise ValueError(
            f"{what} is outside the std's bounds [{low[i]:g}, {high[i]:g}]. Choose a value inside, "
            f"or widen std_bounds ({type(family).__name__} allows up to {family.max_std:g})."
        )
    if family.covariance == "isotropic" and np.ptp(rounded) > 0:
        raise ValueError(f"{what} differs between dimensions. Use covariance='diagonal' for that.")


def _parse_schedule(schedule: Any) -> tuple[float, int]:
    if schedule is None:
        return 1.0, 1
    if isinstance(schedule, Mapping):
        check_keys("std_schedule", schedule, ("final", "steps"))
    if not isinstance(schedule, Mapping) or len(schedule) != 2:
        raise ValueError(f"std_schedule={schedule!r} is not valid. Give both keys: dict(final=0.2, steps=500_000).")
    return (
        check_number("std_schedule['final']", schedule["final"], 1e-6, 1e6),
        check_int("std_schedule['steps']", schedule["steps"]),
    )
