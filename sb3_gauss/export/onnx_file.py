"""Write and run ONNX files. The ONNX packages are optional, so they are imported only where they are used."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th

from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.export.metadata import METADATA_NAME, TensorSpec, metadata, signature
from sb3_gauss.export.tracing import Arrays, Runner, examples, export_program, tracing

if TYPE_CHECKING:
    import onnx

OPSETS = range(11, 24)
DEFAULT_OPSET = 18  # the oldest that torch writes from a torch.export program


def serialize_onnx(graph: PolicyGraph, inputs: Arrays, opset: int) -> bytes:
    """Return one file, with the weights inside."""
    import onnx

    options: dict[str, Any] = dict(input_names=graph.input_names, output_names=graph.output_names, opset_version=opset)
    tensors_in, tensors_out = signature(graph)
    with tracing(graph):
        program = export_program(graph, inputs)
        if opset >= DEFAULT_OPSET:
            exported = th.onnx.export(program, dynamo=True, verbose=False, **options)
            assert exported is not None
            model = exported.model_proto
        else:  # ONNX's version converter cannot lower LayerNormalization or Split, so torch's older exporter writes it
            file: Any = io.BytesIO()
            axes = {tensor["name"]: {tensor["shape"].index("batch"): "batch"} for tensor in tensors_in}
            # Without this, torch would take a Dict observation in the last position for keyword arguments.
            no_keywords: dict[str, th.Tensor] = {}
            example = (*examples(graph, inputs), no_keywords)
            th.onnx.export(graph, example, file, dynamo=False, dynamic_axes=axes, **options)
            model = onnx.load_from_string(file.getvalue())
    if [entry.version for entry in model.opset_import if not entry.domain] != [opset]:  # torch only logs this failure
        raise ValueError(f"torch cannot write this policy in opset {opset}. Use the default, {DEFAULT_OPSET}.")
    _declare(model.graph, tensors_in, tensors_out)
    _clear_annotations(model)
    onnx.helper.set_model_props(model, {METADATA_NAME: metadata(graph)})
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model.SerializeToString()


def run_onnx(path: Path, graph: PolicyGraph) -> Runner:
    """Open the file in ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ValueError(
            f"ONNX Runtime cannot run this policy: {error}. Try float32 or another opset, or export it as .pt2."
        ) from error
    return lambda inputs: session.run(graph.output_names, dict(zip(graph.input_names, inputs, strict=True)))


def _declare(onnx_graph: "onnx.GraphProto", inputs: list[TensorSpec], outputs: list[TensorSpec]) -> None:
    """Declare the documented inputs and outputs. torch names the batch axis itself, and may drop unused inputs."""
    from onnx.helper import make_tensor_value_info, np_dtype_to_tensor_dtype

    symbols = {axis.dim_param for value in onnx_graph.input for axis in value.type.tensor_type.shape.dim} - {""}
    for value in onnx_graph.value_info:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in symbols:
                axis.dim_param = "batch"
    for values, tensors in ((onnx_graph.input, inputs), (onnx_graph.output, outputs)):
        del values[:]
        for tensor in tensors:
            dtype = np_dtype_to_tensor_dtype(np.dtype(tensor["dtype"]))
            values.append(make_tensor_value_info(tensor["name"], dtype, tensor["shape"]))


def _clear_annotations(message: Any) -> None:
    """Remove torch's notes on each node and value. They hold local paths, and need IR version 10."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                _clear_annotations(child)
