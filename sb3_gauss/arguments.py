"""The arguments of a class: declaring them once, as fields, and listing those that a constructor takes."""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar

from typing_extensions import dataclass_transform

from sb3_gauss.checks import check_keys

Class = TypeVar("Class", bound=type)


def accepted_arguments(cls: type) -> dict[str, Any]:
    """Return the annotation of each argument of ``cls``, following ``**kwargs`` to the base classes."""
    arguments: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            arguments = {p.name: p.annotation for p in named if not p.name.startswith("_")} | arguments
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return arguments


def load_arguments(cls: Any, saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Check the keywords ``given`` to ``cls.load``. Return them, with the arguments that an older archive lacks."""
    check_keys(f"{cls.name}.load(...)", given, [*accepted_arguments(cls), *sorted(saved)])
    return {name: value for name, value in cls.added_arguments.items() if name not in saved} | given


@dataclass_transform(eq_default=False)
def fields_as_arguments(cls: Class) -> Class:
    """Make ``cls`` a dataclass, whose constructor takes the fields of its bases and its own, and explains a typo."""
    constructor = dataclasses.dataclass(cls, eq=False, repr=False).__init__  # type: ignore[call-overload, misc]

    @functools.wraps(constructor)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        known, owner = inspect.signature(constructor).parameters, type(self).__name__
        for name in kwargs.keys() & {"policy_delay", "target_policy_noise", "target_noise_clip"} - known.keys():
            raise ValueError(f"{name} is an argument of TD3, and has no meaning in {owner}. Remove it.")
        check_keys(f"{owner}(...)", kwargs.keys() - {"_init_setup_model"}, accepted_arguments(cls))
        constructor(self, *args, **kwargs)

    cls.__init__ = checked  # type: ignore[misc]
    return cls
