"""An optimizer's step as tensor operations, which the compiler fuses with the rest of the training step."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch as th
from torch.optim import optimizer as torch_optimizer


class AdamGroup(NamedTuple):
    """One parameter group of a torch Adam. The tensors are the optimizer's own, so its state dict is unchanged."""

    parameters: list[th.Tensor]
    states: list[dict[str, th.Tensor]]
    steps: th.Tensor  # each state's "step" is a view of one element
    learning_rate: th.Tensor  # a Python number would become a constant of the compiled graph
    options: dict[str, Any]


def is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    """Tell whether ``optimizer.step()`` would run torch's fused Adam and nothing else, such as a hook or a wrapper."""
    hooks = (
        optimizer._optimizer_step_pre_hooks,
        optimizer._optimizer_step_post_hooks,
        torch_optimizer._global_optimizer_pre_hooks,
        torch_optimizer._global_optimizer_post_hooks,
    )
    if type(optimizer) not in (th.optim.Adam, th.optim.AdamW) or "step" in vars(optimizer) or any(hooks):
        return False
    return all(group["fused"] and not (group["amsgrad"] or group["maximize"]) for group in optimizer.param_groups)


def keep_in_place(*tensors: th.Tensor) -> None:
    """Let a CUDA graph write to these tensors in place, as it does to parameters."""
    for tensor in tensors:
        if not hasattr(tensor, "_dynamo_static_input_type"):
            th._dynamo.mark_static_address(tensor, guard=False)


def _joined_steps(states: list[dict[str, th.Tensor]], device: th.device) -> th.Tensor:
    """Return the step counts as one vector, of which each state then holds a view. A graph is slow on many scalars."""
    counts = [state["step"] for state in states]
    steps = counts[0]._base if counts else None
    if steps is None or steps.shape != (len(counts),) or any(count._base is not steps for count in counts):
        steps = th.stack(counts) if counts else th.zeros(0, device=device)
        for state, count in zip(states, steps, strict=True):
            state["step"] = count
    return steps


def adam_groups(optimizer: th.optim.Optimizer, device: th.device) -> list[AdamGroup]:
    """Return the trainable parameters of a plain Adam with their state, which is initialised if necessary."""
    groups = []
    for group in optimizer.param_groups:
        parameters = [parameter for parameter in group["params"] if parameter.requires_grad]
        states = [optimizer.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                moments = {name: th.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                state.update(step=th.zeros((), device=device), **moments)
        steps = _joined_steps(states, device)
        if device.type == "cuda":
            keep_in_place(steps, *(state[name] for state in states for name in ("exp_avg", "exp_avg_sq")))
        options = {name: group[name] for name in ("weight_decay", "decoupled_weight_decay", "eps", "betas")}
        groups.append(AdamGroup(parameters, states, steps, th.full((), float(group["lr"]), device=device), options))
    return groups


def set_rates(groups: Sequence[AdamGroup], optimizers: Sequence[th.optim.Optimizer]) -> None:
    """Give the ``groups`` of ``optimizers`` their present learning rates."""
    rates = (group["lr"] for optimizer in optimizers for group in optimizer.param_groups)
    for group, rate in zip(groups, rates, strict=True):
        group.learning_rate.fill_(rate)


@th.no_grad()
def adam_step(groups: Sequence[AdamGroup], gradients: Sequence[Any], apply: th.Tensor, fuses: bool) -> None:
    """Take Adam's step if ``apply``, and otherwise change nothing.

    :param fuses: whether a compiler fuses the arithmetic with its neighbours. If not, torch's own kernel is called
    """
    start = 0
    for group in groups:
        own, start = gradients[start : start + len(group.parameters)], start + len(group.parameters)
        has_gradient = [gradient is not None for gradient in own]
        if any(has_gradient):
            group.steps.add_(apply if all(has_gradient) else apply * group.steps.new_tensor(has_gradient))
            (_spelled_out if fuses else _by_torch)(group, own, has_gradient, apply)


def _by_torch(group: AdamGroup, gradients: Sequence[Any], has_gradient: list[bool], apply: th.Tensor) -> None:
    options, states = group.options, list(compress(group.states, has_gradient))
    (th._fused_adamw_ if options["decoupled_weight_decay"] else th._fused_adam_)(
        list(compress(group.parameters, has_gradient)),
        list(compress(gradients, has_gradient)),
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
        lr=group.learning_rate,
        beta1=options["betas"][0],
        beta2=options["betas"][1],
        weight_decay=options["weight_decay"],
        eps=options["eps"],
        amsgrad=False,
        maximize=False,
        found_inf=(~apply).float(),
    )


def _spelled_out(group: AdamGroup, gradients: Sequence[Any], has_gradient: list[bool], apply: th.Tensor) -> None:
    """A compiled graph cannot branch on ``apply``, so ``th.where`` selects the result.

    torch's functional Adam would compute the bias corrections for every weight, and give NaN at a learning rate of 0.
    """
    rate, (beta1, beta2), decay = group.learning_rate, group.options["betas"], group.options["weight_decay"]
    steps = group.steps
    # Stacking makes the compiler compute these scalars once, instead of inside each loop over the weights.
    scalars = th.stack([rate / (1 - beta1**steps), (1 - beta2**steps).rsqrt(), apply.expand_as(steps).float()], dim=1)
    entries = zip(group.parameters, group.states, gradients, scalars, strict=True)
    for parameter, state, gradient, (step_size, correction, applied) in compress(entries, has_gradient):
        weight = parameter
        if decay and group.options["decoupled_weight_decay"]:
            weight = parameter * (1 - rate * decay)
        elif decay:
            gradient = gradient + decay * parameter
        mean = state["exp_avg"].lerp(gradient, 1 - beta1)
        square = beta2 * state["exp_avg_sq"] + (1 - beta2) * gradient * gradient
        weight = weight - step_size * mean / (square.sqrt() * correction + group.options["eps"])
        for old, new in ((parameter, weight), (state["exp_avg"], mean), (state["exp_avg_sq"], square)):
            old.copy_(th.where(applied > 0, new, old))
