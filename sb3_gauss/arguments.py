"""List the arguments that a constructor takes."""

import inspect
from typing import Any


def accepted_arguments(cls: type) -> dict[str, Any]:
    """Return the annotation of each argument of ``cls``, following ``**kwargs`` to the base classes.

    A constructor that names them ``**unknown`` takes them only to refuse them with a better message than Python's.
    """
    arguments: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" in base.__dict__:
            parameters = list(inspect.signature(base.__dict__["__init__"]).parameters.values())[1:]
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            arguments = {p.name: p.annotation for p in named if not p.name.startswith("_")} | arguments
            if not any(p.kind is p.VAR_KEYWORD and p.name != "unknown" for p in parameters):
                break
    return arguments
