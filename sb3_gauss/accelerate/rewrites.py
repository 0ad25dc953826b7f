"""Give some operations of a compiled graph a form that is faster on a CPU. The choices depend on shapes alone."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.pattern_matcher import CallFunctionVarArgs

_ONEDNN_WORK = 10**6  # oneDNN's set-up costs more than it saves on a product with fewer multiplications
_LARGE = 128
_NARROW = 32  # columns of a result
_BLOCK = 8  # rows

# Inductor cannot lower oneDNN's own operator, so it is wrapped in one that Inductor simply calls.
_library = th.library.Library("sb3_gauss", "DEF")
_library.define("matmul(Tensor a, Tensor b) -> Tensor")
_library.impl("matmul", lambda a, b: th.ops.mkldnn._linear_pointwise.default(a, b.t(), None, "none", [], ""), "CPU")
_library.impl("matmul", lambda a, b: a.new_empty(a.shape[0], b.shape[1]), "Meta")


def _sum_of_rows(x: th.Tensor) -> th.Tensor:
    """Sum in blocks. Inductor would walk down each column of the whole matrix, and miss the cache."""
    if x.dim() == 2 and min(x.shape) >= _LARGE and x.shape[0] % _BLOCK == 0:
        x = x.unflatten(0, (-1, _BLOCK)).sum(1)
    return x.sum(0, keepdim=True)


def _stored_rsqrt(x: th.Tensor) -> th.Tensor:
    """Store the scale of a normalising layer. Inductor would take the root again for each element that it scales."""
    root = x.rsqrt()
    return force_stride_order(root, root.stride())


def _matmul(a: th.Tensor, b: th.Tensor, onednn: bool) -> th.Tensor:
    (rows, inner), columns = a.shape, b.shape[1]
    if rows == 1:  # as element-wise work, a product with a vector fuses with its neighbours
        return _sum_of_rows(a.t() * b)
    if 1 in (inner, columns):
        return (a.unsqueeze(2) * b.unsqueeze(0)).sum(1)
    if onednn and rows * inner * columns >= _ONEDNN_WORK:
        return th.ops.sb3_gauss.matmul(a, b)
    if columns < _NARROW <= rows and rows * inner >= _LARGE**2:  # BLAS is twice as fast with the long side last
        return (b.t() @ a.t()).t().contiguous()
    return a @ b


class CpuRewrites(CustomGraphPass):
    """A pass of Inductor's over the graph of a training step.

    :param onednn: send large products to oneDNN, for a CPU on which it beats MKL
    """

    def __init__(self, onednn: bool) -> None:
        self.onednn = onednn

    def __call__(self, graph: th.fx.Graph) -> None:
        def rewrite(operator: Any, form: Callable[..., th.Tensor], where: Callable[..., bool] = bool) -> None:
            for node in graph.find_nodes(op="call_function", target=operator):
                if not node.kwargs and node.meta["val"].dtype == th.float32 and where(node.args):
                    match: Any = CallFunctionVarArgs(operator).match(node)
                    match.replace_by_example(form, [arg for arg in node.args if isinstance(arg, th.fx.Node)])

        aten = th.ops.aten
        rewrite(aten.rsqrt.default, _stored_rsqrt)
        rewrite(aten.sum.dim_IntList, _sum_of_rows, lambda args: args[1:] == ([0], True))
        rewrite(aten.sum.dim_IntList, lambda x: _sum_of_rows(x).squeeze(0), lambda args: args[1:] == ([0],))
        rewrite(aten.mm.default, lambda a, b: _matmul(a, b, self.onednn))
        # BLAS would first copy the bias into every row. A separate sum fuses with what follows.
        rewrite(aten.addmm.default, lambda bias, a, b: _matmul(a, b, self.onednn) + bias)

    def uuid(self) -> bytes:
        """Return the key of this pass in torch's cache of compiled graphs."""
        return get_hash_for_files((__file__,), extra=str(self.onednn))
