"""Find the images that the environment gives channels last and that SB3 transposed for the policy."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from sb3_gauss.export.wrappers import vec_wrappers
from sb3_gauss.keys import split_keys


def transposed_keys(env: VecEnv) -> set[str | None]:
    """Return the images that SB3 transposes on their way from ``env``."""
    return {
        key
        for wrapper in vec_wrappers(env)
        if isinstance(wrapper, VecTransposeImage)
        for key, part in split_keys(wrapper.observation_space).items()
        if part.shape != split_keys(wrapper.venv.observation_space)[key].shape
    }


def guess_layout(attributes: Mapping[str, Any], keeps_strides: bool) -> tuple[set[str | None], list[str]]:
    """Return the channels-last images of a model without an environment, and a caveat if that is a guess.

    SB3 stores only the transposed space. But it also stores the last observation, and if that was transposed, it is a
    view whose strides show it.
    """
    last_seen, channels_last, guessed = split_keys(attributes.get("_last_obs")), set(), []
    for key, part in split_keys(attributes["observation_space"]).items():
        if not is_image_space(part) or np.argmin(part.shape) != 0:
            continue
        image = last_seen.get(key)
        if image is None or image.flags.c_contiguous:
            if image is not None and keeps_strides and part.shape[0] > 1:
                continue
            guessed.append("the image" if key is None else repr(key))
        channels_last.add(key)
    caveat = (
        f"The model does not record the layout of {' and '.join(guessed)}, so the export takes (height, width, "
        "channels). If the environment has channels first, load the model with it and call export_policy."
    )
    return channels_last, [caveat] if guessed else []


def pickles_strides(archive: Path) -> bool:
    """Tell whether the NumPy that wrote the archive keeps an array's strides in a pickle, as versions from 2.4 do."""
    with zipfile.ZipFile(archive) as files:
        info = files.read("system_info.txt").decode() if "system_info.txt" in files.namelist() else ""
    version = re.search(r"Numpy: (\d+)\.(\d+)", info)
    return version is not None and (int(version[1]), int(version[2])) >= (2, 4)
