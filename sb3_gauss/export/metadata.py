"""The metadata in an exported file: its tensors, the environment's spaces, and the versions that wrote it."""

import json
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from gymnasium import spaces

from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.keys import join_keys
from sb3_gauss.storage.records import installed_versions

METADATA_NAME = "sb3_gauss.json"  # the key in ONNX, and the extra file in torch's formats


class TensorSpec(TypedDict):
    """An input or an output of the file. Its batch axis has the size "batch"."""

    name: str
    dtype: str
    shape: list[int | str]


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
        "versions": installed_versions(),
    }
    return json.dumps(record, allow_nan=False)


def signature(graph: PolicyGraph) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Describe each input, and each output."""

    def tensors(names: list[str], parts: Iterable[spaces.Space]) -> list[TensorSpec]:
        specs = []
        for name, space in zip(names, parts, strict=False):
            dtype = "float32" if graph.float32 and space.dtype == np.float64 else str(space.dtype)
            specs.append(TensorSpec(name=name, dtype=dtype, shape=["batch", *map(int, space.shape or ())]))
        if graph.state_shape is not None:  # the last two names are those of the LSTM's state
            layers, width = graph.state_shape
            specs += [TensorSpec(name=name, dtype="float32", shape=[layers, "batch", width]) for name in names[-2:]]
        return specs

    inputs = tensors(graph.input_names, graph.source.raw_spaces().values())
    return inputs, tensors(graph.output_names, [graph.source.action_space])


def _describe(space: spaces.Space | dict[str, spaces.Space]) -> dict[str, object]:
    if isinstance(space, dict):
        return {"type": "Dict", "spaces": {key: _describe(part) for key, part in space.items()}}
    shape = list(map(int, space.shape or ()))
    record: dict[str, object] = {"type": type(space).__name__, "dtype": str(space.dtype), "shape": shape}
    if isinstance(space, spaces.Box):
        return record | {"low": _bound(space.low), "high": _bound(space.high)}
    return record | {name: np.asarray(getattr(space, name)).tolist() for name in ("n", "nvec") if hasattr(space, name)}


def _bound(bound: np.ndarray) -> object:
    """Return a bound as JSON data: one number if all elements share it, as in an image, and null for infinity."""
    values = bound.astype(object)
    values[np.isinf(bound)] = None
    return values.flat[0] if len(np.unique(bound)) == 1 else values.tolist()
