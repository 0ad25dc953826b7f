"""Parse and check the options of gSDE, which have SB3's names and meanings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_gauss.checks import check_bool, check_number
from sb3_gauss.distributions.sde import SdeDistribution
from sb3_gauss.networks.scaling import ActionScaling
from sb3_gauss.networks.sde import SdeOptions

SDE_KEYS = ("use_sde", "full_std", "use_expln", "squash_output", "clip_mean")
#: What gSDE takes the place of.
_REPLACED = (
    "distribution",
    "distribution_kwargs",
    "covariance",
    "std_source",
    "parameterization",
    "std_init",
    "std_bounds",
    "std_schedule",
    "std_rate",
)
_WITHOUT_SDE = {
    "clip_mean": "Add that, or use mean_activation='tanh'.",
    "squash_output": "Add that, or use distribution='squashed'.",
    "use_expln": "Add that. To limit another std's growth, use parameterization='softplus' or std_bounds.",
}


def uses_sde(given: Mapping[str, Any]) -> bool:
    """Tell whether the user's options ask for gSDE, and refuse those that do not go with the answer."""
    if not check_bool("use_sde", given.get("use_sde", False)):
        for name, cure in _WITHOUT_SDE.items():
            if given.get(name):
                raise ValueError(f"{name}={given[name]!r} needs use_sde=True. {cure}")
        return False
    for name in _REPLACED:
        if name in given:
            raise ValueError(
                f"{name}={given[name]!r} has no meaning with use_sde=True, which models the noise itself. Remove one; "
                "gSDE takes log_std_init, full_std and use_expln."
            )
    return True


def parse_sde_family(options: Mapping[str, Any], action_dim: int) -> SdeDistribution:
    """Return the distribution."""
    defaults = dict(full_std=True, use_expln=False, squash_output=False, learn_features=False)
    return SdeDistribution(action_dim, **{name: check_bool(name, options.get(name, x)) for name, x in defaults.items()})


def parse_sde(options: Mapping[str, Any], scaling: ActionScaling) -> SdeOptions:
    """Return the other options. As in SB3, the noise is in the environment's units unless it is squashed."""
    return SdeOptions(
        check_number("log_std_init", options.get("log_std_init", 0.0), -30, 30),
        check_number("clip_mean", options.get("clip_mean", 0.0), 0),
        np.ones_like(scaling.scale) if scaling.bounded else scaling.scale,
    )
