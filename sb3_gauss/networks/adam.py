"""Adam with less Python around its fused kernel."""

from typing import Any

import torch as th

_has_kernel = hasattr(th, "_fused_adam_")


class FusedAdam(th.optim.Adam):
    """``Adam(fused=True)``: the same state and the same numbers. On a small network its step takes half the time.

    Whatever is out of the ordinary, the first step included, goes to torch's own method.
    """

    def step(self, closure: Any = None) -> Any:
        return None if closure is None and self._lean_step(None) else super().step(closure)

    def _lean_step(self, skip: th.Tensor | None) -> bool:
        """Take the step, if it is an ordinary one, and tell whether it was."""
        group, *other_groups = self.param_groups
        params = [param for param in group["params"] if param.grad is not None]
        states = [self.state[param] for param in params]
        plain = group["fused"] and not (group["amsgrad"] or group["weight_decay"] or hasattr(self, "found_inf"))
        if other_groups or not (_has_kernel and plain and states and all(states)):
            return False

        steps = [state["step"] for state in states]
        th._foreach_add_(steps, [th.ones_like(steps[0]) if skip is None else 1 - skip] * len(steps))
        th._fused_adam_(
            params,
            [param.grad for param in params],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
            found_inf=skip,
        )
        return True

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None


def step_unless(skip: th.Tensor, optimizer: th.optim.Optimizer) -> None:
    """Take a step unless ``skip`` is 1. A fused optimizer decides that on the device; for others it is read back."""
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if isinstance(optimizer, FusedAdam) and not has_hooks and optimizer._lean_step(skip):
        return
    if optimizer.param_groups[0].get("fused"):
        vars(optimizer)["found_inf"] = skip  # as torch's GradScaler does
        optimizer.step()
        del vars(optimizer)["found_inf"]
    elif not skip:
        optimizer.step()
