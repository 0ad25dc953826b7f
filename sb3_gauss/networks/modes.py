"""Quick answers to what every action has to settle first: the mode of the modules, and whether it is being traced."""

import torch as th
from torch import nn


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
    if type(module).train is not nn.Module.train or "train" in vars(module):
        module.train(training)
        return
    vars(module)["training"] = training
    for child in module._modules.values():
        if child is not None:
            _switch(child, training)


def may_branch_on(x: th.Tensor) -> bool:
    """Tell whether code may take a shortcut that depends on the values in ``x``, and whether reading them is cheap."""
    return not (th.compiler.is_compiling() or th.jit.is_tracing()) and x.is_cpu and th.func.debug_unwrap(x) is x
