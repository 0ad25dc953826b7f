"""Detect what the hardware supports. No choice depends on a timing, so that a seed always gives the same run."""

import warnings

import torch as th


def prefers_onednn() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, where oneDNN uses those instructions and MKL does not."""
    is_amd = "AMD" in th.cpu.get_capabilities()["cpu_name"]
    return is_amd and th.backends.mkldnn.is_available() and th.backends.cpu.get_cpu_capability() == "AVX512"


def has_native_bfloat16(device: th.device) -> bool:
    """Tell whether ``device`` multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return th.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return True
    if th.__version__ < "2.13":  # it has no public way to ask
        return False
    capabilities = th.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16", False) or capabilities.get("bf16", False)  # x86, or ARM
    return has_instructions and th.backends.mkldnn.is_available()


def resolve_precision(precision: str, device: th.device) -> str:
    """Return "float32" or "bfloat16" for the argument ``precision``, and warn if the latter would be slow."""
    if precision == "auto":
        return "bfloat16" if has_native_bfloat16(device) else "float32"
    if precision == "bfloat16" and th.__version__ >= "2.13" and not has_native_bfloat16(device):
        warnings.warn("precision='bfloat16' is emulated on this device, and much slower than float32.", stacklevel=2)
    return precision
