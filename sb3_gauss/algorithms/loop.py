"""The update that the five algorithms share. Each supplies the value of the next state, and the actor's loss."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import update_learning_rate

from sb3_gauss.algorithms import replay
from sb3_gauss.algorithms.agent import Agent
from sb3_gauss.checks import NonFiniteError, gradient_norm
from sb3_gauss.networks.targets import Follower

#: Scalars for the log, by name.
Stats = dict[str, th.Tensor]


class Batch(NamedTuple):
    """Transitions over k <= n steps."""

    obs: PyTorchObs
    actions: th.Tensor  # [B, D]
    returns: th.Tensor  # [B, 1]: the discounted sum of the k rewards
    discounts: th.Tensor  # [B, 1]: gamma^k, or 0 after a termination
    next_obs: PyTorchObs


class ActorCriticLoop(Agent):
    """Fits the critic to ``reward_scale * returns + discounts * V'(next_obs)``, then improves the actor.

    One update reads no value back from the device. A step with a non-finite gradient is skipped there, with all
    later ones, and ``train`` raises at its end.
    """

    policy_delay: int = 1
    _followers: dict[str, Follower] | None = None
    _diverged: th.Tensor  # 0 or 1

    @abstractmethod
    def _next_value(self, next_obs: PyTorchObs) -> th.Tensor:
        """Return V', as ``[B, 1]``. It is called without gradients."""

    @abstractmethod
    def _actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        """Return what the actor minimises, and statistics."""

    def _before_updates(self) -> None:
        """Move schedules, once per call of ``train``."""

    def _update(self, batch: Batch) -> Stats:
        stats = self._update_critic(batch)
        if self._n_updates % self.policy_delay == 0:
            stats |= self._update_actor(batch.obs)
            self._update_targets()
        return stats

    def _update_critic(self, batch: Batch) -> Stats:
        with th.no_grad():
            targets = (batch.discounts * self._next_value(batch.next_obs)).add_(batch.returns, alpha=self.reward_scale)
        loss = self.critic.loss(batch.obs, batch.actions, targets)
        self._descend(loss, [self.critic.optimizer])
        return {"critic_loss": loss}

    def _update_actor(self, obs: PyTorchObs) -> Stats:
        loss, stats = self._actor_loss(obs)
        self._descend(loss, self._actor_optimizers())
        return {"actor_loss": loss, **stats}

    def _actor_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.actor.optimizer]

    def _update_targets(self) -> None:
        self._follow("critic", self.tau)
        self._follow("actor", self.tau)

    def _follow(self, network: str, tau: float) -> None:
        if self._followers is None:
            self._followers = {"critic": Follower(self.critic.owned(), self.critic_target.owned())}
            if self.actor_target is not None:
                self._followers["actor"] = Follower(self.actor, self.actor_target)
            elif self.critic.share_features_extractor:
                self._followers["actor"] = Follower(
                    self.critic.features_extractor, self.critic_target.features_extractor
                )
        if network in self._followers:
            self._followers[network].follow(tau)

    def _descend(self, loss: th.Tensor, optimizers: Sequence[th.optim.Optimizer]) -> None:
        """Take one step down ``loss``, unless this gradient or an earlier one is not finite."""
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        norm = gradient_norm([p.grad for group in groups for p in group["params"] if p.grad is not None])
        # x - x is 0 for a finite x, and NaN otherwise.
        self._diverged = th.maximum(self._diverged, (norm - norm).nan_to_num_(nan=1.0))
        for optimizer in optimizers:
            if optimizer.param_groups[0].get("fused"):
                optimizer.found_inf = self._diverged  # type: ignore[attr-defined]
                optimizer.step()
                del optimizer.found_inf  # type: ignore[attr-defined]
            elif not self._diverged:  # other optimizers cannot skip on the device
                optimizer.step()

    def _sample(self, batch_size: int) -> Batch:
        assert self.replay_buffer is not None
        data = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        discounts = getattr(data, "discounts", None)
        discounts = (1 - data.dones) * (self.gamma if discounts is None else discounts)
        actions = self.policy.scaling.select(data.actions) if self.policy.squash_output else data.actions
        return Batch(data.observations, actions, data.rewards, discounts, data.next_observations)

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
        # After `load` without a buffer, num_timesteps is past learning_starts while the buffer is empty.
        wanted = min(max(self.learning_starts, self.batch_size), self.num_timesteps)
        if gradient_steps < 1 or self.replay_buffer is None or not replay.can_sample(self.replay_buffer, wanted):
            return
        self.policy.set_training_mode(True)
        self.policy.normalizer.commit()
        self._set_learning_rates()
        self._before_updates()
        self._diverged = th.zeros((), device=self.device)

        history = defaultdict(list)
        for _ in range(gradient_steps):
            self._n_updates += 1
            for name, value in self._update(self._sample(batch_size or self.batch_size)).items():
                history[name].append(value.detach())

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

    def set_parameters(self, *args: object, **kwargs: object) -> None:
        super().set_parameters(*args, **kwargs)  # type: ignore[arg-type]
        self._followers = None  # the policy may have built itself again

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_followers", "_diverged"]
