"""Choose the file format, and refuse what cannot be written before any work starts."""

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch as th

from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.export.onnx_file import DEFAULT_OPSET, OPSETS, run_onnx, serialize_onnx
from sb3_gauss.export.torch_files import run_pt2, run_torchscript, serialize_pt2, serialize_torchscript
from sb3_gauss.export.tracing import Arrays, Runner


class Format(NamedTuple):
    """A file format. ``serialize`` traces a graph on example inputs; ``open`` loads a file and returns its runner."""

    serialize: Callable[[PolicyGraph, Arrays], bytes]
    open: Callable[[Path, PolicyGraph], Runner]


_TORCH_FORMATS = {".pt2": Format(serialize_pt2, run_pt2), ".pt": Format(serialize_torchscript, run_torchscript)}


def format_for(path: Path, opset: int | None) -> Format:
    """Return the format that the suffix names, after checking the path, the opset and the needed packages."""
    if path.suffix not in (".onnx", *_TORCH_FORMATS):
        raise ValueError(
            f"The suffix of {path} names no format. Use .onnx, .pt2 for torch.export, or .pt for TorchScript."
        )
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of the file to write.")
    if path.suffix == ".onnx":
        return _onnx_format(DEFAULT_OPSET if opset is None else opset)
    if opset is not None:
        raise ValueError(f"An opset belongs to ONNX, and {path} is not ONNX. Leave it out, or use the suffix .onnx.")
    return _TORCH_FORMATS[path.suffix]


def _onnx_format(opset: int) -> Format:
    if opset not in OPSETS:
        raise ValueError(f"opset={opset!r} is not valid. Use a whole number from {OPSETS[0]} to {OPSETS[-1]}.")
    if th.__version__ < "2.10":  # torch compares this string as a version
        raise ImportError(
            f"Writing .onnx needs torch 2.10 or newer, and this is {th.__version__}. Upgrade torch, or write a .pt2 "
            "or .pt file."
        )
    for package in ("onnx", "onnxscript", "onnxruntime"):
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise ImportError(
                f"Writing .onnx needs {package}. Run: pip install onnx onnxscript onnxruntime, or in a clone of "
                "sb3-gauss: pip install '.[export]'. A .pt2 or .pt file needs neither."
            ) from error
    return Format(partial(serialize_onnx, opset=int(opset)), run_onnx)
