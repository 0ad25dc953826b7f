"""Adam with less Python around its fused kernel."""

from typing import Any

import torch as th

_has_kernel = hasattr(th, "_fused_adam_")


class FusedAdam(th.optim.Adam):
    """``Adam(fused=True)``: the same state and the same numbers. On a small network its step takes half the time.

    Whatever is out of the ordinary, the first step included, goes to torch's own method.
    """

    def step(self, closure: Any = None) -> Any:
        group, *other_groups = self.param_groups
        params = [param for param in group["params"] if param.grad is not None]
        states = [self.state[param] for param in params]
        plain = group["fused"] and not (group["amsgrad"] or group["weight_decay"] or hasattr(self, "grad_scale"))
        if closure or other_groups or not (_has_kernel and plain and states and all(states)):
            return super().step(closure)

        steps = [state["step"] for state in states]
        found_inf = getattr(self, "found_inf", None)  # torch's own way to skip a step without leaving the device
        if found_inf is None:
            th._foreach_add_(steps, 1)
        else:
            th._foreach_add_(steps, [1 - found_inf] * len(steps))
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
            found_inf=found_inf,
        )
        return None

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None
