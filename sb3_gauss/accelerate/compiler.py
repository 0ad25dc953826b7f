"""Hand a function of tensors to ``torch.compile`` as one graph, without touching torch's global settings."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch as th
from torch._dynamo import config, exc
from torch._inductor.compile_fx import compile_fx
from torch.compiler import set_stance
from torch.utils._pytree import tree_flatten

from sb3_gauss.accelerate.cache import remove_unfinished_builds
from sb3_gauss.accelerate.graphs import VERSIONS
from sb3_gauss.accelerate.hardware import prefers_onednn
from sb3_gauss.accelerate.rewrites import CpuRewrites
from sb3_gauss.accelerate.settings import LOCK, without_validation

_TRACING = dict(
    trace_autograd_ops=True,  # the backward pass belongs to the same graph
    skip_nnmodule_hook_guards=False,  # notice a hook that is added later
    accumulated_recompile_limit=sys.maxsize,  # it counts the steps of all models, of which a search makes hundreds
)


def explain(error: Exception) -> str | None:
    """Return a one-line reason why compiling has failed, or None if it only had to be repeated too often."""
    if isinstance(error, exc.FailOnRecompileLimitHit):
        return None
    if isinstance(error, exc.BackendCompilerFailed):
        error = error.inner_exception
    frames = getattr(error, "real_stack", None)
    where = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    first_line = str(error).strip().partition("\n")[0]
    return f"torch cannot compile the step ({type(error).__name__}: {first_line.rstrip('.')}{where})"


def inductor_options(device: th.device, cuda_graphs: bool = False) -> dict[str, Any]:
    """Return the settings of torch's code generator."""
    options: dict[str, Any] = {
        "fallback_random": True,  # draw the same random numbers as uncompiled code
        "size_asserts": False,  # the shapes have been checked already
    }
    if device.type == "cuda":
        options["triton.cudagraphs"] = cuda_graphs
    else:
        options["post_grad_custom_post_pass"] = CpuRewrites(prefers_onednn() and bool(th.backends.mkldnn.enabled))
    return options


def compile_step(
    function: Callable[..., Any], device: th.device, announce: Callable[[], None], cuda_graphs: bool = False
) -> Callable[..., Any]:
    """Return ``function`` compiled. It compiles at its first call, and again when something that it read has changed.

    The result takes an additional first argument, which says whether to check for such a change.
    """
    options = inductor_options(device, cuda_graphs)

    def backend(graph: th.fx.GraphModule, inputs: list[Any]) -> Any:
        announce()
        remove_unfinished_builds()
        return compile_fx(graph, inputs, config_patches=options)

    with without_validation():
        compiled = th.compile(  # type: ignore[call-overload]  # its overloads omit the last two
            function,
            backend=backend,
            fullgraph=True,
            dynamic=False,
            recompile_limit=VERSIONS,
            isolate_recompiles=True,  # each model in the process has its own limit
        )

    def call(checked: bool, *args: Any) -> Any:
        settings = partial(config.patch, _TRACING) if checked else partial(set_stance, skip_guard_eval_unsafe=True)
        with LOCK, settings(), without_validation():
            if not (cuda_graphs and device.type == "cuda"):
                return compiled(*args)
            th.compiler.cudagraph_mark_step_begin()
            return _copied(compiled(*args))

    return call


def _copied(outputs: Any) -> Any:
    """Return copies of a CUDA graph's outputs, which its next replay overwrites."""
    leaves, structure = tree_flatten(outputs)
    copies = iter(th._foreach_mul([leaf for leaf in leaves if isinstance(leaf, th.Tensor)], 1))
    return structure.unflatten([next(copies) if isinstance(leaf, th.Tensor) else leaf for leaf in leaves])
