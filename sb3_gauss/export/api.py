"""An export describes the source, traces it, writes a temporary file, checks that file, and renames it."""

import os
import warnings
from pathlib import Path
from typing import Literal

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.checks import check_bool
from sb3_gauss.export.check import check_file, probe_inputs
from sb3_gauss.export.float32 import to_float32
from sb3_gauss.export.formats import Format, format_for
from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.export.source import Source, from_archive, from_model
from sb3_gauss.storage.files import atomic_path


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    *,
    vec_normalize: VecNormalize | str | os.PathLike[str] | Literal[False] | None = None,
    image_layout: Literal["channels_last", "channels_first"] | None = None,
    opset: int | None = None,
    float32: bool = False,
) -> None:
    """Write a graph from a batch of raw observations to the actions of ``predict(deterministic=True)``.

    ``VecNormalize``, ``NormalizeObservation`` and ``RescaleAction`` are inside it. A warning names any other wrapper
    that may change observations or actions. The file is run against ``predict`` first, and ``path`` is left as it was
    if they differ by more than 1e-5 of an action's range. It holds the spaces, those wrappers and the packages'
    versions as JSON, under the name ``sb3_gauss.json``.

    An ONNX input or output whose name is a key of the observation gets a trailing underscore. In a ``SubprocVecEnv`` or
    an ``AsyncVectorEnv``, all wrappers of your own are named, because they are known only by name. Before torch 2.10, a
    ``.pt2`` program needs a Dict's keys in the space's order.

    :param model: a model of this package, of SB3, or ``RecurrentPPO``
    :param path: ends in ``.onnx``, which needs the extra ``export``; in ``.pt2``, for ``torch.export``; or in
        ``.pt``, for TorchScript
    :param vec_normalize: the run's ``VecNormalize``, or its file; by default the one around the model's environment.
        False says that the observations were not normalised
    :param image_layout: the layout of the images that the file takes; by default the environment's. A model needs it
        if it neither records that layout nor has an environment
    :param opset: the ONNX opset, from 11 to 23; by default 18. ONNX Runtime 1.17 runs 11 to 19. The file has the lowest
        IR version that its opset allows
    :param float32: use float32 in place of float64 throughout, including the observations and actions. A float64
        observation whose size is far above its spread then loses precision, and an action may exceed a float64 bound by
        a rounding error
    """
    file_format, float32 = format_for(Path(path), opset), check_bool("float32", float32)
    _export(from_model(model, vec_normalize, image_layout), Path(path), file_format, float32)


def export_archive(
    model_path: Path,
    out: Path,
    vec_normalize: Path | None = None,
    *,
    image_layout: str | None = None,
    opset: int | None = None,
    float32: bool = False,
) -> None:
    """Like :func:`export_policy`, but for a saved model of any algorithm. This is ``sb3-gauss export``.

    :param model_path: the archive. It is a pickle: open only one that you trust
    :param out: ends in ``.onnx``, ``.pt2`` or ``.pt``
    :param vec_normalize: the file of the run's statistics; by default that of the Zoo run which holds the archive
    :param image_layout: "channels_last" or "channels_first", for an archive that does not record it
    :param opset: the ONNX opset
    :param float32: use float32 in place of float64 throughout
    """
    file_format = format_for(Path(out), opset)
    _export(from_archive(model_path, vec_normalize, image_layout), Path(out), file_format, float32)


def _export(source: Source, path: Path, file_format: Format, float32: bool) -> None:
    for caveat in source.caveats:
        warnings.warn(caveat, stacklevel=3)
    graph = PolicyGraph(source, float32)
    inputs = probe_inputs(source, graph)
    if float32:
        inputs = [to_float32(array) for array in inputs]
    with atomic_path(path) as temporary:
        temporary.write_bytes(file_format.serialize(graph, inputs))
        check_file(file_format.open(temporary, graph), source, inputs)
