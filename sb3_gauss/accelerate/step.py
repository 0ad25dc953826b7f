"""One training step: the loss, its gradients, the check that they are finite, the optimizer and the target update."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch as th

from sb3_gauss.accelerate.optimizer import adam_step
from sb3_gauss.finite import gradient_norm
from sb3_gauss.networks.modes import is_traced

#: Scalars for the log, by name.
Stats = dict[str, th.Tensor]
After = Callable[[Stats], None]
Loss = Callable[[Any], tuple[th.Tensor, Stats]]


class Step(NamedTuple):
    """What a training step consists of. The functions are methods of the model, and ``loss`` names the step."""

    loss: Loss
    optimizers: Sequence[th.optim.Optimizer]
    after: After | None = None  # runs after the optimizers, and may add to the statistics
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext  # holds the networks in their modes for the step
    # The gradient has two parts, each with its own norm: that of the first `split` parameters, and the rest.
    split: int | None = None  # by default, those of the first optimizer
    max_norm: float = math.inf  # of each part
    norm_name: str | None = None  # of the statistic that holds the first part's norm


class Flags(NamedTuple):
    """The state of a run of steps, in boolean tensors, because a compiled graph cannot branch."""

    finite: th.Tensor  # False once a step had to be skipped because its gradient was not finite
    applied: th.Tensor  # False once a step was skipped for any reason. All later ones are skipped too


class Report(NamedTuple):
    """The statistics of a step, in one tensor, so that reading them takes one operation."""

    names: tuple[str, ...]
    values: th.Tensor

    @staticmethod
    def of(stats: Stats, device: th.device) -> "Report":
        """Return the mean of each statistic."""
        values = [_scalar(value, device) for value in stats.values()]
        return Report(tuple(stats), th.stack(values) if values else th.zeros(0, device=device))


def _scalar(value: Any, device: th.device) -> th.Tensor:
    value = value.detach() if isinstance(value, th.Tensor) else th.tensor(value, device=device)
    return value if value.dim() == 0 and value.dtype == th.float32 else value.float().mean()


def _clip(gradients: list[Any], max_norm: float, fuses: bool) -> tuple[list[Any], th.Tensor | None]:
    """Return ``gradients`` scaled down to a joint norm of ``max_norm``, and the norm that they had.

    :param fuses: whether a compiler fuses the operations on each gradient. If not, few large ones are faster
    """
    found = [gradient for gradient in gradients if gradient is not None]
    if not found:
        return gradients, None
    norm = th.stack([x.square().sum() for x in found]).sum().sqrt() if fuses else gradient_norm(found)
    if max_norm == math.inf:
        return gradients, norm
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    if fuses:
        return [None if gradient is None else gradient * factor for gradient in gradients], norm
    th._foreach_mul_(found, factor)
    return gradients, norm


def training_step(
    step: Step,
    inputs: Any,
    parameters: list[list[th.Tensor]],
    groups: list[Any] | None,
    flags: Flags,
    replayed: bool = False,
) -> tuple[Stats, list[th.Tensor | None], bool]:
    """Compute the loss and its gradients. Return the statistics, the gradients, and whether this is being compiled.

    :param parameters: those that each optimizer trains
    :param groups: the same as Adam's groups, which then take their step here before ``step.after`` is called. With
        None, both are left to the caller
    :param replayed: whether it is traced for a graph whose operations run one by one, and so should be few
    """
    trained = [parameter for owned in parameters for parameter in owned]
    loss, stats = step.loss(inputs)
    gradients: list[Any] = [None] * len(trained)
    if trained and is_traced():
        gradients = list(th.autograd.grad(loss, trained, allow_unused=True))
    elif trained:  # unlike autograd.grad, backward runs all hooks on the parameters
        loss.backward(inputs=trained)
        gradients = [parameter.grad for parameter in trained]
    with th.no_grad():
        stats = {name: _scalar(value, loss.device) for name, value in stats.items()}
        split = len(parameters[0]) if step.split is None else step.split
        fuses = is_traced() and not replayed
        first, first_norm = _clip(gradients[:split], step.max_norm, fuses)
        rest, rest_norm = _clip(gradients[split:], step.max_norm, fuses)
        gradients, norms = first + rest, [norm for norm in (first_norm, rest_norm) if norm is not None]
        if step.norm_name and first_norm is not None:
            stats[step.norm_name] = first_norm
        if norms:
            flags.finite.logical_and_((sum(norms[1:], norms[0]) < math.inf) | ~flags.applied)
            flags.applied.logical_and_(flags.finite)
        if groups is not None:
            adam_step(groups, gradients, flags.applied, fuses)
            if step.after is not None:
                step.after(stats)
    return stats, gradients, is_traced()
