"""Matrix products, each chosen from the CPU's capabilities and from shapes: timing would not let a seed reproduce."""

import functools
import platform
from collections.abc import Callable
from pathlib import Path

import torch as th

#: ``a @ b + bias``, in float32 whatever it computes in.
Product = Callable[[th.Tensor, th.Tensor, th.Tensor | None], th.Tensor]

_LARGE = 128  # oneDNN's set-up costs more than it saves when a side of the product is shorter
_NARROW = 32  # columns of a result


def has_operator(namespace: str, name: str) -> bool:
    """Tell whether this build of torch has an operator."""
    return hasattr(getattr(th.ops, namespace), name)


def _cpu_description() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.read_text() if cpuinfo.exists() else platform.processor()


@functools.cache
def prefers_onednn() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, which MKL leaves unused there and oneDNN does not."""
    is_amd = "AuthenticAMD" in _cpu_description()
    has_onednn = th.backends.mkldnn.is_available() and has_operator("mkldnn", "_linear_pointwise")
    return is_amd and has_onednn and th.backends.cpu.get_cpu_capability() == "AVX512"


def has_native_bfloat16(device: th.device) -> bool:
    """Tell whether ``device`` multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return th.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return True
    if platform.machine().lower() in ("aarch64", "arm64"):
        return has_operator("mkldnn", "_is_mkldnn_bf16_supported") and th.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(getattr(th.cpu, "_is_avx512_bf16_supported", bool)())


def bfloat16_product(a: th.Tensor, b: th.Tensor, bias: th.Tensor | None) -> th.Tensor:
    """Multiply in bfloat16. The weights themselves, the bias and the result stay float32."""
    product = (a.bfloat16() @ b.bfloat16()).float()
    return product if bias is None else product.add_(bias)


def bfloat16_linear(x: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """Take the place of ``F.linear`` on the plain path."""
    return bfloat16_product(x, weight.t(), bias)


def float32_product(a: th.Tensor, b: th.Tensor, bias: th.Tensor | None) -> th.Tensor:
    """Multiply in the fastest way for this CPU and shape."""
    if prefers_onednn() and min(*a.shape, b.shape[1]) >= _LARGE and th.backends.mkldnn.enabled:
        return th.ops.mkldnn._linear_pointwise(a, b.t(), bias, "none", [], "")
    if 1 < b.shape[1] < _NARROW and min(a.shape) >= _LARGE:  # BLAS is twice as fast with the long side last
        product = th.mm(b.t(), a.t()).t().contiguous()
        return product if bias is None else product.add_(bias)
    return th.mm(a, b) if bias is None else th.addmm(bias, a, b)
