"""``locals`` for callbacks, in which a value is computed only if a callback reads it."""

import functools
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList


class Deferred(functools.partial):
    """A local variable that is computed only if a callback reads it."""


class Locals(dict):
    """The ``locals`` of callbacks, which computes a deferred value when it is first read."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, Deferred):
            value = self[name] = value()
        return value

    def __iter__(self) -> Iterator[str]:  # overriding this makes dict(self) and copy() use __getitem__
        return super().__iter__()

    def update(self, *other: Any, **named: Any) -> None:
        """Take over deferred values as they are. A plain dict that is updated from this one computes them."""
        if named or len(other) != 1 or other[0] is not self:  # all callbacks share one, unless they have made a copy
            super().update(*(dict.items(x) if isinstance(x, Locals) else x for x in other), **named)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()


class DeferringCallback(CallbackList):
    """Gives its callbacks ``locals`` in which ``values`` and ``log_probs`` are computed on demand."""

    def __init__(self, callback: BaseCallback) -> None:
        super().__init__([callback])
        self.locals = Locals()

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        super().on_training_start(Locals(locals_), globals_)

    def update_locals(self, locals_: dict[str, Any]) -> None:
        dict.update(self.locals, locals_)
        self.update_child_locals(self.locals)
