"""What an on-policy policy has to infer, because SB3's own algorithms and users' training loops do not tell it.

``sb3_gauss.PPO`` says when a rollout starts and ends, and checks its own gradients. For all other callers, the mode of
the policy and that of autograd are the only signs of what is going on.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_gauss.accelerate.actions import Acting
from sb3_gauss.finite import check_finite, check_gradients
from sb3_gauss.keys import as_numpy, map_keys, n_rows, split_keys
from sb3_gauss.networks.modes import is_traced
from sb3_gauss.policies.hand_over import Tether
from sb3_gauss.policies.stock_returns import StockReturns

if TYPE_CHECKING:
    from sb3_gauss.policies.on_policy import OnPolicyBase

_STEPS_BEFORE_COMPILING = 20_000
# The handles of our hooks are attributes of the optimizer, because a copy of it has neither the hooks nor those.
_CHECK, _RESTRAINT, _RETURNS = "gradient_check", "restraint", ("to_standard_units", "to_reward_units")


class StockLoop:
    """Turns the calls of a policy into its ``start_rollout``, ``observe`` and ``commit_statistics``."""

    def __init__(self, acting: Acting, compile: bool | str, normalize_returns: bool) -> None:
        self.acting, self.compile = acting, compile
        self.normalize_returns, self.returns = normalize_returns, StockReturns()
        self.n_envs = 0  # only a batch of this size has a compiled graph
        self.collects = True  # False while an algorithm calls start_rollout and end_rollout itself
        self.pretraining = False  # whether the statistics come from training batches instead of rollouts
        self._last_step: Any = None  # the observations of the rollout's previous step

    def on_mode(self, policy: "OnPolicyBase", training: bool) -> None:
        """SB3 enters train mode for an update, and leaves it for a rollout or a prediction."""
        if not training:
            _unhook(policy.optimizer, _RESTRAINT, *_RETURNS)
            return
        optimizer = policy.optimizer
        check_each_step(optimizer)  # first, so that it raises before another hook has changed a weight
        if policy.clock.steps and not policy.clock.updated:
            _unhook(optimizer, _RESTRAINT, *_RETURNS)
            policy.hand_over.count(rollouts=1)
            _restrain_actor(policy)
            if self._scales_returns(policy):
                self.returns.start_update(policy.value_layers()[-1])
                setattr(optimizer, _RETURNS[0], optimizer.register_step_pre_hook(self.returns.before_step))
                setattr(optimizer, _RETURNS[1], optimizer.register_step_post_hook(self.returns.after_step))
        policy.clock.updated = True
        policy.commit_first_statistics()

    def _scales_returns(self, policy: "OnPolicyBase") -> bool:
        """Tell whether that is wanted, and the critic ends in a plain linear layer, as it needs to."""
        layer = policy.value_layers()[-1]
        is_plain = type(layer) is nn.Linear and layer.out_features == 1
        return self.normalize_returns and is_plain and dict(layer.named_parameters()).keys() == {"weight", "bias"}

    def on_values(self, policy: "OnPolicyBase", obs: PyTorchObs) -> AbstractContextManager[Any]:
        """Return the context in which to compute values. A derivative by the observation stays the true one."""
        self.on_batch(policy, obs)
        if is_traced() or not hasattr(policy.optimizer, _RETURNS[0]) or _is_differentiated(obs):
            return nullcontext()
        return policy.value_layers()[-1].register_forward_hook(self.returns.on_output)

    def on_forward(self, policy: "OnPolicyBase", obs: PyTorchObs, deterministic: bool) -> bool:
        """Tell whether a call of the policy is a step of a rollout, as one is that samples without gradients."""
        if deterministic or th.is_grad_enabled():
            self.on_batch(policy, obs)
            return False
        if self.collects:
            self._count_step(policy, as_numpy(obs))
        return True

    def _count_step(self, policy: "OnPolicyBase", batch: Any) -> None:
        """Count one step of a rollout. The first step after an update starts a new rollout."""
        clock, steps = policy.clock, policy.clock.steps
        check_finite("observation", batch, steps)
        if steps == 0:
            output: Any = policy.value_layers()[-1]
            if self._scales_returns(policy) and not (policy.is_trained() or output.bias.any()):
                policy.zero_values()
            self.on_first_step(policy)
        if clock.updated:
            policy.start_rollout()
            self._consider_compiling(policy, n_rows(batch))
        self.acting.doubt(thorough=False)  # SB3 has run the user's callback
        is_next = self._last_step is not None and n_rows(self._last_step) == n_rows(batch)
        policy.observe(batch, self._last_step if is_next else None)
        self._last_step = None if policy.statistics.frozen else map_keys(np.copy, batch)
        clock.steps += n_rows(batch)
        # Until the first update, renew the statistics whenever the step count doubles. The critic's first values then
        # do not depend on the observation's units.
        if clock.steps.bit_length() > steps.bit_length() and not policy.is_trained():
            policy.commit_first_statistics()

    def _consider_compiling(self, policy: "OnPolicyBase", n_envs: int) -> None:
        """Compile the steps of the coming rollouts if that is wanted. The policy is not told how long the run is."""
        if self.compile is True or (self.compile == "auto" and policy.clock.steps >= _STEPS_BEFORE_COMPILING):
            self.n_envs = n_envs
            self.acting.compile_if_possible(policy.device, _announce)

    def on_batch(self, policy: "OnPolicyBase", obs: PyTorchObs) -> None:
        """Take the statistics from training batches if there are none yet, as in a user's behaviour cloning."""
        if not (policy.training and th.is_grad_enabled()) or is_traced() or policy.statistics.frozen:
            return
        if policy.statistics.count and not self.pretraining:
            return
        if not _is_differentiated(obs):
            batch = as_numpy(obs)
            check_finite("observation", batch, rows="row")
            self.pretraining = True
            policy.observe(batch)
            policy.commit_statistics()

    def on_first_step(self, policy: "OnPolicyBase") -> None:
        """End any pretraining."""
        policy.note_first_step()
        if self.pretraining and not policy.pretrained:
            policy.statistics.clear()  # the policy evaluated those batches, but was not trained on them
        self.pretraining = False


def _is_differentiated(obs: PyTorchObs) -> bool:
    is_exported = th.compiler.is_compiling() or th.jit.is_tracing()
    return is_exported or any(part.requires_grad for part in split_keys(obs).values())


def _announce() -> None:
    print(
        "Compiling the policy's actions. That takes about 10 seconds, and the result is cached; compile=False in "
        "policy_kwargs skips it.",
        file=sys.stderr,
    )


def check_each_step(optimizer: th.optim.Optimizer) -> None:
    """Make ``optimizer`` raise before a step with a gradient that is not finite."""
    if not hasattr(optimizer, _CHECK):
        setattr(optimizer, _CHECK, optimizer.register_step_pre_hook(_check_step))


def _check_step(optimizer: th.optim.Optimizer, *_: object) -> None:
    check_gradients([p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None])


def _restrain_actor(policy: "OnPolicyBase") -> None:
    """Apply the hand-over's rate to the update that one of SB3's algorithms is about to make.

    These have one learning rate for the actor and the critic, so a hook scales down the actor's change after each step
    of the optimizer. That also covers TRPO, which moves the actor without the optimizer before it updates the critic.
    """
    rate = policy.hand_over.actor_rate
    if rate == 1:
        return
    tether = Tether(policy.actor_parameters())

    def after_step(*_: object) -> None:
        policy.hand_over.count(critic_steps=1)
        tether.keep(rate)

    setattr(policy.optimizer, _RESTRAINT, policy.optimizer.register_step_post_hook(after_step))


def remove_hooks(optimizer: th.optim.Optimizer) -> None:
    """Leave the gradient's check, a clone's restraint and the scale of the returns to the algorithm."""
    _unhook(optimizer, _CHECK, _RESTRAINT, *_RETURNS)


def _unhook(optimizer: th.optim.Optimizer, *names: str) -> None:
    for name in names:
        if hasattr(optimizer, name):
            getattr(optimizer, name).remove()
            delattr(optimizer, name)
