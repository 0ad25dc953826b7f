"""Record a graph with torch's two tracers: ``torch.export``, and the older one of TorchScript."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th

from sb3_gauss.accelerate.settings import without_validation
from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.keys import join_keys

#: A graph's inputs or outputs, in the order of their names.
Arrays = list[np.ndarray]
#: An opened file, as a function from its inputs to its outputs.
Runner = Callable[[Arrays], Arrays]


def arguments(graph: PolicyGraph, flat: list[Any]) -> tuple[Any, ...]:
    """Nest one item per input as ``forward`` takes them."""
    return join_keys(dict(zip(graph.keys, flat, strict=False))), *flat[len(graph.keys) :]


def examples(graph: PolicyGraph, inputs: Arrays) -> tuple[Any, ...]:
    """Return the arguments to trace with. They have two rows, because torch takes a size of 1 for a constant."""
    axes = _batch_axes(graph)
    return arguments(graph, [th.tensor(array.take([0, 1], axis)) for array, axis in zip(inputs, axes, strict=True)])


@contextmanager
def tracing(graph: PolicyGraph) -> Iterator[None]:
    """Silence torch's warnings and turn a tracing failure into a ``ValueError``."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), th.no_grad(), without_validation():
            warnings.simplefilter("ignore")
            yield
    except (RuntimeError, TypeError, AssertionError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:  # the outer ones only say which stage failed
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise ValueError(
            f"torch cannot export this {type(graph.source.policy).__name__}: {reason}\nA custom extractor, family or "
            "policy must use torch operations only, with no branch on a tensor's value or on the batch size."
        ) from error
    finally:
        logger.setLevel(level)


def export_program(graph: PolicyGraph, inputs: Arrays) -> "th.export.ExportedProgram":
    """Trace with ``torch.export``, and remove what the outputs do not need. Call this within :func:`tracing`.

    Every format calls this first. It rejects a branch on tensor values, of which TorchScript's tracer would silently
    keep one side.
    """
    batch = th.export.Dim("batch")
    shapes = arguments(graph, [{axis: batch} for axis in _batch_axes(graph)])
    program = th.export.export(graph.eval(), examples(graph, inputs), dynamic_shapes=shapes, strict=False)
    # A distribution computes more than its mode needs, including operations that ONNX lacks, such as lgamma. Only
    # torch's dtype assertions keep those nodes alive. Remove the assertions, which are the calls without a result, so
    # that dead-code elimination removes the rest.
    for node in list(program.graph.nodes):
        if node.op == "call_function" and not node.users and node.meta.get("val") is None:
            program.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, th.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it holds local paths
            if graph.float32 and getattr(node.meta.get("val"), "dtype", None) == th.float64:
                raise ValueError(
                    f"A part of this {type(graph.source.policy).__name__} holds a float64 tensor that cannot be "
                    "converted to float32. Register it as a buffer, or make it with torch.tensor."
                )
    return program


def _batch_axes(graph: PolicyGraph) -> list[int]:
    """Return the batch axis of each input: 0 for an observation, and 1 for an LSTM state, [layers, batch, width]."""
    return [0 if index < len(graph.keys) else 1 for index in range(len(graph.input_names))]
