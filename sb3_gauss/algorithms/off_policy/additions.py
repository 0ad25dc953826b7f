"""The networks, optimizers and tensors that a subclass creates in ``build``."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch as th
from torch import nn

from sb3_gauss.networks.normalizer import ObservationNormalizer


class Additions:
    """Sorts the attributes that ``build`` has set by how they are saved.

    :param attributes: those attributes, by name
    :param normalizers: the policy's. A copy of one of its networks shares them, so that it gets each new statistic
    """

    def __init__(self, attributes: Mapping[str, Any], normalizers: Iterable[ObservationNormalizer]) -> None:
        self.networks = [name for name, value in attributes.items() if isinstance(value, nn.Module)]
        self.optimizers = [name for name, value in attributes.items() if isinstance(value, th.optim.Optimizer)]
        self.tensors = [name for name, value in attributes.items() if isinstance(value, th.Tensor)]
        for name, value in attributes.items():
            _refuse_container(name, value)
        by_keys = {tuple(normalizer.by_key): normalizer for normalizer in normalizers}
        for part in nn.ModuleList(attributes[name] for name in self.networks).modules():
            if isinstance(part, ObservationNormalizer) and tuple(part.by_key) in by_keys:
                part.follow(by_keys[tuple(part.by_key)])


def _refuse_container(name: str, value: object) -> None:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    if any(isinstance(part, nn.Module | th.Tensor | th.optim.Optimizer) for part in parts):
        raise ValueError(
            f"build() sets {name} to a {type(value).__name__}, whose contents would not be loaded. Give each part an "
            "attribute of its own, or use nn.ModuleList or nn.ParameterList."
        )
