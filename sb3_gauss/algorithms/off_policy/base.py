"""The base class of the off-policy algorithms: collecting experience, the shared update, saving and loading."""

import math
import warnings
from abc import abstractmethod
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs
from stable_baselines3.common.utils import configure_logger, obs_as_tensor, update_learning_rate
from typing_extensions import Self

from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.accelerate.step import Stats, Trainer
from sb3_gauss.algorithms.diagnostics import ON_BOUND, log_replay
from sb3_gauss.algorithms.off_policy.arguments import EXTRACTORS, OffPolicyArguments
from sb3_gauss.algorithms.off_policy.returns import ReturnTracker
from sb3_gauss.arguments import load_arguments
from sb3_gauss.checks import check_int
from sb3_gauss.envs.wrapping import needs_reset, reset_steps
from sb3_gauss.finite import NonFiniteError, check_transition, gradient_norm
from sb3_gauss.networks.averaging import AddUpdate, WeightAverage
from sb3_gauss.networks.batch_norm import batch_norms, track_statistics, use_batch_statistics
from sb3_gauss.networks.critic import Batch, NextActions
from sb3_gauss.networks.normalizer import Standardizations, compensate
from sb3_gauss.networks.targets import polyak_update
from sb3_gauss.policies.base import as_numpy
from sb3_gauss.policies.hand_over import actor_rate, at_actor_rate, check_raw_observations
from sb3_gauss.replay import buffers as replay
from sb3_gauss.replay.demonstrations import read_demonstrations, sample_mixed
from sb3_gauss.storage.archives import STAMP, inspect_archive, stamp
from sb3_gauss.storage.buffer_file import read_replay_buffer, write_replay_buffer
from sb3_gauss.storage.files import writing
from sb3_gauss.storage.training_wrappers import TrainingWrappers

_GRADIENT_LOG_INTERVAL = 10  # gradient norms are measured once in this many updates of the actor


class OffPolicyActorCritic(OffPolicyArguments):
    """An off-policy actor-critic. A subclass writes :meth:`next_actions` and :meth:`actor_loss`.

    Each update fits the critic to ``reward_scale * returns + discounts * Q'(next_obs, next_actions)``, then improves
    the actor and updates the target networks. The default policy has a tanh actor and two critics. The positional
    arguments are those of SB3's TD3 up to ``n_steps``. An argument that is not listed here means what it does in SB3.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param learning_rate: the rate of the actor and the critic, as a number or a function of the remaining progress
    :param learning_starts: the random steps before the first update. They are taken once in a model's life
    :param n_steps: the number of rewards in each return. "auto" is 3, but 1 in SAC or if the buffer supports no more
    :param critic_learning_rate: a separate rate for the critic, in the same forms as ``learning_rate``
    :param reward_scale: a factor on the rewards in the critic's target. It is refused where it would have no effect
    :param normalize_rewards: whether the critic learns in units of a scale that follows its targets. Its estimates stay
        in the reward's units. "auto" is True for a categorical critic
    :param actor_averaging: ``predict`` uses a moving average of the actor's trained weights, which spans this share of
        the updates so far, and at most 10,000. With 0, it uses the trained weights, as in SB3
    :param precision: "float32", or "bfloat16" for the matrix products of the hidden layers. "auto" is bfloat16 if the
        device supports it natively
    :param compile: whether to compile the update. "auto" does so if a compiler works and the run is long enough to
        repay the time. True raises an error if compiling fails
    :param demonstrations: a ``Demonstrations`` with rewards, or the path of its file, to draw part of each batch from
    :param demo_ratio: the share of each batch that is drawn from them
    :param policy_kwargs: the options of the networks, which ``docs/off_policy.md`` lists
    """

    # The types that these attributes have once the model is set up
    env: Any
    device: th.device
    n_steps: int
    train_freq: Any
    policy_kwargs: dict[str, Any]
    replay_buffer: Any
    action_space: Any
    _last_obs: Any

    policy_delay = 1  # critic updates for each update of the actor and the targets
    _earlier_timesteps = 0  # the steps of earlier calls of learn(), which num_timesteps no longer counts
    _under_vec_normalize: bool | None = None  # whether VecNormalize normalised observations in the last learn()
    _collected = 0  # the transitions that this object has stored
    _least_rows = 1
    _learning = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = getattr(cls, "name", cls.__name__)

    @abstractmethod
    def next_actions(self, next_obs: PyTorchObs) -> th.Tensor | NextActions:
        """Return the normalised actions, ``[B, D]``, at which the target critic is read. It runs without gradients."""

    @abstractmethod
    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        """Return what the actor minimises, and a dict of tensors whose means go to the log."""

    @property
    def actor(self) -> Any:  # type: ignore[override]
        """The online actor."""
        return self.policy.actor

    @property
    def actor_target(self) -> Any:
        """The target actor, or None if the algorithm has none."""
        return self.policy.actor_target

    @property
    def critic(self) -> Any:
        """The online critic. Calling it gives a tuple of estimates, as in SB3."""
        return self.policy.critic

    @property
    def critic_target(self) -> Any:
        """The target critic."""
        return self.policy.critic_target

    @property
    def compiled(self) -> bool:
        """Whether the last update ran compiled."""
        return self._trainer.compiled

    def _trained_actor(self) -> AbstractContextManager[AddUpdate]:
        """Return a context in which the actor has its trained weights, and not their average."""
        share = self.actor_averaging if actor_rate(self.policy) else 0  # a frozen clone stays exactly as it is
        return self._average.trained_weights(self.actor, share)

    # Setting up

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_int("policy_delay", self.policy_delay)

    def _setup_model(self) -> None:
        if not hasattr(self, "action_space"):
            raise ValueError(f"{self.name} needs an environment. Pass env, or use {self.name}.load.")
        replaced = vars(self).pop("_replaced_at_load", None)
        try:
            self._check_arguments()
        except ValueError as error:
            if replaced is None or any(name in str(error) for name in replaced):
                raise
            warnings.warn(f"The model was saved with an argument out of range. {error}", stacklevel=4)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._precision = resolve_precision(self.precision, self.device)
        options = {**self.policy_kwargs, "precision": self._precision}
        if self._policy_name:
            options.setdefault("features_extractor_class", EXTRACTORS[self._policy_name])
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **options)
        self.policy.to(self.device)
        if replaced is None:  # a loaded policy gets its saved options only with its weights
            self._check_networks()
            self._training_wrappers = TrainingWrappers(self.env)
            read_demonstrations(self)  # a loaded model needs them only once it learns
        if replaced is None or "reward_scale" in replaced:
            self._check_reward_scale()
        self._returns = ReturnTracker(self.n_envs)
        self._trainer = Trainer(type(self).__name__, self.device)
        self._average = WeightAverage(self.device)
        setattr(self, STAMP, stamp(self.name, type(self)))
        if self.replay_buffer is None:
            self.replay_buffer = replay.make_buffer(self)
        else:  # from an archive that was saved with include=["replay_buffer"]
            self._use_replay_buffer(self.replay_buffer)

    def _use_replay_buffer(self, buffer: ReplayBuffer) -> None:
        """Take over a buffer that was filled earlier."""
        replay.check_fits(buffer, self.observation_space, self.actor.action_space, self.n_envs)
        replay.set_horizon(buffer, self.n_steps, self.gamma)
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self.env
        buffer.device = self.device
        self.replay_buffer = buffer

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> Any:
        if self.env is None:
            raise ValueError(f"{self.name} has no environment to learn in. Pass env to load, or call set_env.")
        if self.policy.hand_over is not None:
            check_raw_observations(self)
        self._check_action_noise()  # it may have been set as an attribute since the model was built
        read_demonstrations(self)
        if self.replay_buffer is None:
            self.replay_buffer = replay.make_buffer(self)
        replay.set_horizon(self.replay_buffer, self.n_steps, self.gamma)
        if reset_steps(self.env) is not None:
            replay.check_takes_reset_steps(self.replay_buffer)
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.env = self.env  # after set_env, the old one may be closed
        if needs_reset(self.env):
            self._last_obs = None
        if reset_num_timesteps or self._last_obs is None:
            replay.end_episodes(self.replay_buffer, self.n_steps)
            self._returns = ReturnTracker(self.n_envs)
        if self._lifetime_steps == 0:
            self.policy.note_first_step()
        warm_up = max(self.learning_starts - self._lifetime_steps, 0)
        self._plan_updates(self._updates_in(max(total_timesteps - warm_up, 0)), self.batch_size)
        if self._trainer.will_compile and total_timesteps > warm_up:
            self._rehearse()
        # A model that was loaded without its buffer waits for one batch, but for no more than half of a short call.
        self._least_rows = min(self.batch_size, total_timesteps // 2)
        if reset_num_timesteps:
            self._earlier_timesteps += self.num_timesteps
        self._training_wrappers = TrainingWrappers(self.env)
        self._under_vec_normalize = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        self._check_transition(self._last_obs, np.zeros(0), [])
        return result

    @property
    def _lifetime_steps(self) -> int:
        """The environment steps of all calls of ``learn``."""
        return self._earlier_timesteps + self.num_timesteps

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """Stop at 0. The last steps may overshoot the total, and a linear schedule would then turn negative."""
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _rehearse(self) -> None:
        """Compile the update now, on a blank batch, so that it does not stall an episode."""
        batch = self._prepare(replay.blank_batch(self))
        with self._trainer.rehearsal(self.policy), self.policy.as_in_update():
            self._critic_step(batch)
            self._actor_step(batch)

    def _updates_in(self, steps: int) -> float:
        """Estimate the number of updates in ``steps`` environment steps, assuming episodes of 1,000 steps."""
        frequency, unit = self.train_freq
        steps_per_call = frequency * (self.n_envs if unit.value == "step" else 1000)
        return steps if self.gradient_steps < 0 else steps / steps_per_call * self.gradient_steps

    def _plan_updates(self, updates: float, batch_size: int) -> None:
        weights = sum(p.numel() for network in (self.actor, self.critic) for p in network.parameters())
        self._trainer.plan(self.compile, updates, batch_size * weights)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` environment steps, and return self. The arguments are SB3's."""
        tb_log_name = tb_log_name or self.name
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        self._learning = True
        try:
            while self.num_timesteps < total_timesteps:
                rollout = self.collect_rollouts(
                    self.env,
                    callback=callback,
                    train_freq=self.train_freq,
                    replay_buffer=self.replay_buffer,
                    action_noise=self.action_noise,
                    learning_starts=self.learning_starts,
                    log_interval=log_interval,
                )
                if not rollout.continue_training:
                    break
                gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
                # Unlike SB3, count the warm-up from the model's first step, so that a later call does not repeat it.
                if gradient_steps > 0 and self._lifetime_steps > self.learning_starts:
                    self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)
        finally:
            self._learning = False
        self._training_wrappers.update()
        callback.on_training_end()
        return self

    # Collecting experience. Only finite values are stored, and no stored episode continues across a reset.

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        rollout = super().collect_rollouts(*args, **kwargs)
        if not rollout.continue_training:
            self._last_obs = None  # SB3 drops the step on which a callback stops, so the episode cannot go on
        return rollout

    def _default_noise(self, shape: tuple[int, ...]) -> np.ndarray | float:
        """Return what is added to normalised actions when the user has given no ``action_noise``."""
        return 0.0

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        is_trained = self._n_updates > 0 or self.policy.hand_over is not None or self.policy.value_range.started
        at_random = self._lifetime_steps < learning_starts and not is_trained
        if at_random and self.actor.action_space is not self.action_space:
            scaled = self.action_space.np_random.uniform(-1, 1, (n_envs, *self.action_space.shape))
            scaled = scaled if action_noise is None else np.clip(scaled + action_noise(), -1, 1)
            return self.policy.unscale_action(scaled), scaled  # the warm-up stays within action_scale
        if at_random:
            return super()._sample_action(self.num_timesteps + 1, action_noise, n_envs)
        if not self.actor.normalizer.active:
            self._commit_statistics()  # the policy's first action may come before its first update
        if not self.policy.squash_output:
            with self._trained_actor():
                return super()._sample_action(0, action_noise, n_envs)
        # This skips predict, because the observation is already batched and checked, and because the noise is added
        # in normalised units.
        if self.actor.training:
            self.policy.set_training_mode(False)
        with th.no_grad(), self._trained_actor():
            scaled = self.policy(obs_as_tensor(self._last_obs, self.device)).cpu().numpy()
        scaled = scaled.reshape(n_envs, *self.action_space.shape)
        noise = self._default_noise(scaled.shape) if action_noise is None else action_noise()
        scaled = np.minimum(np.maximum(scaled + noise, -1), 1)
        if math.isnan(scaled.sum()):
            raise NonFiniteError(
                f"The action at step {self.num_timesteps} is NaN, though the observation is finite. "
                "Lower the learning rate, and check the action noise."
            )
        return self.policy.unscale_action(scaled), scaled

    def _check_transition(self, observation: Any, reward: np.ndarray, infos: list[dict[str, Any]]) -> None:
        try:
            check_transition(observation, reward, infos, self.num_timesteps, self._vec_normalize_env)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._check_transition(new_obs, reward, infos)
        self.policy.observe(self._last_obs)
        if isinstance(replay_buffer, HerReplayBuffer):
            # HER trains on achieved goals in the place of desired ones, which may vary far less, or not at all.
            self.policy.observe({**self._last_obs, "desired_goal": self._last_obs["achieved_goal"]})
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._collected += len(dones)
        resets = reset_steps(self.env)
        if resets is not None and resets.any():
            replay.replace_reset_steps(replay_buffer, resets)
        self._log_returns(reward, dones, infos, resets)
        if resets is not None:
            dones[resets] = False  # SB3 goes on to count these dones as episodes

    def _log_returns(self, rewards: np.ndarray, dones: np.ndarray, infos: Any, resets: np.ndarray | None) -> None:
        time_limits = np.zeros_like(dones)
        for env in dones.nonzero()[0]:
            time_limits[env] = infos[env].get("TimeLimit.truncated", False)
        obtained = self._returns.add(rewards, dones, time_limits, self.gamma)
        for value in obtained if resets is None else obtained[~resets[dones]]:
            self.logger.record_mean("train/discounted_return", self.reward_scale * value)

    def dump_logs(self) -> None:
        """Write the log as SB3 does, with the diagnostics of the newest transitions."""
        if self.logger.output_formats and self.replay_buffer is not None and self.replay_buffer.size():
            with self._trained_actor():
                log_replay(self)
        super().dump_logs()

    def _commit_statistics(self) -> None:
        """Normalise by the observations that have been counted, if enough of them are new."""

        def adjust(network: Any, new: Standardizations) -> None:
            change = partial(compensate, network, new)
            if network is self.actor:
                self._average.change_both(network, change)
            else:
                change()

        self.policy.commit_statistics(adjust)

    def _start_value_range(self, batch: Batch) -> None:
        self.policy.value_range.start(batch.returns, self.critic.scale, self.critic_target.scale)

    # Training. The two objectives and the hooks after their steps may be compiled, so they use only tensor operations.

    def _critic_objective(self, batch: Batch) -> tuple[th.Tensor, Stats]:
        with th.no_grad():
            following = self.next_actions(batch.next_obs)
        following = NextActions(following) if isinstance(following, th.Tensor) else NextActions(*following)
        loss, stats = self.critic.loss(batch, following, self.critic_target)
        if not self.critic.discrete:
            stats["actions_on_bound"] = (batch.actions.abs() > ON_BOUND).float().mean()
        return loss, {"critic_loss": loss, **stats}

    def _after_critic_step(self, stats: Stats) -> None:
        """Run after each optimizer step of the critic. A subclass may override this."""

    def _actor_objective(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        loss, stats = self.actor_loss(obs)
        return loss, {"actor_loss": loss, **stats}

    def _actor_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.actor.optimizer]

    def _if_applied(self, rate: float) -> th.Tensor:
        """Return ``rate``, or 0 after a non-finite gradient. It is a product because a compiled graph cannot branch."""
        return rate * self._trainer.finite

    def _after_actor_step(self, stats: Stats) -> None:
        """Update the target networks after each optimizer step of the actor."""
        self.policy.update_critic_target(self._if_applied(self.tau))
        if self.actor_target is not None:
            polyak_update(self.actor, self.actor_target, self._if_applied(self.tau))

    def _finish_critic_step(self, stats: Stats) -> None:
        if self.critic.weight_norm:
            self.critic.project_weights()
        self._after_critic_step(stats)
        if self._normalizes_rewards:
            self.policy.value_range.follow(self.critic.scale, stats, self.tau, self._trainer.finite)
            stats["return_scale"] = self.critic.scale.clone()

    def _finish_actor_step(self, stats: Stats) -> None:
        if self.actor.weight_norm:
            self.actor.project_weights()
        self._after_actor_step(stats)

    def _step(self, name: str, norms: list[Any], *args: Any) -> Stats:
        """Take an optimizer step of the "actor" or the "critic". ``norms`` use batch statistics only during it."""
        use_batch_statistics(norms, True)
        try:
            stats = self._trainer.step(*args)
        finally:
            use_batch_statistics(norms, False)
        if (self._n_updates - self.policy_delay) % (_GRADIENT_LOG_INTERVAL * self.policy_delay) == 0:
            gradients = [p.grad for p in getattr(self, name).parameters() if p.grad is not None]
            stats |= {f"{name}_gradient_norm": gradient_norm(gradients)} if gradients else {}
        return stats

    def _critic_step(self, batch: Batch) -> Stats:
        norms = []
        if self.policy.actor_has_batch_norm:
            use_batch_statistics(batch_norms(self.actor), False)
        if self.critic.stacks_batches:
            norms = batch_norms(self.critic.q_networks) + batch_norms(self.critic_target.q_networks)
        optimizers = [self.critic.optimizer]
        return self._step("critic", norms, self._critic_objective, batch, optimizers, self._finish_critic_step)

    def _actor_step(self, batch: Batch) -> Stats:
        norms = batch_norms(self.actor) if self.policy.actor_has_batch_norm else []
        with at_actor_rate(self.policy):
            optimizers = self._actor_optimizers()
            return self._step("actor", norms, self._actor_objective, batch.obs, optimizers, self._finish_actor_step)

    def _update(self, batch: Batch) -> Stats:
        stats = self._critic_step(batch)
        if self._n_updates % self.policy_delay == 0 and actor_rate(self.policy) == 0:
            # A cloned actor is frozen while its critic catches up. Its batch norms already track the buffer, because
            # otherwise their statistics would change its actions at its first steps, however low its learning rate.
            if self.policy.actor_has_batch_norm:
                track_statistics(batch_norms(self.actor), lambda: self.actor(batch.obs, deterministic=True))
            with th.no_grad():
                self._after_actor_step(stats)  # the target networks are still updated
        elif self._n_updates % self.policy_delay == 0:
            stats |= self._actor_step(batch)
        return stats

    def _sample(self, batch_size: int) -> Batch:
        return self._prepare(sample_mixed(self, batch_size))

    def _prepare(self, batch: Batch) -> Batch:
        if self.policy.squash_output and self.policy.scaling.has_constants:
            batch = batch._replace(actions=self.policy.scaling.select(batch.actions))
        return batch if self.reward_scale == 1 else batch._replace(returns=self.reward_scale * batch.returns)

    def _scheduled_optimizers(self) -> list[th.optim.Optimizer]:
        """Return the optimizers that follow ``learning_rate``, in the order in which SB3 lists them."""
        return [self.actor.optimizer, self.critic.optimizer]

    def _before_updates(self) -> None:
        """Advance the learning rates and other schedules, once per call of ``train``."""
        self.policy.advance_std(self._lifetime_steps)
        self._update_learning_rate(self._scheduled_optimizers())
        if (rate := self.critic_learning_rate) is not None:
            rate = rate(self._current_progress_remaining) if callable(rate) else rate
            update_learning_rate(self.critic.optimizer, rate)
        self.policy.value_range.prepare(self.critic.optimizer, self.gamma)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Make ``gradient_steps`` updates, and log the mean of their statistics."""
        if gradient_steps < 1:
            return
        stored = 0 if self.replay_buffer is None else replay.n_transitions(self.replay_buffer, self._collected)
        if stored < max(min(self._least_rows, self.learning_starts, self.buffer_size // 2), 1):
            if not self._learning:
                warnings.warn(
                    "train made no update, because the replay buffer has too few transitions. Call learn or "
                    "load_replay_buffer first.",
                    stacklevel=2,
                )
            return
        batch_size = batch_size or self.batch_size
        if not self._learning:
            self._plan_updates(gradient_steps, batch_size)
            self._logger = getattr(self, "_logger", None) or configure_logger(self.verbose)
        self.policy.set_training_mode(True)
        self._trainer.finite.fill_(True)
        history, shown = defaultdict(list), read_demonstrations(self)
        n_shown = 0 if shown is None else shown.buffer.size()
        with self._trained_actor() as add_to_average:
            self._before_updates()
            for _ in range(gradient_steps):
                self._n_updates += 1
                batch = self._sample(batch_size)
                if self.policy.statistics.count < stored + n_shown:  # rows that were loaded or added by hand
                    self.policy.observe(as_numpy(batch.obs))
                self._commit_statistics()
                if self._normalizes_rewards and not self.policy.value_range.started:
                    self._start_value_range(batch)
                for name, value in self._update(batch).items():
                    history[name].append(value)
                add_to_average(self._trainer.finite)

        means = [values[0] if len(values) == 1 else th.stack(values).mean() for values in history.values()]
        finite, *values = th.stack([self._trainer.finite, *means]).tolist()
        if not finite:
            raise NonFiniteError(
                f"The gradient is not finite at step {self.num_timesteps}. That update was not applied, so the model "
                "is safe to save. Lower the learning rate or reward_scale, and look for huge rewards or observations."
            )
        if self.policy.hand_over is not None:
            self.policy.hand_over.critic_steps += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in zip(history, values, strict=True):
            self.logger.record_mean(f"train/{name}", value)

    # Saving and loading

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_trainer",
            "_learning",
            "_collected",
            "_least_rows",
            "_returns",
            "_demo_replay",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        tensors = ["_average.count", "_average.average", "_average.trained"]
        return ["policy", "actor.optimizer", "critic.optimizer"], tensors

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Save the model as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "zip") as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(
        cls,
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load as SB3 does. Keywords replace saved arguments. An archive holds pickles, so open only trusted ones."""
        path, saved = inspect_archive(path)
        if (name := saved[STAMP]["class"]) != cls.name:
            raise ValueError(f"{path} was saved by {name}, not {cls.name}. Use {name}.load or sb3_gauss.load.")
        replaced = [*kwargs, *(custom_objects or ()), "n_envs", "environment"]
        kwargs = load_arguments(cls, saved, kwargs) | {"_replaced_at_load": replaced}
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    def save_replay_buffer(self, path: Any) -> None:
        """Save the replay buffer as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "pkl") as file:
            write_replay_buffer(self.replay_buffer, file)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer that this package or SB3 saved. It takes this model's ``n_steps`` and ``gamma``.

        :param path: the file
        :param truncate_last_traj: whether to end the episodes that were running when it was saved
        """
        buffer = read_replay_buffer(path)
        if isinstance(buffer, HerReplayBuffer) and self.env is None:
            raise ValueError("A HerReplayBuffer needs the environment. Pass env to load, or call set_env first.")
        self._use_replay_buffer(buffer)
        if truncate_last_traj:
            replay.end_episodes(buffer, self.n_steps)
