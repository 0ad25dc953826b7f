"""Decide which images the exported file takes channels last, and transposes for the policy as SB3 did."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_gauss.checks import check_choice

LAYOUTS = ("channels_last", "channels_first")


def channels_last_keys(
    parts: Mapping[str | None, spaces.Space], recorded: set[str | None] | None, image_layout: str | None
) -> set[str | None]:
    """Return the keys to transpose. SB3 saves the space with channels first, whichever layout the environment has."""
    images = {key for key, part in parts.items() if is_image_space(part) and np.argmin(part.shape or ()) == 0}
    if image_layout is not None:
        check_choice("image_layout", image_layout, LAYOUTS)
        return images if image_layout == "channels_last" else set()
    if recorded is None and images:
        raise ValueError(
            "The model does not record the layout of the environment's images. Pass image_layout, or --image-layout to "
            "the command: channels_last for (height, width, channels), or channels_first."
        )
    return parts.keys() & (recorded or set())
