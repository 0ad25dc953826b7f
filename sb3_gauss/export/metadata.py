"""The metadata in an exported file: its tensors, the environment's spaces, and the versions that wrote it."""

import json
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.keys import join_keys
from sb3_gauss.storage.records import installed_versions

METADATA_NAME = "sb3_gauss.json"  # the key in ONNX, and the extra file in torch's formats
_PACKAGES = ("sb3-gauss", "stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy")


def metadata(graph: PolicyGraph) -> str:
    """Return strict JSON, which a parser in any language reads."""
    inputs, outputs = signature(graph)
    wrappers = graph.source.wrappers
    record = {
        "format": "sb3-gauss export",
        "version": 1,
        "observation_space": _describe(join_keys(graph.source.raw_spaces())),
        "action_space": _describe(graph.source.action_space),
        "inputs": inputs,
        "outputs": outputs,
        "wrappers_left_out": wrappers.left_out if wrappers.complete else None,
        "warnings": graph.source.caveats,
        "versions": installed_versions(*_PACKAGES),
    }
    return json.dumps(record, allow_nan=False)


def signature(graph: PolicyGraph) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the name, dtype and shape of each input, and of each output."""

    def batch_of(space: Any) -> dict[str, Any]:
        dtype = "float32" if graph.float32 and space.dtype == np.float64 else space.dtype.name
        return {"dtype": dtype, "shape": ["batch", *map(int, space.shape)]}

    state = []
    if graph.state_shape is not None:
        layers, width = graph.state_shape
        state = 2 * [{"dtype": "float32", "shape": [layers, "batch", width]}]
    inputs = [*map(batch_of, graph.source.raw_spaces().values()), *state]
    outputs = [batch_of(graph.source.action_space), *state]
    return (
        [{"name": name, **tensor} for name, tensor in zip(graph.input_names, inputs, strict=True)],
        [{"name": name, **tensor} for name, tensor in zip(graph.output_names, outputs, strict=True)],
    )


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, dict):
        return {"type": "Dict", "spaces": {key: _describe(part) for key, part in space.items()}}
    record = {"type": type(space).__name__, "dtype": space.dtype.name, "shape": list(map(int, space.shape))}
    if isinstance(space, spaces.Box):
        return record | {"low": _bound(space.low), "high": _bound(space.high)}
    return record | {name: np.asarray(getattr(space, name)).tolist() for name in ("n", "nvec") if hasattr(space, name)}


def _bound(bound: np.ndarray) -> Any:
    """Return a bound as JSON data: one number if all elements share it, as in an image, and null for infinity."""
    values = bound.astype(object)
    values[np.isinf(bound)] = None
    return values.flat[0] if len(np.unique(bound)) == 1 else values.tolist()
