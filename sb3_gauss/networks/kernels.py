"""The tuned CPU path behind ReLU towers. ``Tower`` falls back to plain autograd, the tests' reference."""

import functools
from collections.abc import Sequence
from typing import Any

import torch as th

from sb3_gauss.networks.products import Product, bfloat16_product, float32_product, has_operator

Weights = Sequence[th.Tensor]
Tape = list[th.Tensor]

MIN_ROWS = 16  # fewer are a rollout's step, where there is nothing to gain
_BLOCK_ELEMENTS = 256 * 256  # a block's input and output then stay in the L2 cache
_EPS = 1e-5  # nn.LayerNorm's
_aten = th.ops.aten


@functools.cache
def is_available() -> bool:
    """Tell whether this version of torch has the operators that the hand-written backward calls."""
    needed = ("threshold_backward", "native_layer_norm", "native_layer_norm_backward")
    return all(has_operator("aten", name) for name in needed)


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


def has_gradient_hooks(weights: Weights) -> bool:
    """Tell whether a weight has a hook, which only autograd calls."""
    return any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights)


class Kernel:
    """The forward and the hand-written backward of a ReLU tower with ``depth`` hidden layers.

    ``weights`` holds, for each of them, the Linear's weight and bias and then the LayerNorm's if there is one. Two more
    are the output layer's.
    """

    def __init__(self, depth: int, layer_norm: bool, bfloat16: bool) -> None:
        self.product: Product = bfloat16_product if bfloat16 else float32_product
        self.stride = 4 if layer_norm else 2
        self.starts = range(0, depth * self.stride, self.stride)  # of each hidden layer in `weights`

    def _activate(self, z: th.Tensor, weights: Weights, start: int, tape: Tape | None = None) -> th.Tensor:
        if self.stride == 2:
            return z.relu_()
        y, mean, inverse_std = th.native_layer_norm(z, z.shape[1:], weights[start + 2], weights[start + 3], _EPS)
        if tape is not None:
            tape += z, mean, inverse_std
        return y.relu_()

    def forward(self, x: th.Tensor, weights: Weights, tape: Tape | None = None, first: int = 0) -> th.Tensor:
        """Apply the layers from ``first`` on, without a graph. ``tape`` collects what ``backward`` needs."""
        for i in self.starts[first:]:
            if tape is not None:
                tape.append(x)
            x = self._activate(self.product(x, weights[i].t(), weights[i + 1]), weights, i, tape)
        if tape is not None:
            tape.append(x)
        return float32_product(x, weights[-2].t(), weights[-1]) if len(weights) > self.starts.stop else x

    def backward(
        self, grad: th.Tensor, weights: Weights, tape: Tape, to_input: bool, to_weights: bool
    ) -> tuple[th.Tensor | None, list[Any]]:
        """Return the gradients of the input and of the weights, or None for those not asked for. Empties ``tape``."""
        grads: list[th.Tensor | None] = [None] * len(weights)
        y = tape.pop()
        if len(weights) > self.starts.stop:
            if to_weights:
                grads[-2:] = th.mm(grad.t(), y), grad.sum(0)
            grad = grad * weights[-2] if grad.shape[1] == 1 else th.mm(grad, weights[-2])
        else:
            grad = grad.clone(memory_format=th.contiguous_format)  # it is overwritten below

        for i in reversed(self.starts):
            _aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad)
            if self.stride == 4:
                inverse_std, mean, z = tape.pop(), tape.pop(), tape.pop()
                grad, grads[i + 2], grads[i + 3] = _aten.native_layer_norm_backward.default(
                    grad, z, z.shape[1:], mean, inverse_std, *weights[i + 2 : i + 4], (True, to_weights, to_weights)
                )
            y = tape.pop()  # this layer's input
            if to_weights:
                grads[i : i + 2] = self.product(grad.t(), y, None), grad.sum(0)
            if i > 0 or to_input:
                grad = self.product(grad, weights[i], None)
        return grad if to_input else None, grads

    def __call__(self, x: th.Tensor, weights: Weights) -> th.Tensor:
        return ReluTower.apply(self, x, *weights) if th.is_grad_enabled() else self.forward(x, weights)

    def regress(self, x: th.Tensor, weights: Weights, targets: th.Tensor) -> th.Tensor:
        """Return the mean squared error and set the weights' gradients, while the activations are still in cache."""
        tape: Tape = []
        error = self.forward(x, weights, tape).sub_(targets)
        _, grads = self.backward(error * (2 / error.numel()), weights, tape, to_input=False, to_weights=True)
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad if weight.requires_grad else None
        return error.square_().mean()

    def over_samples(self, shared: th.Tensor, samples: th.Tensor, weights: Weights) -> th.Tensor:
        """Apply the tower to ``shared`` [B, F] joined with each of ``samples`` [N, B, A]. Returns [N, B, outputs].

        The shared part of the first layer is computed once, and the rest in blocks that fit the cache.
        """
        shared_weight, sample_weight = weights[0].split([shared.shape[1], samples.shape[2]], dim=1)
        sample_weight = sample_weight.t().contiguous()
        first = self.product(shared, shared_weight.contiguous().t(), weights[1])

        block_rows = max(_BLOCK_ELEMENTS // first.shape[1], 256)  # under 256 rows, BLAS spends its time packing weights
        columns = []
        for first_part, sample_part in zip(first.split(block_rows), samples.split(block_rows, dim=1), strict=True):
            rows = len(first_part)
            samples_a_block = min(block_rows // rows, len(samples))
            repeated = first_part.repeat(samples_a_block, 1) if samples_a_block > 1 else first_part
            outputs = []
            for block in sample_part.flatten(0, 1).split(samples_a_block * rows):
                z = th.addmm(repeated if len(block) == len(repeated) else repeated[: len(block)], block, sample_weight)
                outputs.append(self.forward(self._activate(z, weights, 0), weights, first=1))
            columns.append(th.cat(outputs).view(len(samples), rows, -1))
        return th.cat(columns, dim=1)


class ReluTower(th.autograd.Function):
    """A whole tower as one node of the graph."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, x: th.Tensor, *weights: th.Tensor) -> th.Tensor:
        tape: Tape = []
        output = kernel.forward(x, weights, tape)
        ctx.kernel, ctx.n_weights = kernel, len(weights)
        ctx.save_for_backward(*weights, *tape)
        return output

    @staticmethod
    @th.autograd.function.once_differentiable
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor | None, ...]:
        saved, (_, to_input, *to_weights) = ctx.saved_tensors, ctx.needs_input_grad
        weights, tape = saved[: ctx.n_weights], list(saved[ctx.n_weights :])
        input_grad, grads = ctx.kernel.backward(grad, weights, tape, to_input, any(to_weights))
        return None, input_grad, *grads
