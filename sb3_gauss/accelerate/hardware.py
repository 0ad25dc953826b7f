"""Detect what the hardware supports. No choice depends on a timing, so that a seed always gives the same run."""

import functools
import platform
import warnings
from pathlib import Path

import torch as th


@functools.cache
def prefers_onednn() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, where oneDNN uses those instructions and MKL does not."""
    cpuinfo = Path("/proc/cpuinfo")
    is_amd = "AuthenticAMD" in (cpuinfo.read_text() if cpuinfo.exists() else platform.processor())
    return is_amd and th.backends.mkldnn.is_available() and th.backends.cpu.get_cpu_capability() == "AVX512"


def has_native_bfloat16(device: th.device) -> bool:
    """Tell whether ``device`` multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return th.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return True
    if platform.machine().lower() in ("aarch64", "arm64"):
        return th.backends.mkldnn.is_available() and th.ops.mkldnn._is_mkldnn_bf16_supported()
    return th.cpu._is_avx512_bf16_supported()


def resolve_precision(precision: str, device: th.device) -> str:
    """Return "float32" or "bfloat16" for the argument ``precision``, and warn if the latter would be slow."""
    if precision == "auto":
        return "bfloat16" if has_native_bfloat16(device) else "float32"
    if precision == "bfloat16" and not has_native_bfloat16(device):
        warnings.warn("precision='bfloat16' is emulated on this device, and much slower than float32.", stacklevel=2)
    return precision
