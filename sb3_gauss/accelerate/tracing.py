"""Record the tensor operations of a function as a graph, and replay those where no code can be generated for them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_gauss.accelerate.settings import LOCK, without_validation
from sb3_gauss.networks.modes import tracing

#: Maps the tensors that a graph was traced with, or others of their shapes and types, to its results.
Call = Callable[[list[th.Tensor]], Sequence[th.Tensor]]


class _LeaveRealTensors(TorchDispatchMode):
    """Send each write to a fake view of its tensor. torch would really carry out arithmetic with no fake operand."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and type(args[0]) in (th.Tensor, th.nn.Parameter):
            func(th.ops.aten.alias(args[0]), *args[1:], **kwargs or {})
            return args[0]
        return func(*args, **kwargs or {})


def trace(function: Callable[..., list[th.Tensor]], inputs: list[th.Tensor]) -> tuple[th.fx.Graph, list[th.Tensor]]:
    """Return the graph of ``function(*inputs)``, without computing or changing any tensor.

    Each other tensor that the function touches, such as a weight, becomes a further input. Those are returned too.
    """

    def harmless(*fakes: th.Tensor) -> list[th.Tensor]:
        with tracing(), _LeaveRealTensors():
            return function(*fakes)

    with LOCK, without_validation():
        module = make_fx(harmless, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    graph, bound = module.graph, {}
    for node in list(graph.find_nodes(op="get_attr")):
        tensor = getattr(module, node.target)
        if id(tensor) not in bound:
            bound[id(tensor)] = tensor.detach(), add_input(graph)
        node.replace_all_uses_with(bound[id(tensor)][1])
        graph.erase_node(node)
    return graph, [tensor for tensor, _ in bound.values()]


def add_input(graph: th.fx.Graph) -> th.fx.Node:
    """Append an input to ``graph``, and return it."""
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        return graph.placeholder(f"bound_{len(graph.find_nodes(op='placeholder'))}")


def replay(graph: th.fx.Graph, bound: list[th.Tensor]) -> Call:
    """Return a function that calls torch's operations one by one, which saves the time of the modules and autograd."""
    known = dict(zip(graph.find_nodes(op="placeholder")[-len(bound) :], bound, strict=True))
    for node in list(graph.nodes):
        if node.target in (th.ops.aten.detach.default, th.ops.aten.alias.default):
            node.replace_all_uses_with(node.args[0])
        elif node.target is th.ops.aten.t.default and node.args[0] in known:  # a view of a weight stays valid
            transposed = add_input(graph)
            known[transposed] = known[node.args[0]].t()
            node.replace_all_uses_with(transposed)
    graph.eliminate_dead_code()
    forward, bound = th.fx.GraphModule({}, graph).forward, list(known.values())
    return lambda inputs: forward(*inputs, *bound)
