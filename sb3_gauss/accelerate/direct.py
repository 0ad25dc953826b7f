"""Trace a function of tensors once, and call the compiled graph directly, without any of torch's guards."""

import gc
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch as th
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_gauss.accelerate.cache import load_code, remove_unfinished_builds, store_code
from sb3_gauss.accelerate.compiler import LOCK, inductor_options
from sb3_gauss.accelerate.validation import without_validation

Call = Callable[[list[th.Tensor]], Sequence[th.Tensor]]

_aten = th.ops.aten
_DRAWS = {
    _aten.randn.default: th.Tensor.normal_,
    _aten.randn_like.default: th.Tensor.normal_,
    _aten.rand.default: th.Tensor.uniform_,
    _aten.rand_like.default: th.Tensor.uniform_,
}
_OPTIONS = {
    "cpp_wrapper": True,  # one file to build instead of one for each kernel, and no Python between the kernels
    # The rest only shortens compiling.
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,
    "cpp.descriptive_names": False,
    "fx_graph_cache": False,
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "reorder_for_peak_memory": False,
}


class Graph:
    """The tensor operations of one call of ``function``, which maps tensors to a list of new tensors.

    Any other tensor that the function touches, such as a weight, is bound to the graph, which reads and writes it in
    place. Tracing changes none of them.

    :param inputs: contiguous examples. Later calls must have the same shapes and types, which is not checked
    :param announce: is called if the graph is not in the cache, before it is compiled
    """

    def __init__(
        self, function: Callable[..., list[th.Tensor]], inputs: list[th.Tensor], announce: Callable[[], None]
    ) -> None:
        inputs = [th.empty(x.shape, dtype=x.dtype) for x in inputs]
        with LOCK, without_validation(), _without_collector():
            module = _trace(function, inputs)
            self._bound = _bind_tensors(module)
            self._draws = _hoist_noise(module.graph)
            self._bound += [noise for _, noise in self._draws]
            for node in module.graph.nodes:
                node.meta.clear()  # the compiler would prefer these examples to ours, and they lack the new inputs
            module = th.fx.GraphModule({}, module.graph)
            with config.patch(inductor_options(th.device("cpu")) | _OPTIONS):
                self.key = _key(module, [*inputs, *self._bound])
                self._call = _load_or_compile(self.key, module, [*inputs, *self._bound], announce)

    def __call__(self, inputs: list[th.Tensor]) -> Sequence[th.Tensor]:
        for draw, noise in self._draws:
            draw(noise)
        return self._call(inputs + self._bound)


class _LeaveRealTensors(TorchDispatchMode):
    """Send each write to a fake view of its tensor. torch would really carry out arithmetic that has no fake operand."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and type(args[0]) in (th.Tensor, th.nn.Parameter):
            func(_aten.alias(args[0]), *args[1:], **kwargs or {})
            return args[0]
        return func(*args, **kwargs or {})


def _trace(function: Callable[..., list[th.Tensor]], inputs: list[th.Tensor]) -> th.fx.GraphModule:
    def harmless(*fakes: th.Tensor) -> list[th.Tensor]:
        with th.compiler._compile_session_context(), _LeaveRealTensors():
            return function(*fakes)

    return make_fx(harmless, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


@contextmanager
def _without_collector() -> Iterator[None]:
    """Pause Python's garbage collector, which would take a fifth of the compiler's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _new_input(graph: th.fx.Graph) -> th.fx.Node:
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        return graph.placeholder(f"bound_{len(graph.find_nodes(op='placeholder'))}")


def _bind_tensors(module: th.fx.GraphModule) -> list[th.Tensor]:
    """Turn the tensors that tracing has recorded as constants into further inputs, and return them."""
    graph, found = module.graph, {}
    for node in list(graph.find_nodes(op="get_attr")):
        tensor = getattr(module, node.target)
        if id(tensor) not in found:
            found[id(tensor)] = tensor.detach(), _new_input(graph)
        node.replace_all_uses_with(found[id(tensor)][1])
        graph.erase_node(node)
    tensors = [tensor for tensor, _ in found.values()]
    spans = sorted((tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors if tensor.numel())
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        raise NotImplementedError("two of the tensors share memory")
    return tensors


def _hoist_noise(graph: th.fx.Graph) -> list[tuple[Callable[[th.Tensor], Any], th.Tensor]]:
    """Turn the noise into further inputs. Return each with the method that draws it, in the uncompiled code's order.

    The compiler may reorder the draws or change their layout, and either would give other numbers.
    """
    nodes = [node for node in graph.nodes if th.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())]
    if not all(node.target in _DRAWS for node in nodes):  # such as a Beta's, which depends on the weights
        return []
    draws = []
    for node in nodes:
        like = node.meta["val"]
        draws.append((_DRAWS[node.target], th.empty_strided(like.shape, like.stride(), dtype=like.dtype)))
        node.replace_all_uses_with(_new_input(graph))
        graph.erase_node(node)
    return draws


def _key(module: th.fx.GraphModule, inputs: list[th.Tensor]) -> str:
    """Return a hash of everything that the generated code depends on."""
    settings = config.get_config_copy()
    settings["post_grad_custom_post_pass"] = settings["post_grad_custom_post_pass"].uuid()
    settings = {name: value for name, value in settings.items() if " at 0x" not in repr(value)}
    machine = th.__version__, th.version.git_version, th.backends.cpu.get_cpu_capability(), th.get_num_threads()
    layouts = [(x.shape, x.stride(), x.dtype) for x in inputs]
    found = module.code, layouts, settings, machine, th.are_deterministic_algorithms_enabled()
    return hashlib.sha256(repr(found).encode()).hexdigest()


def _load_or_compile(
    key: str, module: th.fx.GraphModule, inputs: list[th.Tensor], announce: Callable[[], None]
) -> Call:
    """Return the generated code's own entry point. The wrappers that torch puts around it cost more than a small graph.

    torch's cache would trace the graph a second time before it finds the code, so the code is stored under ``key``.
    """
    remove_unfinished_builds()
    if call := load_code(key):
        return call
    announce()
    return _compile(key, module, inputs)


def _compile(key: str, module: th.fx.GraphModule, inputs: list[th.Tensor]) -> Call:
    results = []

    def keep_result(graph: th.fx.GraphModule, examples: Sequence[Any], **kwargs: Any) -> Any:
        sizes = [
            (len(each.find_nodes(op="placeholder")), len(each.output_node().args[0])) for each in (graph.graph, own)
        ]
        results.append(compile_fx_inner(graph, examples, **kwargs))
        if sizes[0] != sizes[1] or results[0].constants:
            raise NotImplementedError("the compiled code needs torch's wrappers")
        return results[0]

    own = module.graph
    with th.no_grad():
        examples = [th.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in inputs]
        compile_fx(module, examples, inner_compile=keep_result)
    store_code(key, results[0].source_code)
    return results[0].current_callable
