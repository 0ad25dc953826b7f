"""The tuned CPU path behind ReLU towers. ``Tower`` falls back to plain autograd, which is also the tests' reference.

Kernels are chosen from the CPU's capabilities and from shapes, never from timing, so that a seed reproduces.
"""

import functools
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch as th
from torch.nn import functional as F

#: ``x @ weight.T + bias``, in float32 whatever it computes in.
Product = Callable[[th.Tensor, th.Tensor, th.Tensor | None], th.Tensor]

MIN_ROWS = 16  # fewer are a rollout's step, where there is nothing to gain
_LARGE = 128  # oneDNN's set-up costs more than it saves when a side of the product is shorter
_BLOCK_ELEMENTS = 256 * 256  # a block's input and output then stay in the L2 cache
_LAYER_NORM_EPS = 1e-5
_aten = th.ops.aten


def _has_operator(namespace: str, name: str) -> bool:
    return hasattr(getattr(th.ops, namespace), name)


@functools.cache
def is_available() -> bool:
    """Tell whether this version of torch has the operators that the hand-written backward calls."""
    needed = ("threshold_backward", "native_layer_norm", "native_layer_norm_backward")
    return all(_has_operator("aten", name) for name in needed)


def _cpu_description() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.read_text() if cpuinfo.exists() else platform.processor()


@functools.cache
def prefers_onednn() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, which MKL leaves unused there and oneDNN does not."""
    is_amd = "AuthenticAMD" in _cpu_description()
    has_onednn = th.backends.mkldnn.is_available() and _has_operator("mkldnn", "_linear_pointwise")
    return is_amd and has_onednn and th.backends.cpu.get_cpu_capability() == "AVX512"


def has_native_bfloat16(device: th.device) -> bool:
    """Tell whether ``device`` multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return th.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return True
    if platform.machine().lower() in ("aarch64", "arm64"):
        return _has_operator("mkldnn", "_is_mkldnn_bf16_supported") and th.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(getattr(th.cpu, "_is_avx512_bf16_supported", bool)())


def applies(x: th.Tensor) -> bool:
    """Tell whether the tuned path can take this input."""
    return (
        not th.compiler.is_compiling()
        and type(x) is th.Tensor
        and x.is_cpu
        and x.dtype == th.float32
        and x.dim() == 2
        and x.shape[0] >= MIN_ROWS
        and is_available()
        and not th.is_autocast_enabled("cpu")
    )


def bfloat16_product(x: th.Tensor, weight: th.Tensor, bias: th.Tensor | None) -> th.Tensor:
    """Multiply in bfloat16. The weights themselves, the bias and the result stay float32."""
    product = F.linear(x.bfloat16(), weight.bfloat16()).float()
    return product if bias is None else product.add_(bias)


def float32_product(x: th.Tensor, weight: th.Tensor, bias: th.Tensor | None) -> th.Tensor:
    """Multiply with the faster library for this CPU and shape."""
    if prefers_onednn() and min(*x.shape, weight.shape[0]) >= _LARGE and th.backends.mkldnn.enabled:
        return th.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _activate(z: th.Tensor, norm: Sequence[th.Tensor]) -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
    """Apply the LayerNorm, if ``norm`` has its weight and bias, and the ReLU. Also return what the backward needs."""
    if not norm:
        return z.relu_(), ()
    y, mean, inverse_std = th.native_layer_norm(z, z.shape[1:], norm[0], norm[1], _LAYER_NORM_EPS)
    return y.relu_(), (z, mean, inverse_std)


def _hidden_layers(
    product: Product, depth: int, stride: int, x: th.Tensor, weights: Sequence[th.Tensor], first: int = 0
) -> th.Tensor:
    for i in range(first * stride, depth * stride, stride):
        x, _ = _activate(product(x, weights[i], weights[i + 1]), weights[i + 2 : i + stride])
    return x


def tower(product: Product, depth: int, stride: int, x: th.Tensor, weights: Sequence[th.Tensor]) -> th.Tensor:
    """Apply a tower of ``depth`` hidden layers.

    ``weights`` has ``stride`` tensors for each: the Linear's weight and bias, then the LayerNorm's if there is one.
    Two more are the output layer's.
    """
    if th.is_grad_enabled():
        return ReluTower.apply(product, depth, stride, x, *weights)
    x = _hidden_layers(product, depth, stride, x, weights)
    return F.linear(x, weights[-2], weights[-1]) if len(weights) > depth * stride else x


class ReluTower(th.autograd.Function):
    """A whole tower as one node of the graph: activations in place, and only the gradients that are asked for."""

    @staticmethod
    def forward(ctx: Any, product: Product, depth: int, stride: int, x: th.Tensor, *weights: th.Tensor) -> th.Tensor:
        inputs, statistics = [], []
        for i in range(0, depth * stride, stride):
            inputs.append(x)
            x, saved = _activate(product(x, weights[i], weights[i + 1]), weights[i + 2 : i + stride])
            statistics.append(saved)
        ctx.product, ctx.stride, ctx.statistics = product, stride, statistics
        ctx.save_for_backward(*inputs, x, *weights)
        return F.linear(x, weights[-2], weights[-1]) if len(weights) > depth * stride else x

    @staticmethod
    @th.autograd.function.once_differentiable
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor | None, ...]:
        depth, stride, product = len(ctx.statistics), ctx.stride, ctx.product
        saved = ctx.saved_tensors
        activations, weights = saved[: depth + 1], saved[depth + 1 :]
        needs_input, needs_weights = ctx.needs_input_grad[3], any(ctx.needs_input_grad[4:])
        grads: list[th.Tensor | None] = [None] * len(weights)

        if len(weights) > depth * stride:
            if needs_weights:
                grads[-2:] = grad.t() @ activations[-1], grad.sum(0)
            grad = grad @ weights[-2]
        else:
            grad = grad.clone(memory_format=th.contiguous_format)  # it is overwritten below

        for layer in reversed(range(depth)):
            i, x = layer * stride, activations[layer]
            _aten.threshold_backward.grad_input(grad, activations[layer + 1], 0, grad_input=grad)
            if ctx.statistics[layer]:
                z, mean, inverse_std = ctx.statistics[layer]
                grad, grads[i + 2], grads[i + 3] = _aten.native_layer_norm_backward.default(
                    grad, z, z.shape[1:], mean, inverse_std, *weights[i + 2 : i + 4], (True, *[needs_weights] * 2)
                )
            if needs_weights:
                narrow = x.shape[1] < _LARGE <= grad.shape[1]  # BLAS is twice as fast with the long side last
                grads[i] = product(x.t(), grad.t(), None).t() if narrow else product(grad.t(), x.t(), None)
                grads[i + 1] = grad.sum(0)
            if layer > 0 or needs_input:
                grad = product(grad, weights[i].t(), None)
        return None, None, None, grad if needs_input else None, *grads


def tower_over_samples(
    product: Product, depth: int, stride: int, shared: th.Tensor, samples: th.Tensor, weights: Sequence[th.Tensor]
) -> th.Tensor:
    """Apply a tower with an output layer to ``[shared, sample]`` for N samples a row, without gradients.

    The shared part of the first layer is computed once. ``shared`` is [B, F], ``samples`` [N, B, A]; returns [N, B, O].
    """
    n_samples, n_rows, _ = samples.shape
    shared_weight, sample_weight = weights[0].split([shared.shape[1], samples.shape[2]], dim=1)
    sample_weight = sample_weight.t().contiguous()
    first = product(shared, shared_weight.contiguous(), weights[1])

    block_rows = max(_BLOCK_ELEMENTS // first.shape[1], 256)  # under 256 rows, BLAS spends its time packing weights
    columns = []
    for first_part, sample_part in zip(first.split(block_rows), samples.split(block_rows, dim=1), strict=True):
        blocks = []
        for block in sample_part.split(max(block_rows // len(first_part), 1)):
            z = (block @ sample_weight).add_(first_part).flatten(0, 1)
            x = _hidden_layers(product, depth, stride, _activate(z, weights[2:stride])[0], weights, first=1)
            blocks.append(F.linear(x, weights[-2], weights[-1]))
        columns.append(th.cat(blocks).view(n_samples, len(first_part), -1))
    return th.cat(columns, dim=1).view(n_samples, n_rows, -1)
