"""Generate code for a traced graph, and call it directly, without any of torch's guards or wrappers."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch as th
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner

from sb3_gauss.accelerate.cache import load_code, remove_unfinished_builds, store_code
from sb3_gauss.accelerate.compiler import inductor_options
from sb3_gauss.accelerate.settings import LOCK, without_warnings_of
from sb3_gauss.accelerate.tracing import Call, add_input

_aten = th.ops.aten
_DRAWS: dict[Any, Callable[[th.Tensor], Any]] = {
    _aten.randn.default: th.Tensor.normal_,
    _aten.randn_like.default: th.Tensor.normal_,
    _aten.rand.default: th.Tensor.uniform_,
    _aten.rand_like.default: th.Tensor.uniform_,
}
_OPTIONS = {
    "cpp_wrapper": True,  # one file to build instead of one for each kernel, and no Python between the kernels
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
    # The rest only shortens compiling.
    "compile_threads": 1,
    "cpp_wrapper_build_separate": True,  # optimising that one long function fully would take 10 seconds
    "cpp_cache_precompile_headers": False,
    "aot_inductor.enable_line_tables": False,
    "cpp.vec_isa_ok": True,
    "cpp.descriptive_names": False,
    "fx_graph_cache": False,
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "reorder_for_peak_memory": False,
}


def generate(graph: th.fx.Graph, inputs: list[th.Tensor], bound: list[th.Tensor], announce: Callable[[], None]) -> Call:
    """Return compiled code for ``graph``, which reads and writes the ``bound`` tensors in place.

    :param inputs: contiguous examples. Later ones must have the same shapes and types, which is not checked
    :param announce: is called if the code is not in the cache, before it is compiled
    """
    spans = sorted((tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in bound if tensor.numel())
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        raise NotImplementedError("two of the tensors share memory")
    draws = _hoist_noise(graph)
    bound = bound + [noise for _, noise in draws]
    for node in graph.nodes:
        node.meta.clear()  # the compiler would prefer these examples to ours, and they lack the bound tensors
    module = th.fx.GraphModule({}, graph)
    with LOCK, config.patch(inductor_options(th.device("cpu")) | _OPTIONS):
        remove_unfinished_builds()
        key = _key(module, inputs + bound)
        code = load_code(key)  # torch's own cache would trace the graph twice more before it finds the code
        if code is None:
            announce()
            code = _compile(key, module, inputs + bound)

    def call(tensors: list[th.Tensor]) -> Sequence[th.Tensor]:
        for draw, noise in draws:
            draw(noise)
        return code(tensors + bound)

    return call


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
        node.replace_all_uses_with(add_input(graph))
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


def _signature(module: th.fx.GraphModule) -> tuple[int, int]:
    return len(module.graph.find_nodes(op="placeholder")), len(module.graph.output_node().all_input_nodes)


def _compile(key: str, module: th.fx.GraphModule, inputs: list[th.Tensor]) -> Call:
    """Return the generated code's own entry point. The wrappers that torch puts around it cost more than an action."""
    results: list[Any] = []
    signature = _signature(module)

    def keep_result(prepared: th.fx.GraphModule, examples: Sequence[Any], **kwargs: Any) -> Any:
        is_same = _signature(prepared) == signature
        results.append(compile_fx_inner(prepared, examples, **kwargs))
        if not is_same or results[0].constants:
            raise NotImplementedError("the compiled code needs torch's wrappers")
        return results[0]

    with th.no_grad(), without_warnings_of("torch._inductor.ir"):  # it reports each rare operator that it calls by name
        examples = [th.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in inputs]
        compile_fx(module, examples, inner_compile=keep_result)
    store_code(key, results[0].source_code)
    return results[0].current_callable
