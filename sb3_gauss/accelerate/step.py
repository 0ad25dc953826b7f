"""One training step: the loss, its gradients, the finiteness guard, the optimizer, and what follows, as the targets."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch as th

from sb3_gauss.accelerate.optimizer import adam_groups, adam_step, is_plain_adam
from sb3_gauss.checks import gradient_norm

#: Scalars for the log, by name.
Stats = dict[str, th.Tensor]
Loss = Callable[[Any], tuple[th.Tensor, Stats]]

# A compile takes about half a minute, and saves 2 ms of Python in each update, and more as the arithmetic grows.
_UPDATES_TO_REPAY = 15_000
_WORK_LIKE_PYTHON = 4e7  # rows times weights at which the saving has doubled


def _compiler() -> Any:
    return importlib.import_module("sb3_gauss.accelerate.compiler")  # only when needed: it takes seconds to import


def check_compile(value: object) -> None:
    """Refuse a value that the argument ``compile`` cannot take."""
    if not isinstance(value, bool) and value != "auto":
        raise ValueError(f"compile={value!r} is not valid. Use 'auto', True or False.")


def training_step(
    loss_function: Loss, inputs: Any, trained: list[Any], finite: th.Tensor, after: Callable[[Stats], None] | None
) -> tuple[Stats, list[th.Tensor | None], bool]:
    """Return the statistics, the gradients, and whether this ran compiled. ``finite`` turns False at a bad gradient.

    With ``after``, ``trained`` holds groups of Adam, which take their step here, and then ``after`` is called.
    Without it, ``trained`` holds parameters, and the step is left to the caller's optimizer.
    """
    parameters = trained if after is None else [parameter for group in trained for parameter in group.parameters]
    loss, stats = loss_function(inputs)
    gradients: list[Any] = [None] * len(parameters)
    if parameters and th.compiler.is_compiling():
        gradients = list(th.autograd.grad(loss, parameters, allow_unused=True))
    elif parameters:  # this way, hooks on the parameters run
        loss.backward(inputs=parameters)
        gradients = [parameter.grad for parameter in parameters]
    with th.no_grad():
        stats = {name: th.as_tensor(x, device=loss.device).detach().float().mean() for name, x in stats.items()}
        if found := [gradient for gradient in gradients if gradient is not None]:
            finite.logical_and_(gradient_norm(found).isfinite())
        if after is not None:
            start = 0
            for group in trained:
                adam_step(group, gradients[start : start + len(group.parameters)], finite)
                start += len(group.parameters)
            after(stats)
    return stats, gradients, th.compiler.is_compiling()


class Trainer:
    """Runs the training steps of one model, compiled if asked and possible.

    A step with a non-finite gradient is not applied, nor is any later one until ``finite`` is set to True again.

    :param owner: the algorithm's name, for messages
    """

    def __init__(self, owner: str, device: th.device) -> None:
        self.owner, self.device = owner, device
        self.finite = th.ones((), dtype=th.bool, device=device)
        self.compiled = False  # whether the last step was
        self._planned = 0.0
        self._compiles = self._required = self._failed = self._announced = False
        self._functions: dict[str, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_functions": {}}  # a copy compiles its own

    def plan(self, compile: bool | str, updates: float, work: int) -> None:
        """Decide whether to compile, by the argument ``compile`` and the updates that have been planned so far.

        :param work: the rows of a batch times the weights of the networks
        """
        check_compile(compile)
        self._planned += updates * (1 + work / _WORK_LIKE_PYTHON)
        self._required = compile is True
        automatic = compile == "auto" and self._planned >= _UPDATES_TO_REPAY and not self._failed
        was_on, self._compiles = self._compiles, self._required or automatic
        if self._compiles and not was_on and (obstacle := _compiler().obstacle(self.device)):
            self._give_up(obstacle)

    def step(
        self, loss: Loss, inputs: Any, optimizers: Sequence[th.optim.Optimizer], after: Callable[[Stats], None]
    ) -> Stats:
        """Minimise ``loss(inputs)`` by one step of ``optimizers``, then call ``after``. Return the statistics."""
        owned = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
        parameters = [parameter for parameter in owned if parameter.requires_grad]
        for parameter in owned:
            parameter.grad = None
        if self._compiles and any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters):
            self._give_up("a parameter has a gradient hook, which a compiled step would not call")

        result, fused = None, self._compiles and all(map(is_plain_adam, optimizers))
        if fused:
            groups = [group for optimizer in optimizers for group in adam_groups(optimizer, self.device)]
            result = self._run_compiled(loss, inputs, groups, self.finite, after)
        elif self._compiles:
            result = self._run_compiled(loss, inputs, parameters, self.finite, None)
        if result is None:
            fused, result = False, training_step(loss, inputs, parameters, self.finite, None)
        stats, gradients, self.compiled = result
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        if not fused and self.finite:
            for optimizer in optimizers:
                optimizer.step()
            with th.no_grad():
                after(stats)
        th.clear_autocast_cache()  # it holds casts of the weights from before the step
        return stats

    def _run_compiled(self, loss: Loss, *args: Any) -> Any:
        if loss.__name__ not in self._functions:
            self._functions[loss.__name__] = _compiler().compile_step(training_step, self.device, self._announce)
        try:
            return self._functions[loss.__name__](loss, *args)
        except _compiler().FAILURES as error:  # raised while tracing, so nothing has been changed
            self._give_up(_compiler().explain(error), error)
            return None

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            print(
                f"Compiling the training step of {self.owner}. That takes up to a minute, and less once it is cached; "
                "compile=False skips it.",
                file=sys.stderr,
            )

    def _give_up(self, reason: str, cause: Exception | None = None) -> None:
        self._compiles = False
        if self._required:
            raise ValueError(f"{self.owner} cannot be compiled: {reason}. Use compile='auto' or False.") from cause
        self._failed = True
        warnings.warn(f"{self.owner} trains uncompiled, and so more slowly: {reason}.", stacklevel=2)
