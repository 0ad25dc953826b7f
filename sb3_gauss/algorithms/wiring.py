"""Notice, cheaply enough for every step, that a user has replaced a part of a policy."""

import operator
from typing import Any

from torch import nn


class Wiring:
    """Remembers each submodule, tensor and public attribute of a policy's modules, by identity."""

    def __init__(self, policy: nn.Module) -> None:
        self.modules = list(policy.modules())
        self._policy_id = id(policy)  # a copy of the model gets a copy of this object, which must not hold there
        self._tables: list[dict[str, Any]] = []
        self._keys: list[str] = []
        self._watch(vars(policy), ["_modules"])  # a policy that builds itself again gets a new table
        for module in self.modules:
            for table in (module._modules, module._parameters, module._buffers):
                self._watch(table, list(table))
            if not isinstance(module, nn.Linear):  # whose attributes only describe its weight
                self._watch(vars(module), [key for key in vars(module) if key[0] != "_" and key != "training"])
        self._values = list(map(dict.get, self._tables, self._keys))

    def _watch(self, table: dict[str, Any], keys: list[str]) -> None:
        self._tables += [table] * len(keys)
        self._keys += keys

    def holds(self, policy: nn.Module) -> bool:
        """Tell whether ``policy`` still consists of the same objects."""
        current = map(dict.get, self._tables, self._keys)
        return id(policy) == self._policy_id and all(map(operator.is_, self._values, current))
