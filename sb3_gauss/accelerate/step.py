"""One training step: the loss, its gradients, the check that they are finite, the optimizer and the target update."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_gauss.accelerate.optimizer import adam_groups, adam_step, is_plain_adam, keep_in_place
from sb3_gauss.checks import check_bool_or_auto
from sb3_gauss.finite import gradient_norm

#: Scalars for the log, by name.
Stats = dict[str, th.Tensor]
Loss = Callable[[Any], tuple[th.Tensor, Stats]]
After = Callable[[Stats], None]
Clip = Callable[[list[Any]], list[Any]]

# Compiling takes about half a minute. It saves about 2 ms of Python in each update, and more for larger networks.
_UPDATES_TO_REPAY = 15_000
_WORK_LIKE_PYTHON = 4e7  # the batch size times the number of weights at which that saving doubles


def _compiler() -> Any:
    return importlib.import_module("sb3_gauss.accelerate.compiler")  # imported lazily, because that takes seconds


def _scalar(value: Any, device: th.device) -> th.Tensor:
    value = value.detach() if isinstance(value, th.Tensor) else th.tensor(value, device=device)
    return value if value.dim() == 0 and value.dtype == th.float32 else value.float().mean()


def _uncompilable_hook(parameters: list[th.Tensor]) -> str | None:
    if any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in parameters):
        return "a parameter has a gradient hook"
    return "there is a global module hook" if th.nn.modules.module._has_any_global_hook() else None


def _set_gradients(parameters: list[th.Tensor], gradients: list[Any]) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient


def _nothing(stats: Stats) -> None:
    pass


class Flags(NamedTuple):
    """The state of a run of steps, in boolean tensors, because a compiled graph cannot branch."""

    finite: th.Tensor  # False once a step had to be skipped because its gradient was not finite
    applied: th.Tensor  # False once a step was skipped for any reason. All later ones are skipped too


def training_step(
    loss_function: Loss, inputs: Any, trained: list[Any], flags: Flags, clip: Clip | None, after: After | None
) -> tuple[Stats, list[th.Tensor | None], bool]:
    """Compute the loss and its gradients. Return the statistics, the gradients, and whether this ran compiled.

    If ``after`` is given, ``trained`` holds Adam's parameter groups, which take their step here before ``after`` is
    called. Otherwise ``trained`` holds parameters, and the step is left to the caller's optimizer.
    """
    parameters = trained if after is None else [parameter for group in trained for parameter in group.parameters]
    loss, stats = loss_function(inputs)
    gradients: list[Any] = [None] * len(parameters)
    if parameters and th.compiler.is_dynamo_compiling():
        gradients = list(th.autograd.grad(loss, parameters, allow_unused=True))
    elif parameters:  # unlike autograd.grad, backward runs all hooks on the parameters
        loss.backward(inputs=parameters)
        gradients = [parameter.grad for parameter in parameters]
    with th.no_grad():
        stats = {name: _scalar(value, loss.device) for name, value in stats.items()}
        found = [gradient for gradient in gradients if gradient is not None]
        if found:
            flags.finite.logical_and_(gradient_norm(found).isfinite() | ~flags.applied)
            flags.applied.logical_and_(flags.finite)
        gradients = gradients if clip is None else clip(gradients)
        if after is not None:
            start = 0
            for group in trained:
                adam_step(group, gradients[start : start + len(group.parameters)], flags.applied)
                start += len(group.parameters)
            after(stats)
    return stats, gradients, th.compiler.is_dynamo_compiling()


class Trainer:
    """Runs the training steps of one model, and compiles them if that is wanted and possible.

    A step with a non-finite gradient is not applied, nor is any later one until the next :meth:`start`.

    :param owner: the algorithm's name, for messages
    """

    def __init__(self, owner: str, device: th.device) -> None:
        self.owner, self.device = owner, device
        self.finite, self.applied = (th.ones((), dtype=th.bool, device=device) for _ in Flags._fields)
        self.compiled = False  # whether the last step ran compiled
        self._planned, self._n_compiles = 0.0, 0
        self._compiles = self._required = self._failed = False
        self._functions: dict[str, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_functions": {}}  # compiled functions cannot be pickled

    def start(self) -> None:
        """Begin a run of steps."""
        self.finite.fill_(True)
        self.applied.fill_(True)

    def stop_if(self, condition: th.Tensor) -> None:
        """Skip this step and the rest of the run if ``condition`` holds. A loss may call this."""
        self.applied.logical_and_(~condition)

    def plan(self, compile: bool | str, updates: float, batch_size: int, *networks: th.nn.Module) -> None:
        """Decide whether to compile, from the argument ``compile`` and the number of updates planned so far."""
        compile = check_bool_or_auto("compile", compile)
        work = batch_size * sum(parameter.numel() for network in networks for parameter in network.parameters())
        self._planned += updates * (1 + work / _WORK_LIKE_PYTHON)
        self._required = compile is True
        automatic = compile == "auto" and self._planned >= _UPDATES_TO_REPAY and not self._failed
        was_on, self._compiles = self._compiles, self._required or automatic
        if self._compiles and not was_on and (obstacle := _compiler().obstacle(self.device)):
            self._give_up(obstacle)

    @property
    def will_compile(self) -> bool:
        """Whether the next step would have to wait for the compiler."""
        return self._compiles and not self._functions

    @contextmanager
    def rehearsal(self, *networks: th.nn.Module, tensors: Sequence[th.Tensor] = ()) -> Iterator[None]:
        """Let the steps in the block only compile. They leave the networks, their optimizers and the seed alone."""
        network = th.nn.ModuleList(networks)
        tensors = [tensor.detach() for tensor in (*network.parameters(), *network.buffers(), *tensors)]
        values, gradients = [tensor.clone() for tensor in tensors], [p.grad for p in network.parameters()]
        numpy_state, compiled = np.random.get_state(), self.compiled
        self.applied.fill_(False)  # so no optimizer takes a step
        try:
            with th.random.fork_rng([] if self.device.type == "cpu" else [self.device], device_type=self.device.type):
                yield
        finally:
            for tensor, value in zip(tensors, values, strict=True):
                tensor.copy_(value)
            _set_gradients(list(network.parameters()), gradients)
            np.random.set_state(numpy_state)
            self.compiled = compiled

    def step(self, loss: Loss, inputs: Any, optimizers: Sequence[th.optim.Optimizer], after: After) -> Stats:
        """Minimise ``loss(inputs)`` by one step of ``optimizers``, then call ``after``. Return the statistics."""
        return self.steps(loss, [inputs], optimizers, after)[0]

    def steps(
        self,
        loss: Loss,
        batches: Iterable[Any],
        optimizers: Sequence[th.optim.Optimizer],
        after: After = _nothing,
        clip: Clip | None = None,
        alike: bool = False,
    ) -> list[Stats]:
        """Take a step on each batch, until one is not applied. ``clip`` maps the list of gradients to those to apply.

        ``alike`` promises that all batches have the same shapes, and that nothing changes the model between them. After
        two steps without a recompilation, the remaining ones then skip torch's guards, which saves time.
        """
        owned = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
        parameters = [parameter for parameter in owned if parameter.requires_grad]
        if self._compiles and (hook := _uncompilable_hook(parameters)):
            self._give_up(f"{hook}, which a compiled step would not call")
        fused = self._compiles and all(map(is_plain_adam, optimizers))
        trained = [g for optimizer in optimizers for g in adam_groups(optimizer, self.device)] if fused else parameters

        flags = Flags(self.finite, self.applied)
        history: list[Stats] = []
        unchanged = 0  # steps since the last compile
        for inputs in batches:
            if history and not self.applied:
                break
            if not (fused and history):
                _set_gradients(owned, [None] * len(owned))
            result, n_compiles = None, self._n_compiles
            if self._compiles:
                checked = not (alike and fused and self.compiled and unchanged >= 2)
                result = self._run_compiled(checked, loss, inputs, trained, flags, clip, after if fused else None)
            if result is None:
                fused, result = False, training_step(loss, inputs, parameters, flags, clip, None)
            stats, gradients, self.compiled = result
            if self._compiles and not self.compiled:
                self._give_up("torch's compiler is switched off, as by TORCHDYNAMO_DISABLE")
            unchanged = unchanged + 1 if n_compiles == self._n_compiles else 0
            history.append(stats)
            if not fused:
                _set_gradients(parameters, gradients)
            if not fused and self.applied:
                for optimizer in optimizers:
                    optimizer.step()
                with th.no_grad():
                    after(stats)
            th.clear_autocast_cache()  # the cache holds copies of the weights from before the step
        if fused:
            _set_gradients(parameters, gradients)  # for callbacks that read them, as after SB3's updates
        return history

    def _run_compiled(self, checked: bool, loss: Loss, *args: Any) -> Any:
        if loss.__name__ not in self._functions:
            keep_in_place(self.finite, self.applied)
            self._functions[loss.__name__] = _compiler().compile_step(training_step, self.device, self._announce)
        try:
            return self._functions[loss.__name__](checked, loss, *args)
        except _compiler().FAILURES as error:  # raised while tracing, so nothing has been changed
            self._give_up(_compiler().explain(error), error)
            return None

    def _announce(self) -> None:
        self._n_compiles += 1
        if self._n_compiles == 1:
            print(
                f"Compiling the training step of {self.owner}. That takes about a minute, and less once it is cached; "
                "compile=False skips it.",
                file=sys.stderr,
            )

    def _give_up(self, reason: str, cause: Exception | None = None) -> None:
        self._compiles = False
        if self._required:
            raise ValueError(f"{self.owner} cannot be compiled: {reason}. Use compile='auto' or False.") from cause
        self._failed = True
        warnings.warn(f"{self.owner} trains uncompiled, and so more slowly: {reason}.", stacklevel=2)
