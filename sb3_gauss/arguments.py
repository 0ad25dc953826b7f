"""The arguments of a class whose constructor forwards ``**kwargs`` to its bases."""

import inspect
import re
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def accepted_arguments(cls: type) -> dict[str, Any]:
    """Return the annotation of each argument of ``cls``, following ``**kwargs`` to the base classes.

    A constructor that collects ``**unknown`` does so to refuse it.
    """
    arguments: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            arguments = {p.name: p.annotation for p in named if not p.name.startswith("_")} | arguments
            if not any(p.kind is p.VAR_KEYWORD and p.name != "unknown" for p in parameters):
                break
    return arguments


def with_inherited_params(cls: Class) -> Class:
    """Append the ``:param`` entries of the base classes to the docstring, so that ``help`` lists every argument."""
    accepted, doc = accepted_arguments(cls), inspect.cleandoc(cls.__doc__ or "")
    for base in cls.__mro__[1:]:
        for entry in re.finditer(r"(?m)^:param (\w+):.*(\n .*)*", inspect.cleandoc(base.__doc__ or "")):
            if entry[1] in accepted and f":param {entry[1]}:" not in doc:
                doc += f"\n{entry[0]}"
    cls.__doc__ = doc
    return cls
