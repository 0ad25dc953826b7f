"""The update that the five algorithms share. Each supplies the value of the next state, and the actor's loss."""

import functools
import inspect
import operator
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import update_learning_rate

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.archive import Archived
from sb3_gauss.algorithms.capture import Captured, Computation, is_available
from sb3_gauss.algorithms.collector import Collector
from sb3_gauss.algorithms.replay import Batch
from sb3_gauss.algorithms.wiring import Wiring
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import NonFiniteError, check_int, gradient_norm
from sb3_gauss.networks.adam import step_unless
from sb3_gauss.networks.targets import Follower
from sb3_gauss.networks.tower import backpropagate

#: Scalars for the log, by name.
Stats = dict[str, th.Tensor]


class ActorCriticLoop(Collector, Archived):
    """Fits the critic to ``reward_scale * returns + discounts * V'(next_obs)``, then improves the actor.

    One update reads no value back from the device. A step with a non-finite gradient is skipped there, with all
    later ones, and ``train`` raises at its end.
    """

    policy_delay: int = 1
    _wiring: Wiring | None = None
    _followers: dict[str, Follower]
    _captured: dict[str, Captured] | None = None
    _diverged: th.Tensor  # 0 or 1

    @abstractmethod
    def _next_value(self, next_obs: PyTorchObs) -> th.Tensor:
        """Return V', as ``[B, 1]``. It is called without gradients."""

    @abstractmethod
    def _actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        """Return what the actor minimises, and statistics."""

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_int("policy_delay", self.policy_delay)

    def _before_updates(self) -> None:
        """Move schedules, once per call of ``train``."""

    def _update(self, batch: Batch) -> Stats:
        stats = self._update_critic(batch)
        if self._n_updates % self.policy_delay == 0:
            stats |= self._update_actor(batch.obs)
            self._update_targets()
        return stats

    def _update_critic(self, batch: Batch) -> Stats:
        return self._descend(self._critic_gradients, batch, [self.critic.optimizer])

    def _update_actor(self, obs: PyTorchObs) -> Stats:
        return self._descend(self._actor_gradients, obs, self._actor_optimizers())

    def _critic_gradients(self, batch: Batch) -> Stats:
        with th.no_grad():
            targets = (batch.discounts * self._next_value(batch.next_obs)).add_(batch.returns, alpha=self.reward_scale)
        return {"critic_loss": self.critic.backward(batch.obs, batch.actions, targets)}

    def _actor_gradients(self, obs: PyTorchObs) -> Stats:
        loss, stats = self._actor_loss(obs)
        return {"actor_loss": backpropagate(loss), **{name: value.detach() for name, value in stats.items()}}

    def _actor_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.actor.optimizer]

    def _update_targets(self) -> None:
        self._follow("critic", self.tau)
        self._follow("actor", self.tau)

    def _follow(self, network: str, tau: float) -> None:
        if network in self._followers:
            self._followers[network].follow(tau)

    def _descend(self, gradients: Computation, inputs: Any, optimizers: Sequence[th.optim.Optimizer]) -> Stats:
        """Compute gradients and apply them, unless they or earlier ones are not finite."""
        parameters = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
        for parameter in parameters:
            parameter.grad = None

        def checked(inputs: Any) -> Stats:
            stats = gradients(inputs)
            if found := [parameter.grad for parameter in parameters if parameter.grad is not None]:
                norm = gradient_norm(found)
                stats["diverged"] = (norm - norm).nan_to_num_(nan=1.0)  # x - x is 0 for a finite x, and NaN otherwise
            return stats

        stats = self._run(gradients.__name__, checked, inputs, parameters)
        if "diverged" in stats:  # or else the user has frozen this network
            self._diverged = th.maximum(self._diverged, stats.pop("diverged"))
            for optimizer in optimizers:
                step_unless(self._diverged, optimizer)
        return stats

    def _act(self, obs: PyTorchObs) -> th.Tensor:
        act = super()._act
        return self._run("_act", lambda obs: {"actions": act(obs)}, obs, [])["actions"]

    def _run(self, name: str, function: Computation, inputs: Any, parameters: Sequence[th.Tensor]) -> Stats:
        """Call ``function``, or replay the recording of it that is kept under ``name``."""
        if self._captured is None:
            return function(inputs)
        return self._captured[name](function, inputs, parameters, self._read_settings(self))

    def _renew_shortcuts(self) -> None:
        """If the policy has changed, renew all that refers to its tensors, and decide whether it may be replayed."""
        if self._wiring is not None and self._wiring.holds(self.policy):
            return
        self._wiring = Wiring(self.policy)
        modules, critic = self._wiring.modules, self.critic
        self._followers = {"critic": Follower(critic.owned(), self.critic_target.owned())}
        if self.actor_target is not None:
            self._followers["actor"] = Follower(self.actor, self.actor_target)
        elif critic.share_features_extractor:
            self._followers["actor"] = Follower(critic.features_extractor, self.critic_target.features_extractor)

        # A user's own class may do things in Python that a recording does not see.
        packages = {type(part).__module__.partition(".")[0] for part in (self, *modules)}
        replayable = self.device.type == "cpu" and packages <= {"sb3_gauss", "stable_baselines3", "torch"}
        self._captured = defaultdict(functools.partial(Captured, modules)) if replayable and is_available() else None
        stock = inspect.signature(OffPolicyAlgorithm).parameters
        own = [name for name in accepted_arguments(type(self)) if name not in stock and hasattr(self, name)]
        self._read_settings = operator.attrgetter("batch_size", *own)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._renew_shortcuts()
        return super()._setup_learn(*args, **kwargs)

    def _sample(self, batch_size: int) -> Batch:
        batch = replay.sample(self.replay_buffer, batch_size, self.n_steps, self.gamma, self._vec_normalize_env)
        if self.policy.squash_output and self.policy.scaling.has_constants:
            return batch._replace(actions=self.policy.scaling.select(batch.actions))
        return batch

    def _set_learning_rates(self) -> None:
        rate = self.lr_schedule(self._current_progress_remaining)
        critic_rate = rate if self.critic_learning_rate is None else self.critic_learning_rate
        self._update_learning_rate(self.actor.optimizer)
        update_learning_rate(
            self.critic.optimizer,
            critic_rate(self._current_progress_remaining) if callable(critic_rate) else critic_rate,
        )

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Make ``gradient_steps`` updates, and log the mean of their statistics."""
        self._renew_shortcuts()
        # After `load` without a buffer, num_timesteps is past learning_starts while the buffer is empty.
        wanted = min(max(self.learning_starts, self.batch_size), self.num_timesteps)
        if gradient_steps < 1 or self.replay_buffer is None or not replay.can_sample(self.replay_buffer, wanted):
            return
        self.policy.set_training_mode(True)
        self.policy.normalizer.commit()
        self.policy.advance_std(self._earlier_timesteps + self.num_timesteps)
        self._set_learning_rates()
        self._before_updates()
        self._diverged = th.zeros((), device=self.device)

        history = defaultdict(list)
        for _ in range(gradient_steps):
            self._n_updates += 1
            for name, value in self._update(self._sample(batch_size or self.batch_size)).items():
                history[name].append(value)

        means = [values[0] if len(values) == 1 else th.stack(values).mean() for values in history.values()]
        diverged, *values = th.stack([self._diverged, *means]).tolist()  # the one read from the device
        if diverged:
            raise NonFiniteError(
                f"The gradient is not finite at step {self.num_timesteps}. That update was not applied, so the model "
                "is fit to save. Lower the learning rate or reward_scale, and look for huge rewards or observations."
            )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in zip(history, values, strict=True):
            self.logger.record_mean(f"train/{name}", value)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_wiring", "_followers", "_captured", "_read_settings", "_diverged"]
