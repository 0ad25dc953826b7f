"""Write and run torch's own formats: a ``torch.export`` program, and TorchScript."""

import io
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch as th

from sb3_gauss.export.graph import Outputs, PolicyGraph
from sb3_gauss.export.metadata import METADATA_NAME, metadata
from sb3_gauss.export.tracing import Arrays, Runner, arguments, examples, export_program, tracing


def serialize_pt2(graph: PolicyGraph, inputs: Arrays) -> bytes:
    """Return the file of ``torch.export.save``."""
    file = io.BytesIO()
    with tracing(graph):
        th.export.save(export_program(graph, inputs), file, extra_files={METADATA_NAME: metadata(graph)})
    return file.getvalue()


def run_pt2(path: Path, graph: PolicyGraph) -> Runner:
    """Open the file as its user would."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")  # a warning from within torch.export.load
        return _on_arrays(th.export.load(file).module(), graph)


def serialize_torchscript(graph: PolicyGraph, inputs: Arrays) -> bytes:
    """Return the file of ``torch.jit.save``, without its debug records, which hold local paths."""
    saved, file = io.BytesIO(), io.BytesIO()
    with tracing(graph):
        export_program(graph, inputs)
        traced = th.jit.trace(graph, examples(graph, inputs), check_trace=False)
        # Freezing folds away the copies of constants to the CPU, which would defeat the loader's map_location.
        frozen = th.jit.freeze(traced, preserved_attrs=["training"], optimize_numerics=False)
        if graph.float32:
            _numbers_to_float32(frozen)
        th.jit.save(frozen, saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(file, "w") as new:
        for entry in old.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                new.writestr(zipfile.ZipInfo(entry.filename), old.read(entry))
        root = old.namelist()[0].partition("/")[0]
        new.writestr(zipfile.ZipInfo(f"{root}/extra/{METADATA_NAME}"), metadata(graph))
    return file.getvalue()


def run_torchscript(path: Path, graph: PolicyGraph) -> Runner:
    """Open the file as its user would."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load.* is deprecated")
        return _on_arrays(th.jit.load(file), graph)


def _numbers_to_float32(module: Any) -> None:
    """Convert constants to float32. The tracer stores a Python number, such as an image's divisor 255.0, as float64."""
    for node in module.graph.findAllNodes("prim::Constant"):
        if node.hasAttribute("value") and node.kindOf("value") == "t" and node.t("value").dtype == th.float64:
            node.t_("value", node.t("value").float())
            node.output().inferTypeFrom(node.t("value"))


def _on_arrays(module: Callable[..., Outputs], graph: PolicyGraph) -> Runner:
    def run(inputs: Arrays) -> Arrays:
        outputs = module(*arguments(graph, [th.tensor(array) for array in inputs]))
        return [output.numpy(force=True) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run
