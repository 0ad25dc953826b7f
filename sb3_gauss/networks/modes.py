"""Quick answers to what an action has to settle first: the modules' mode, and whether they are traced or patched."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

_tracing_threads: set[int] = set()  # torch's own flag would also hold for a model that trains in another thread


def set_mode(module: nn.Module, training: bool) -> None:
    """Do what ``module.train(training)`` does, in a tenth of the time."""
    modules = [module]
    for part in modules:
        if part.training != training:
            _switch(module, training)
            return
        if part._modules:  # children() would take most of the time
            modules += [child for child in part._modules.values() if child is not None]


def _switch(module: nn.Module, training: bool) -> None:
    if type(module).train is not nn.Module.train or "train" in vars(module) or "training" not in vars(module):
        module.train(training)  # the last is TorchScript's, which keeps the mode elsewhere
        return
    vars(module)["training"] = training
    for child in module._modules.values():
        if child is not None:
            _switch(child, training)


@contextmanager
def tracing() -> Iterator[None]:
    """Make :func:`is_traced` true in this thread, until the block ends."""
    _tracing_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _tracing_threads.discard(threading.get_ident())


def is_traced() -> bool:
    """Tell whether the calling code is being recorded as a graph for training, by ``torch.compile`` or by us."""
    return th.compiler.is_dynamo_compiling() or threading.get_ident() in _tracing_threads


def may_branch_on(x: th.Tensor) -> bool:
    """Tell whether code may take a shortcut that depends on the values in ``x``, and whether reading them is cheap."""
    is_recorded = is_traced() or th.compiler.is_compiling() or th.jit.is_tracing()
    return not is_recorded and x.is_cpu and th.func.debug_unwrap(x) is x


def has_replaced_method(value: object) -> bool:
    """Tell whether a method has been replaced on this instance."""
    return any(callable(getattr(type(value), name, None)) for name in vars(value))
