"""Find out whether this machine can compile."""

import os

import torch as th

from sb3_gauss.accelerate.graphs import lazily
from sb3_gauss.accelerate.watch import probe

NO_COMPILER = "there is no C++ compiler (install one, such as g++, or name it in the variable CXX)"


def obstacle(device: th.device) -> str | None:
    """Return the reason why this machine cannot compile for ``device``, or None if it can."""
    if th.__version__ < "2.13":  # torch compares this string as a version
        return f"torch {th.__version__} is older than 2.13 (upgrade torch)"
    if device.type not in ("cpu", "cuda"):
        return f"the device {device.type!r} is not supported"
    try:
        probe()
        lazily("compiler")
        return _missing_tool(device)
    except (ImportError, AttributeError) as error:  # compiling uses private names, which a later torch may drop
        return f"torch {th.__version__} lacks a part that compiling needs ({error}; upgrade sb3-gauss)"


def _missing_tool(device: th.device) -> str | None:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch.utils._triton import has_triton

    if th._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "torch's compiler is switched off, as by TORCHDYNAMO_DISABLE"
    if device.type == "cuda":
        return None if has_triton() else "Triton, which builds the kernels for CUDA, is missing (pip install triton)"
    try:
        get_cpp_compiler()
    except RuntimeError:
        return NO_COMPILER
    return None
