"""The file formats: how each is written from a graph, and run again without it."""

import importlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.keys import join_keys

#: A graph's inputs or outputs, in the order of their names.
Arrays = list[np.ndarray]
Runner = Callable[[Arrays], Arrays]
ONNX_OPSET = 18


class Format(NamedTuple):
    """``serialize`` takes example inputs. ``open`` takes from the graph only the names of its inputs."""

    serialize: Callable[[PolicyGraph, Arrays], bytes]
    open: Callable[[Path, PolicyGraph], Runner]
    packages: tuple[str, ...] = ()


def format_for(path: Path) -> Format:
    """Return the format that the suffix names, once it is known that the export can go ahead."""
    if path.suffix not in _FORMATS:
        raise ValueError(f"The suffix of {path} names no format. Use .onnx, or .pt2 for torch.export.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of the file to write.")
    for package in _FORMATS[path.suffix].packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise ImportError(
                f"Writing {path.suffix} needs {package}. Install the extra: pip install 'sb3-gauss[export]'. "
                "A .pt2 file needs no extra."
            ) from error
    return _FORMATS[path.suffix]


def _arguments(graph: PolicyGraph, flat: list[Any]) -> tuple[Any, ...]:
    """Nest one item per input as ``forward`` takes them."""
    return join_keys(dict(zip(graph.keys, flat, strict=False))), *flat[len(graph.keys) :]


def _validates_distributions() -> bool:
    """Return torch's default for ``validate_args``, which has a setter and no getter."""
    try:
        th.distributions.Normal(0.0, -1.0)
    except ValueError:
        return True
    return False


@contextmanager
def _tracing(graph: PolicyGraph) -> Iterator[None]:
    """Mute torch's remarks on its own internals, and its checks of distributions, which branch on values."""
    validates, logger = _validates_distributions(), logging.getLogger("torch.onnx")
    level = logger.level
    th.distributions.Distribution.set_default_validate_args(False)
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), th.no_grad():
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
        th.distributions.Distribution.set_default_validate_args(validates)
        logger.setLevel(level)


def _trace(graph: PolicyGraph, inputs: Arrays) -> "th.export.ExportedProgram":
    batch = th.export.Dim("batch")
    axes = [0 if index < len(graph.keys) else 1 for index in range(len(inputs))]  # a state is [layers, batch, width]
    # Two rows, because torch takes a size of 1 for a constant.
    examples = [th.tensor(array.take([0, 1], axis)) for array, axis in zip(inputs, axes, strict=True)]
    shapes = _arguments(graph, [{axis: batch} for axis in axes])
    program = th.export.export(graph.eval(), _arguments(graph, examples), dynamic_shapes=shapes, strict=False)
    # A distribution computes more than its mode needs, some of it beyond ONNX (lgamma). Only torch's dtype
    # checks use that, and they are the calls without a result.
    for node in list(program.graph.nodes):
        if node.op == "call_function" and not node.users and node.meta.get("val") is None:
            program.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


def _serialize_pt2(graph: PolicyGraph, inputs: Arrays) -> bytes:
    file = io.BytesIO()
    with _tracing(graph):
        th.export.save(_trace(graph, inputs), file)
    return file.getvalue()


def _open_pt2(path: Path, graph: PolicyGraph) -> Runner:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")  # torch's loader, on its own buffer
        module = th.export.load(file).module()

    def run(inputs: Arrays) -> Arrays:
        outputs = module(*_arguments(graph, [th.tensor(array) for array in inputs]))
        return [output.numpy(force=True) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def _serialize_onnx(graph: PolicyGraph, inputs: Arrays) -> bytes:
    names: dict[str, Any] = dict(input_names=graph.input_names, output_names=graph.output_names)
    with _tracing(graph):
        traced = _trace(graph, inputs)
        program: Any = th.onnx.export(traced, dynamo=True, opset_version=ONNX_OPSET, verbose=False, **names)
    model, symbol = program.model_proto, str(program.model.graph.inputs[0].shape[0])
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param == symbol:
                axis.dim_param = "batch"
    return model.SerializeToString()  # one file, with the weights inside


def _open_onnx(path: Path, graph: PolicyGraph) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ValueError(f"ONNX Runtime cannot run this policy: {error}. Export it as .pt2.") from error
    return lambda inputs: session.run(graph.output_names, dict(zip(graph.input_names, inputs, strict=True)))


_FORMATS = {
    ".onnx": Format(_serialize_onnx, _open_onnx, ("onnx", "onnxscript", "onnxruntime")),
    ".pt2": Format(_serialize_pt2, _open_pt2),
}
