"""The steps of an export: describe the source, trace it, write it beside the target, check it, and rename it."""

import os
import warnings
from pathlib import Path
from typing import Literal

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.export.check import check_file, probe_inputs
from sb3_gauss.export.formats import Format, format_for
from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.export.source import Source, from_archive, from_model
from sb3_gauss.storage.files import atomic_path


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    *,
    vec_normalize: VecNormalize | str | os.PathLike[str] | Literal[False] | None = None,
) -> None:
    """Write a graph from a batch of raw observations to the actions of ``predict(deterministic=True)``.

    Normalisation is inside it; frame stacking and action wrappers are not, and cause a warning. The file is run
    against ``predict`` first, and ``path`` is left as it was if they differ by more than 1e-5 of an action's range.

    :param model: a model of this package, of SB3, or ``RecurrentPPO``
    :param path: ends in ``.onnx``, which needs the extra ``export``, or in ``.pt2``, for ``torch.export``
    :param vec_normalize: the run's ``VecNormalize``, or its file; by default the one around the model's environment.
        False says that the observations were not normalised
    """
    file_format = format_for(Path(path))
    _export(from_model(model, vec_normalize), Path(path), file_format)


def export_archive(model_path: Path, out: Path, vec_normalize: Path | None = None) -> None:
    """Do as :func:`export_policy` for a saved model of any algorithm. This is ``sb3-gauss export``.

    :param model_path: the archive. It is a pickle: open only one that you trust
    :param out: ends in ``.onnx`` or ``.pt2``
    :param vec_normalize: the file of the run's statistics; by default that of the Zoo run which holds the archive
    """
    file_format = format_for(Path(out))
    _export(from_archive(model_path, vec_normalize), Path(out), file_format)


def _export(source: Source, path: Path, file_format: Format) -> None:
    for caveat in source.caveats:
        warnings.warn(caveat, stacklevel=3)
    graph = PolicyGraph(source)
    inputs = probe_inputs(source, graph)
    with atomic_path(path) as temporary:
        temporary.write_bytes(file_format.serialize(graph, inputs))
        check_file(file_format.open(temporary, graph), source, inputs)
