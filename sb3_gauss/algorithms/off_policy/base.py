"""The base class of the off-policy algorithms: their arguments, what each has to supply, and the shared update."""

import os
import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3 import sac, td3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule
from stable_baselines3.common.utils import configure_logger, update_learning_rate
from torch import nn

from sb3_gauss.accelerate.step import Report, Stats, Step
from sb3_gauss.algorithms.diagnostics import ON_BOUND
from sb3_gauss.algorithms.off_policy.additions import Additions
from sb3_gauss.algorithms.off_policy.collector import DEFAULT_WARM_UP, Collector
from sb3_gauss.checks import (
    check_action_space,
    check_bool_or_auto,
    check_choice,
    check_int,
    check_number,
    check_observation_space,
    check_rows,
    is_auto,
)
from sb3_gauss.envs.wrapping import any_action_bounds, wrap_env
from sb3_gauss.keys import as_numpy
from sb3_gauss.networks.averaging import WeightAverage
from sb3_gauss.networks.batch_norm import batch_norms, batch_statistics, track_statistics
from sb3_gauss.networks.critic import Batch, Critic, NextActions
from sb3_gauss.networks.targets import Target, polyak_update
from sb3_gauss.networks.values import MAX_VALUE
from sb3_gauss.policies.deterministic import STD3Policy
from sb3_gauss.replay.buffers import check_buffer_arguments, choose_n_steps
from sb3_gauss.storage.transitions import Transitions

#: SB3's three names for a policy differ in the default features extractor.
_EXTRACTORS = {"MlpPolicy": FlattenExtractor, "CnnPolicy": NatureCNN, "MultiInputPolicy": CombinedExtractor}
_STOCK_POLICIES = {getattr(package, name): name for package in (td3, sac) for name in _EXTRACTORS}
_SCAN_INTERVAL = 100  # the stored rewards are searched for rare large ones once in this many updates


class OffPolicyActorCritic(Collector):
    """An off-policy actor-critic. A subclass writes :meth:`next_actions` and :meth:`actor_loss`.

    Each update fits the critic to ``reward_scale * returns + discounts * Q'(next_obs, next_actions)``, then improves
    the actor and updates the target networks. The default policy has a tanh actor and two critics. The positional
    arguments are those of SB3's TD3 up to ``n_steps``. An argument that is not listed here means what it does in SB3.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param learning_rate: the rate of the actor and the critic, as a number or a function of the remaining progress
    :param learning_starts: the random steps before the first update. They are taken once in a model's life
    :param tau: how far a target network moves each time. "auto" is the class's ``auto_tau``
    :param gamma: the discount. "auto" is 0.99, and becomes 0.997 once the return sinks or levels off while
        episodes terminate after over 300 steps and none reaches the time limit. A number that you give stays as it is
    :param n_steps: the number of rewards in each return. "auto" is 3, or 1 with HER, ``optimize_memory_usage`` or a
        buffer class of yours that is no ``NStepReplayBuffer``. Use 1 if you add transitions in another order
    :param random_steps: the first steps, in which the actions stay random although updates have begun. "auto" is up to
        8,000, by the task's size, and goes on with pink noise until a sparse reward has been found. It adds none if you
        chose ``learning_starts``, ``action_noise``, gSDE or another kind of buffer, with Discrete actions, or if the
        model starts from trained weights, demonstrations or a filled buffer
    :param recency: how much a batch favours recent transitions, from 0 to 3. The age of each, as a share of the buffer,
        is a uniform number to the power of ``1 + recency``. With 1, half of a batch comes from the newest quarter. With
        0, all are equally likely, which suits a fixed dataset. HER, ``optimize_memory_usage`` and a buffer class of
        yours sample in their own way
    :param noise_color: the exponent of the exploration noise's spectrum, from 0 for white over 1 for pink to 2 for red.
        It covers the warm-up, and neither the updates nor ``action_noise``. Each environment and dimension has its own
        sequence of 1,000 steps, which runs on across episodes and saving
    :param critic_learning_rate: a separate rate for the critic, in the same forms as ``learning_rate``
    :param reward_scale: a factor on the rewards in the critic's target. With normalised rewards, it changes only the
        weight of settings in the reward's units, such as a fixed entropy coefficient, and is refused if there is none
    :param normalize_rewards: whether the critic learns in units of a scale that follows its targets. Its estimates stay
        in the reward's units. "auto" is True for a categorical critic
    :param actor_averaging: ``predict`` uses a moving average of the actor's trained weights, which spans this share of
        the updates so far, and at most 2,500. With 0, it uses the trained weights, as in SB3. An extractor that the
        critic shares is averaged too
    :param precision: "float32", or "bfloat16" for the matrix products of the hidden layers. "auto" is bfloat16 if the
        device supports it natively
    :param compile: whether to compile the update. "auto" does so if a compiler works and the run is long enough to
        repay the time. True raises an error if compiling fails
    :param demonstrations: a ``Demonstrations`` with rewards, or the path of its file, to draw part of each batch from
    :param demo_ratio: the share of each batch that is drawn from them
    :param policy_kwargs: the options of the networks, which ``docs/off_policy.md`` lists
    """

    #: The policy that each of SB3's three names stands for.
    default_policy: ClassVar[type[BasePolicy]] = STD3Policy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(_EXTRACTORS, STD3Policy)
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Box,)
    #: What "auto" stands for.
    auto_tau: ClassVar[float] = 0.03
    auto_n_steps: ClassVar[int] = 3
    #: The number of critic updates for each update of the actor.
    policy_delay = 1

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = getattr(cls, "name", cls.__name__)
        if "default_policy" in cls.__dict__:
            cls.policy_aliases = dict.fromkeys(_EXTRACTORS, cls.default_policy)

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | VectorEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = DEFAULT_WARM_UP,
        batch_size: int = 128,
        tau: float | str = "auto",
        gamma: float | str = "auto",
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | str = "auto",
        *,
        random_steps: int | str = "auto",
        recency: float = 1.0,
        noise_color: float = 0.0,
        critic_learning_rate: float | Schedule | None = None,
        reward_scale: float = 1.0,
        normalize_rewards: bool | str = "auto",
        actor_averaging: float = 0.05,
        demonstrations: Transitions | str | os.PathLike[str] | None = None,
        demo_ratio: float = 0.5,
        precision: str = "float32",
        compile: bool | str = "auto",
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: object,
    ) -> None:
        self._refuse_unknown(unknown)
        policy = self._check_policy(_STOCK_POLICIES.get(policy, policy))
        vec_env = None if env is None else wrap_env(env, verbose)
        if vec_env is not None:
            check_action_space(vec_env.action_space, self.action_spaces, self.name)  # before SB3's terser assert
        with any_action_bounds(self, vec_env):
            super().__init__(
                policy,
                vec_env,  # type: ignore[arg-type]
                learning_rate,
                buffer_size,
                learning_starts,
                batch_size,
                tau,  # type: ignore[arg-type]
                gamma,  # type: ignore[arg-type]
                train_freq,
                gradient_steps,
                action_noise,
                replay_buffer_class=replay_buffer_class,
                replay_buffer_kwargs=dict(replay_buffer_kwargs or {}),
                optimize_memory_usage=optimize_memory_usage,
                n_steps=n_steps,  # type: ignore[arg-type]
                policy_kwargs=dict(policy_kwargs or {}),
                stats_window_size=stats_window_size,
                tensorboard_log=tensorboard_log,
                verbose=verbose,
                device=device,
                seed=seed,
                support_multi_env=True,
                sde_support=False,
            )
        self._policy_name = policy if isinstance(policy, str) else None
        self.random_steps = random_steps
        self.recency = recency
        self.noise_color = noise_color
        self.critic_learning_rate = critic_learning_rate
        self.reward_scale = reward_scale
        self.normalize_rewards = normalize_rewards
        self.actor_averaging = actor_averaging
        self.demonstrations = demonstrations
        self.demo_ratio = demo_ratio
        self.precision = precision
        self.compile = compile
        if _init_setup_model:
            self._setup_model()

    # What a subclass supplies. All but the first two are optional.

    @abstractmethod
    def next_actions(self, next_obs: PyTorchObs) -> th.Tensor | NextActions:
        """Return the normalised actions, ``[B, D]``, at which the target critic is read. It runs without gradients.

        It may also return ``(actions, weights, bonus)``. N actions for each state, ``[N, B, D]``, are averaged, or
        summed with ``weights`` of ``[N, B, 1]``. A ``bonus`` of ``[B, 1]`` in the reward's units is added.
        """

    @abstractmethod
    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        """Return what the actor minimises, and a dict of tensors whose means go to the log."""

    def build(self) -> None:
        """Create further networks, optimizers and tensors, once the policy exists. As attributes, they are saved."""

    def extra_optimizers(self) -> Mapping[str, float | Schedule | None]:
        """Return the further optimizers that minimise ``actor_loss``: each one's attribute, and its learning rate.

        A rate of None follows ``learning_rate``.
        """
        return {}

    def targets(self) -> list[Target]:
        """Return the target networks, and when each of them moves."""
        critic = Target(self.critic, self.critic_target, self.tau)
        return [critic] if self.actor_target is None else [critic, Target(self.actor, self.actor_target, self.tau)]

    def before_updates(self) -> None:
        """Advance schedules of your own. It runs once per call of ``train``, and is never compiled."""

    def after_critic_step(self, stats: Stats) -> None:
        """Act on the critic's step, or add to its statistics. It may be compiled, and runs without gradients."""

    def after_actor_step(self, stats: Stats) -> None:
        """Act on the actor's step, or add to its statistics. It may be compiled, and runs without gradients."""

    def start_scale(self, returns: th.Tensor) -> None:
        """Set the critic's first scale. With normalised rewards, it gets each batch until one has a reward."""
        self.policy.value_range.start(returns, self.critic.scale, self.critic_target.scale)

    def uses_reward_units(self) -> bool:
        """Tell whether some setting is in the reward's units. In an algorithm of the user's, any might be."""
        return not type(self).__module__.startswith("sb3_gauss.")

    # What a subclass may read

    @property
    def actor(self) -> Any:  # type: ignore[override]
        """The online actor."""
        return self.policy.actor

    @property
    def actor_target(self) -> Any:
        """The target actor, or None if the algorithm has none."""
        return self.policy.actor_target

    @property
    def critic(self) -> Critic:
        """The online critic. Calling it gives a tuple of estimates, as in SB3."""
        return self.policy.critic

    @property
    def critic_target(self) -> Critic:
        """The target critic."""
        return self.policy.critic_target

    @property
    def applied(self) -> th.Tensor:
        """A boolean tensor, which is False if the last step was skipped because its gradient was not finite."""
        return self._trainer.applied

    @property
    def normalizes_rewards(self) -> bool:
        """Whether ``critic.scale`` follows the targets."""
        return self.policy.n_atoms is not None if self.normalize_rewards == "auto" else bool(self.normalize_rewards)

    # The update

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Make ``gradient_steps`` updates, and log the mean of their statistics."""
        batch_size, policy = batch_size or self.batch_size, self.policy
        if gradient_steps < 1 or not self._get_ready(gradient_steps, batch_size):
            return
        trainer, average, reports = self._trainer, policy.average, []
        untouched = self._runs_alone and trainer.has_only_known_code
        if not untouched:
            trainer.doubt()
        trainer.start()
        share = self.actor_averaging if policy.hand_over.actor_rate else 0  # a frozen clone stays exactly as it is
        with average.training(self.actor, share > 0), average.updating(self.actor, share, untouched):
            self._advance_schedules()
            for _ in range(gradient_steps):
                self._n_updates += 1
                batch = self._sample(batch_size)
                self._fit_scales(batch)
                reports += self._update(batch)
                moved = self._n_updates % self.policy_delay == 0 or not trainer.has_only_known_code
                average.add_update(self.applied, moved)
        *values, finite = th.cat([*(report.values for report in reports), trainer.finite[None]]).tolist()  # one wait
        if not finite:
            raise self._diverged()
        policy.hand_over.count(critic_steps=gradient_steps)
        self._log_updates(reports, values)

    def _log_updates(self, reports: list[Report], values: list[float]) -> None:
        logger, history = self.logger, defaultdict(list)
        for name, value in zip((name for report in reports for name in report.names), values, strict=True):
            history[name].append(value)
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, found in history.items():
            logger.record_mean(f"train/{name}", sum(found) / len(found))

    def _get_ready(self, gradient_steps: int, batch_size: int) -> bool:
        """Tell whether there is enough to sample. Outside ``learn``, also do what that would have prepared."""
        stored = self.replay.n_stored
        if self._steps_of_call is not None:
            # A model that was loaded without its buffer waits for one batch, but for at most half of a short call.
            return stored >= max(
                min(batch_size, self.learning_starts, self._steps_of_call // 2, self.buffer_size // 2), 1
            )
        if not stored:
            warnings.warn(
                "train made no update, because the replay buffer has too few transitions. Call learn or "
                "load_replay_buffer first.",
                stacklevel=3,
            )
            return False
        self._trainer.plan(self.compile, gradient_steps, batch_size, self.actor, self.critic)
        self._logger = getattr(self, "_logger", None) or configure_logger(self.verbose)
        return True

    def _advance_schedules(self) -> None:
        self.policy.advance_std(self.lifetime_steps)
        extra = {attrgetter(name)(self): rate for name, rate in self.extra_optimizers().items()}
        rates = {self.actor.optimizer: None, self.critic.optimizer: self.critic_learning_rate, **extra}
        self._update_learning_rate([optimizer for optimizer in rates if extra.get(optimizer) is None])
        for optimizer, rate in rates.items():
            present = self._present_rate(rate)
            if present is not None:
                update_learning_rate(optimizer, present)
        self.policy.value_range.prepare(self.critic.optimizer, self.gamma)
        self.before_updates()

    def _sample(self, batch_size: int) -> Batch:
        batch = self.replay.sample(batch_size, self.demo_ratio, self.recency, self._vec_normalize_env)
        return batch if self.reward_scale == 1 else batch._replace(returns=self.reward_scale * batch.returns)

    def _fit_scales(self, batch: Batch) -> None:
        """Keep the normalisers of the observations and of the values fitted to what is sampled."""
        policy, replay = self.policy, self._replay
        if policy.statistics.count < replay.n_stored + replay.n_shown:  # rows that were loaded or added by hand
            policy.observe(as_numpy(batch.obs))
        policy.commit_statistics()
        if self.normalizes_rewards and not policy.value_range.started:
            self.start_scale(batch.returns)
        if self.normalizes_rewards and self._n_updates % _SCAN_INTERVAL == 0:
            policy.value_range.make_room(self.reward_scale * replay.recurring_reward(self._vec_normalize_env))

    def _update(self, batch: Batch) -> list[Report]:
        reports = self._critic_step(batch)
        if self._n_updates % self.policy_delay == 0:
            reports += self._actor_step(batch) if self.policy.hand_over.actor_rate else self._wait_for_critic(batch)
        for target in self.targets():
            if target.is_due(self._n_updates):
                self._move(target)
        return reports

    def _training(self, *networks: nn.Module) -> AbstractContextManager[None]:
        """Enter train mode. Only ``networks`` use batch statistics, and only in the context that is returned."""
        self.policy.set_training_mode(True)
        return batch_statistics([norm for network in networks for norm in batch_norms(network)])

    def _critic_step(self, batch: Batch) -> list[Report]:
        step = Step(
            self._critic_objective,
            [self.critic.optimizer],
            after=self._end_critic_step,
            mode=self._critic_mode,
            norm_name="critic_gradient_norm",
        )
        return self._trainer.steps(step, [batch])

    def _critic_mode(self) -> AbstractContextManager[None]:
        return self._training(*[self.critic, self.critic_target] if self.critic.stacks_batches else [])

    def _critic_objective(self, batch: Batch) -> tuple[th.Tensor, Stats]:
        with th.no_grad():
            following = self.next_actions(batch.next_obs)
        following = NextActions(following) if isinstance(following, th.Tensor) else NextActions(*following)
        loss, stats = self.critic.loss(batch, following, self.critic_target)
        if not self.critic.discrete:
            stats["actions_on_bound"] = (batch.actions.abs() > ON_BOUND).float().mean()
        return loss, {"critic_loss": loss, **stats}

    def _end_critic_step(self, stats: Stats) -> None:
        if self.critic.weight_norm:
            self.critic.project_weights()
        self.after_critic_step(stats)
        self._move_targets("critic")
        if self.normalizes_rewards:
            self.policy.value_range.follow(self.critic.scale, stats, self.tau, self.applied)
            stats["return_scale"] = self.critic.scale.clone()

    def _actor_step(self, batch: Batch) -> list[Report]:
        step = Step(
            self._actor_objective,
            [self.actor.optimizer, *(attrgetter(name)(self) for name in self.extra_optimizers())],
            after=self._end_actor_step,
            mode=self._actor_mode,
            norm_name="actor_gradient_norm",
        )
        with self.policy.hand_over.slowing(self.actor.optimizer):
            return self._trainer.steps(step, [batch.obs])

    def _actor_mode(self) -> AbstractContextManager[None]:
        return self._training(*[self.actor] if self.policy.actor_has_batch_norm else [])

    def _actor_objective(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        loss, stats = self.actor_loss(obs)
        return loss, {"actor_loss": loss, **stats}

    def _end_actor_step(self, stats: Stats) -> None:
        if self.actor.weight_norm:
            self.actor.project_weights()
        self.after_actor_step(stats)
        self._move_targets("actor")

    @th.no_grad()
    def _wait_for_critic(self, batch: Batch) -> list[Report]:
        """Stand in for the step of a cloned actor, which is frozen while its critic catches up.

        Its batch norms already track the buffer, or their statistics would change its actions at its first steps.
        """
        if self.policy.actor_has_batch_norm:
            track_statistics(batch_norms(self.actor), lambda: self.actor(batch.obs, deterministic=True))
        stats: Stats = {}
        self.after_actor_step(stats)
        self._move_targets("actor")
        return [Report.of(stats, self.device)]

    def _move_targets(self, step: str) -> None:
        for target in self.targets():
            if target.when == step:
                self._move(target)

    def _move(self, target: Target) -> None:
        rate = target.rate * self.applied  # a product, because a compiled graph cannot branch
        if target.copy is self.critic_target:
            self.policy.update_critic_target(rate)
        else:
            polyak_update(target.network, target.copy, rate)

    def _plan_updates(self, updates: float) -> None:
        """Compile the update now if it is to be compiled, on a blank batch, so that this does not stall an episode."""
        if self.use_sde:
            self.actor.head.noise_matrices().resize(self.n_envs)
        self._trainer.plan(self.compile, updates, self.batch_size, self.actor, self.critic)
        if self._trainer.will_compile and updates:
            own = [getattr(self, name) for name in self._additions.networks]
            tensors = [getattr(self, name) for name in self._additions.tensors]
            batch = self.replay.blank_batch(self.batch_size)
            with self._trainer.rehearsal(self.policy, *own, tensors=tensors), self.policy.as_in_update():
                self._critic_step(batch)
                self._actor_step(batch)
                self._trainer.acting((self._blank_observation(), self._actor_noise(np.zeros)))

    # Setting up, saving and loading

    def _check_policy(self, policy: Any) -> str | type[BasePolicy]:
        own = self.policy_aliases["MlpPolicy"]
        if not isinstance(policy, type):
            check_choice("policy", policy, self.policy_aliases)
        elif not issubclass(policy, own):
            raise ValueError(
                f"policy={policy.__name__} does not work with {self.name}. Use 'MlpPolicy', 'CnnPolicy' or "
                f"'MultiInputPolicy' with policy_kwargs, or subclass {own.__module__}.{own.__name__}."
            )
        return policy

    def check_arguments(self) -> None:
        check_action_space(self.action_space, self.action_spaces, self.name)
        check_observation_space(self.observation_space)
        super().check_arguments()
        self.buffer_size = check_rows("buffer_size", self.buffer_size)
        self.batch_size = check_rows("batch_size", self.batch_size)
        self.tau = check_number("tau", self.auto_tau if is_auto("tau", self.tau) else self.tau, 0, 1)
        self.reward_scale = check_number("reward_scale", self.reward_scale, 0, above=True)
        check_bool_or_auto("normalize_rewards", self.normalize_rewards)
        self.actor_averaging = check_number("actor_averaging", self.actor_averaging, 0, 1)
        self.demo_ratio = check_number("demo_ratio", self.demo_ratio, 0, 1)
        if self.demonstrations is None and self.demo_ratio != 0.5 and self._was_given("demo_ratio"):
            raise ValueError("demo_ratio has no meaning without demonstrations. Give those, or remove it.")
        if isinstance(self.demonstrations, os.PathLike):  # a pickled path opens only on its own kind of system
            self.demonstrations = os.fspath(self.demonstrations)
        check_int("policy_delay", self.policy_delay)
        self.recency = check_number("recency", self.recency, 0, 3)
        check_buffer_arguments(self, self.recency not in (0, 1) and self._was_given("recency"))
        self.n_steps = choose_n_steps(self, self.auto_n_steps)

    def _setup_model(self) -> None:
        options = self._begin_setup() | (dict(use_sde=True) if self.use_sde else {})
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        if self._policy_name:
            options.setdefault("features_extractor_class", _EXTRACTORS[self._policy_name])
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **options)  # type: ignore[assignment]
        self.policy.to(self.device)
        self._setup_replay()
        before = dict(self.__dict__)
        self.build()
        new = {name: value for name, value in self.__dict__.items() if value is not before.get(name)}
        self._additions = Additions(new, [self.actor.normalizer, self.critic.normalizer])
        if self._replaced_at_load is None:
            self._check_networks()
            self._check_reward_scale()
            self._check_own_train()
            # This reads and checks the demonstrations, which a loaded model needs only once it learns.
            self._replay.use(self.replay_buffer, self.demonstrations, self.n_steps, self.gamma)

    def _check_networks(self) -> None:
        if self.policy.actor_has_batch_norm and self.batch_size < 2:
            raise ValueError(
                "batch_size=1 does not work with batch norm in the actor. Raise it, or set plain_actor=True in "
                "policy_kwargs."
            )
        if self.policy.n_atoms and not self.normalizes_rewards and self.reward_scale == 1:
            warnings.warn(
                f"With normalize_rewards=False, the categorical critic cuts off values beyond +-{MAX_VALUE:g}. "
                "Choose a reward_scale that makes them fit, or set n_atoms=None in policy_kwargs.",
                stacklevel=2,
            )

    def _check_own_train(self) -> None:
        """Refuse a ``train`` that replaces ours by SB3's, whose squared error would stay within the first atoms."""
        names = getattr(getattr(self.train, "__code__", None), "co_names", ())
        if "batch_norm_stats" in names or (self.policy.n_atoms and "backward" in names and "train" not in names):
            raise ValueError(
                f"{type(self).__name__}.train makes the whole update itself, as in SB3, but this critic has a loss and "
                "a scale of its own. Remove that method, and put your changes into actor_loss and next_actions."
            )

    def _check_reward_scale(self) -> None:
        if self.reward_scale != 1 and self.normalizes_rewards and not self.uses_reward_units():
            raise ValueError(
                f"reward_scale={self.reward_scale:g} has no effect, because {self.name} normalises the rewards and "
                "none of its settings is in their units. Remove it, or pass normalize_rewards=False."
            )

    def _end_load(self, replaced: list[str]) -> None:
        super()._end_load(replaced)
        if {"batch_size", "normalize_rewards"}.intersection(replaced):
            self._check_networks()
        if "reward_scale" in replaced:
            self._check_reward_scale()

    @property
    def _average(self) -> WeightAverage:
        """The name under which archives hold the trained weights."""
        return self.policy.average

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_additions"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        own = self._additions
        extra = dict.fromkeys([*own.networks, *own.optimizers, *self.extra_optimizers()])
        tensors = ["_average.count", "_average.average", "_average.trained", *own.tensors]
        return ["policy", "actor.optimizer", "critic.optimizer", *extra], tensors
