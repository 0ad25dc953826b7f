"""Hand a function of tensors to ``torch.compile`` as one graph, without touching torch's global settings."""

import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch as th
from torch._dynamo import config, exc
from torch._inductor import exc as inductor_exc
from torch._inductor.compile_fx import compile_fx
from torch._inductor.cpp_builder import get_cpp_compiler
from torch.compiler import set_stance
from torch.distributions import Distribution
from torch.utils._pytree import tree_flatten

from sb3_gauss.accelerate.hardware import prefers_onednn
from sb3_gauss.accelerate.rewrites import CpuRewrites

FAILURES = (exc.TorchDynamoException, exc.FailOnRecompileLimitHit)
_lock = threading.RLock()  # a call patches global settings, so models in several threads must take turns
_TRACING = dict(
    trace_autograd_ops=True,  # the backward pass belongs to the same graph
    skip_nnmodule_hook_guards=False,  # notice a hook that is added later
    recompile_limit=4,
)


def obstacle(device: th.device) -> str | None:
    """Return the reason why this machine cannot compile for ``device``, or None if it can."""
    if not hasattr(config, "trace_autograd_ops"):
        return f"torch {th.__version__} cannot trace a backward pass (upgrade torch)"
    if device.type not in ("cpu", "cuda"):
        return f"the device {device.type!r} is not supported"
    try:
        get_cpp_compiler()
    except (inductor_exc.InvalidCxxCompiler, RuntimeError):
        return "there is no C++ compiler (install one, such as g++, or name it in the variable CXX)"
    return None


def explain(error: Exception) -> str:
    """Return a one-line reason why compiling has failed."""
    if isinstance(error, exc.FailOnRecompileLimitHit):
        return "a Python value that the step reads, such as an argument or a counter in a hook, keeps changing"
    if isinstance(error, exc.BackendCompilerFailed):
        error = error.inner_exception
    frames = getattr(error, "real_stack", None)
    where = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    first_line = str(error).strip().partition("\n")[0]
    return f"torch cannot compile the step ({type(error).__name__}: {first_line.rstrip('.')}{where})"


def compile_step(function: Any, device: th.device, announce: Callable[[], None]) -> Callable[..., Any]:
    """Return ``function`` compiled. It compiles at its first call, and again when something that it read has changed.

    The result takes an additional first argument, which says whether to check for such a change.
    """
    options: dict[str, Any] = {
        "fallback_random": True,  # draw the same random numbers as uncompiled code
        "size_asserts": False,  # the guards have checked the shapes already
    }
    if device.type == "cuda":
        options["triton.cudagraphs"] = True
    else:
        options["post_grad_custom_post_pass"] = CpuRewrites(prefers_onednn() and bool(th.backends.mkldnn.enabled))

    def backend(graph: th.fx.GraphModule, inputs: list[Any]) -> Any:
        announce()
        return compile_fx(graph, inputs, config_patches=options)

    # torch limits the recompilations of each code object. A copy gives each model in the process its own limit.
    private = types.FunctionType(function.__code__.replace(), function.__globals__)
    with _without_validation():
        compiled = th.compile(private, backend=backend, fullgraph=True, dynamic=False)

    def call(checked: bool, *args: Any) -> Any:
        settings = partial(config.patch, _TRACING) if checked else partial(set_stance, skip_guard_eval_unsafe=True)
        with _lock, settings(), _without_validation():
            if device.type != "cuda":
                return compiled(*args)
            th.compiler.cudagraph_mark_step_begin()
            return _copied(compiled(*args))

    return call


def _copied(outputs: Any) -> Any:
    """Return copies of a CUDA graph's outputs, which its next replay overwrites."""
    leaves, structure = tree_flatten(outputs)
    copies = iter(th._foreach_mul([leaf for leaf in leaves if isinstance(leaf, th.Tensor)], 1))
    return structure.unflatten([next(copies) if isinstance(leaf, th.Tensor) else leaf for leaf in leaves])


@contextmanager
def _without_validation() -> Iterator[None]:
    """Turn off the argument checks of torch's distributions, which cannot run in a graph, and restore them afterwards.

    ``torch.compile`` by itself would turn them off for the whole process.
    """
    before, Distribution._validate_args = Distribution._validate_args, False
    try:
        yield
    finally:
        Distribution._validate_args = before
