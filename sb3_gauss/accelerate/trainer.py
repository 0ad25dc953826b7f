"""Run a model's training steps and its actions in the fastest way that is safe: direct, guarded or uncompiled."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch as th

from sb3_gauss.accelerate.actions import Acting
from sb3_gauss.accelerate.graphs import Graphs, lazily
from sb3_gauss.accelerate.obstacles import NO_COMPILER, obstacle
from sb3_gauss.accelerate.optimizer import AdamGroup, adam_groups, is_plain_adam, keep_in_place, set_rates
from sb3_gauss.accelerate.step import Flags, Report, Step, training_step
from sb3_gauss.accelerate.watch import Watch
from sb3_gauss.checks import check_bool_or_auto

# Compiling takes about 20 seconds. It saves about 2 ms of Python in each update, and more for larger networks.
_UPDATES_TO_REPAY = 10_000
_WORK_LIKE_PYTHON = 4e7  # the batch size times the number of weights at which that saving doubles
_KEEPS_CHANGING = "a Python value that the step reads, such as an argument or a counter in a hook, keeps changing"


def _uncompilable_hook(parameters: list[th.Tensor]) -> str | None:
    if any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in parameters):
        return "a parameter has a gradient hook"
    return "there is a global module hook" if th.nn.modules.module._has_any_global_hook() else None


def _set_gradients(parameters: Iterable[th.Tensor], gradients: Iterable[Any]) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient


def _owned(optimizer: th.optim.Optimizer) -> list[th.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _trained(step: Step) -> list[list[th.Tensor]]:
    return [[parameter for parameter in _owned(each) if parameter.requires_grad] for each in step.optimizers]


class Trainer:
    """Runs the training steps of one model, and compiles them if that is wanted and possible.

    A step that runs only code of this package and of torch is a direct graph. Any other goes through ``torch.compile``,
    whose guards check at each call that it still fits the model. A step with a non-finite gradient is not applied, nor
    is any later one until the next :meth:`start`. Without a C++ compiler, a direct graph is replayed.

    :param owner: the algorithm's name, for messages
    :param acting: computes the model's actions, and follows the steps in whether it uses a graph
    :param bookkeeping: returns the parts of the model whose changes do not concern a graph
    """

    def __init__(
        self, owner: str, device: th.device, acting: Acting, bookkeeping: Callable[[], Iterable[object]]
    ) -> None:
        self.owner, self.device, self.acting, self._bookkeeping = owner, device, acting, bookkeeping
        self.finite, self.applied = (th.ones((), dtype=th.bool, device=device) for _ in Flags._fields)
        self.path = "uncompiled"  # how the last step ran, or else "direct", "guarded" or "replayed"
        self._planned, self._n_compiles = 0.0, 0
        self._compiles = self._replays = self._required = self._failed = False
        self._guarded: dict[str, Callable[..., Any]] = {}
        self._direct: dict[str, Graphs] = {}
        self._groups: dict[str, list[AdamGroup]] = {}
        self._checked: set[str] = set()  # the steps whose graphs are known to fit the model

    def __getstate__(self) -> dict[str, Any]:  # compiled functions cannot be pickled
        return {**vars(self), "_guarded": {}, "_direct": {}, "_groups": {}, "_checked": set()}

    def start(self) -> None:
        """Begin a run of steps."""
        self.finite.fill_(True)
        self.applied.fill_(True)

    def doubt(self) -> None:
        """Note that a user's code has run, and may have changed the model. Each direct graph is checked before use."""
        self._checked.clear()
        self.acting.doubt()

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
        if self._compiles and not was_on and (reason := obstacle(self.device)):
            self._give_up(reason)
            self._replays = reason == NO_COMPILER
        if self._replays and compile != "auto":
            self._replays, self._direct = False, {}
            self.acting.use_python()
        if self._has_graphs:
            self.acting.use_graph(self._announcer)
        else:
            self.acting.use_python()
        self.doubt()

    @property
    def _has_graphs(self) -> bool:
        return (self._compiles or self._replays) and self.device.type == "cpu"

    @property
    def _announcer(self) -> Callable[[], None] | None:
        return None if self._replays else self._announce

    @property
    def has_only_known_code(self) -> bool:
        """Whether every step runs as a graph, which shows that none has a user's code in it."""
        return self._has_graphs and bool(self._direct) and all(graphs.usable for graphs in self._direct.values())

    @property
    def will_compile(self) -> bool:
        """Whether the next step would have to wait for the compiler."""
        return self._compiles and not (self._guarded or self._direct)

    @contextmanager
    def rehearsal(self, *networks: th.nn.Module, tensors: Sequence[th.Tensor] = ()) -> Iterator[None]:
        """Let the steps in the block only compile. They leave the networks, their optimizers and the seed alone."""
        network = th.nn.ModuleList(networks)
        tensors = [tensor.detach() for tensor in (*network.parameters(), *network.buffers(), *tensors)]
        values, gradients = [tensor.clone() for tensor in tensors], [p.grad for p in network.parameters()]
        numpy_state, path = np.random.get_state(), self.path
        self.applied.fill_(False)  # so no optimizer takes a step
        try:
            with th.random.fork_rng([] if self.device.type == "cpu" else [self.device], device_type=self.device.type):
                yield
        finally:
            for tensor, value in zip(tensors, values, strict=True):
                tensor.copy_(value)
            _set_gradients(network.parameters(), gradients)
            np.random.set_state(numpy_state)
            self.path = path
            self.doubt()

    def steps(self, step: Step, batches: Iterable[Any], alike: bool = False) -> list[Report]:
        """Take a step on each batch, until one is not applied.

        ``alike`` promises that all batches have the same shapes, and that nothing changes the model between them. After
        two guarded steps without a recompilation, the remaining ones then skip the guards, which saves time.
        """
        reports: list[Report] = []
        batches = iter(batches)
        left = self._direct_steps(step, batches, reports) if self._has_direct_graphs(step) else batches
        if left is not None:
            with step.mode():
                self._python_steps(step, left, reports, alike)
            self.doubt()
        return reports

    # The direct path

    def _has_direct_graphs(self, step: Step) -> bool:
        if not self._has_graphs:
            return False
        name = step.loss.__name__
        graphs = self._direct.get(name) or self._direct.setdefault(name, Graphs(self._announcer))
        if name not in self._checked:
            self._checked.add(name)
            graphs.renew(step, partial(self._watch, step))
        return graphs.usable

    def _watch(self, step: Step) -> Watch:
        if all(map(is_plain_adam, step.optimizers)):  # this creates their state, so it comes first
            self._groups[step.loss.__name__] = [g for each in step.optimizers for g in adam_groups(each, self.device)]
        methods = [method for method in (step.loss, step.after, step.mode) if hasattr(method, "__self__")]
        return Watch(methods, step.optimizers, self._bookkeeping())

    def _direct_steps(self, step: Step, batches: Iterator[Any], reports: list[Report]) -> Iterable[Any] | None:
        """Append each step's report. If a batch turns out to have no direct graph, return the batches from there on."""
        graphs, groups = self._direct[step.loss.__name__], self._groups[step.loss.__name__]
        function, left = partial(self._whole_step, step, groups), None
        set_rates(groups, step.optimizers)
        for inputs in batches:
            if reports and not self.applied:
                break
            result = graphs.run(function, inputs)
            if result is None:
                left = chain([inputs], batches)
                if graphs.keeps_changing and self._compiles:
                    self._give_up(_KEEPS_CHANGING)
                break
            (names, parameters), (values, *gradients) = result
            reports.append(Report(names, values))
        if reports:
            self.path = "replayed" if self._replays else "direct"
            _set_gradients(parameters, gradients)  # for callbacks that read them, as after SB3's updates
            th.autograd.graph.increment_version(parameters)  # so autograd notices that a user's old graph is outdated
        return left

    def _whole_step(self, step: Step, groups: list[AdamGroup], inputs: Any) -> tuple[Any, list[th.Tensor]]:
        parameters = _trained(step)
        with step.mode():
            stats, gradients, _ = training_step(
                step, inputs, parameters, groups, Flags(self.finite, self.applied), self._replays
            )
        names, values = Report.of(stats, self.device)
        found = {p: g for p, g in zip(chain(*parameters), gradients, strict=True) if g is not None}
        return (names, list(found)), [values, *found.values()]

    # The guarded and the uncompiled path

    def _python_steps(self, step: Step, batches: Iterable[Any], reports: list[Report], alike: bool) -> None:
        owned, parameters = list(chain(*map(_owned, step.optimizers))), _trained(step)
        trained, flags = list(chain(*parameters)), Flags(self.finite, self.applied)
        if self._compiles and (hook := _uncompilable_hook(trained)):
            self._give_up(f"{hook}, which a compiled step would not call")
        # Adam's kernel can skip a step, so the host need not wait to learn if it should. On MPS, it may ignore that.
        queues = self.device.type not in ("cpu", "mps")
        fused = (self._compiles or queues) and all(map(is_plain_adam, step.optimizers))
        groups = [group for each in step.optimizers for group in adam_groups(each, self.device)] if fused else None
        traced = step._replace(optimizers=(), mode=nullcontext)  # the guards need not look at these
        unchanged = 0  # steps since the last compile
        for inputs in batches:
            if reports and not self.applied:
                break
            if not (fused and reports and self._compiles):
                _set_gradients(owned, [None] * len(owned))
            result, n_compiles = None, self._n_compiles
            if self._compiles:
                checked = not (alike and fused and unchanged >= 2)
                result = self._run_guarded(checked, traced, inputs, parameters, groups, flags)
            fused = fused and (queues or result is not None)
            stats, gradients, compiled = result or training_step(
                step, inputs, parameters, groups if fused else None, flags
            )
            self.path = "guarded" if result and compiled else "uncompiled"
            unchanged = unchanged + 1 if n_compiles == self._n_compiles else 0
            if result and not fused:
                _set_gradients(trained, gradients)
            if not fused and self.applied:
                for optimizer in step.optimizers:
                    optimizer.step()
                if step.after is not None:
                    with th.no_grad():
                        step.after(stats)
            reports.append(Report.of(stats, self.device))
            th.clear_autocast_cache()  # the cache holds copies of the weights from before the step
        if fused:
            _set_gradients(trained, gradients)

    def _run_guarded(self, checked: bool, step: Step, *args: Any) -> Any:
        name, compiler = step.loss.__name__, lazily("compiler")
        try:
            if name not in self._guarded:
                keep_in_place(self.finite, self.applied)
                cuda_graphs = self._required  # they are untested, so "auto" leaves them out
                self._guarded[name] = compiler.compile_step(training_step, self.device, self._announce, cuda_graphs)
            return self._guarded[name](checked, step, *args)
        except Exception as error:  # a fault of the model's own comes up again in the uncompiled step
            self._give_up(compiler.explain(error) or _KEEPS_CHANGING, error)
            return None

    def _announce(self) -> None:
        self._n_compiles += 1
        if self._n_compiles == 1:
            print(
                f"Compiling the training step of {self.owner}. That takes about half a minute, and the result is "
                "cached; compile=False skips it.",
                file=sys.stderr,
            )

    def _give_up(self, reason: str, cause: Exception | None = None) -> None:
        self._compiles = False
        self.acting.use_python()
        if self._required:
            raise ValueError(f"{self.owner} cannot be compiled: {reason}. Use compile='auto' or False.") from cause
        self._failed = True
        warnings.warn(f"{self.owner} trains uncompiled, and so more slowly: {reason}.", stacklevel=2)
