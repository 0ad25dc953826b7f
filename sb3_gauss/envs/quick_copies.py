"""Speed up the deep copies that a ``DummyVecEnv`` returns, which take half as long as a step of MuJoCo."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

_IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64}


class _Observations(OrderedDict):
    def __deepcopy__(self, memo: dict[int, Any]) -> OrderedDict:
        return OrderedDict([(key, array.copy()) for key, array in self.items()])


class _Infos(list):
    """A deep copy shares the values that cannot change. Python would rebuild each NumPy number."""

    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return [
            {key: x if type(x) in _IMMUTABLE else deepcopy(x, memo) for key, x in info.items()}
            if type(info) is dict
            else deepcopy(info, memo)
            for info in self
        ]


def copy_quickly(env: VecEnv) -> None:
    """Make ``env`` return the same results sooner, if it is SB3's ``DummyVecEnv`` or wraps one."""
    if type(inner := env.unwrapped) is DummyVecEnv:
        inner.buf_obs, inner.buf_infos = _Observations(inner.buf_obs), _Infos(inner.buf_infos)
