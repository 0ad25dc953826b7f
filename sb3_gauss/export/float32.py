"""Compute in float32 where the code asks for float64, which many runtimes lack."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch.overrides import TorchFunctionMode


class Float32Mode(TorchFunctionMode):
    """Within this context, casts to float64 and tensors made from float64 arrays give float32."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        func = th.Tensor.float if func is th.Tensor.double else func
        return func(*map(to_float32, args), **{name: to_float32(value) for name, value in (kwargs or {}).items()})


def to_float32(value: Any) -> Any:
    """Return float32 for torch's float64, and a float64 array or NumPy scalar in float32. All else stays as it is."""
    if isinstance(value, np.ndarray | np.float64) and value.dtype == np.float64:
        return value.astype(np.float32)
    return th.float32 if value is th.float64 else value
