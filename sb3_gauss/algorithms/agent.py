"""The arguments that the five algorithms share: how they are checked, and the policy and buffer that they set up."""

import warnings
from itertools import zip_longest
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer, td3
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_gauss.algorithms import replay
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import (
    check_action_space,
    check_choice,
    check_int,
    check_keys,
    check_number,
    check_observation_space,
)
from sb3_gauss.networks.products import has_native_bfloat16
from sb3_gauss.networks.scaling import has_bounds
from sb3_gauss.policies.off_policy import ActorCritic

SelfAgent = TypeVar("SelfAgent", bound="Agent")

_DEFAULT_N_STEPS = 3
_EXTRACTORS = {"MlpPolicy": FlattenExtractor, "CnnPolicy": NatureCNN, "MultiInputPolicy": CombinedExtractor}
_TD3_POLICIES = {td3.MlpPolicy: "MlpPolicy", td3.CnnPolicy: "CnnPolicy", td3.MultiInputPolicy: "MultiInputPolicy"}


def policy_aliases(policy: type[ActorCritic]) -> dict[str, Any]:
    """Return SB3's three names for ``policy``. They differ in the default features extractor."""
    return dict.fromkeys(_EXTRACTORS, policy)


class Agent(OffPolicyAlgorithm):
    """An off-policy algorithm's arguments. The positional ones are those of SB3's TD3.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: the environment, or its id
    :param learning_rate: a number, or a function of the remaining progress; the critic's too, unless it has its own
    :param n_steps: rewards in each return; None is 3, or 1 where the buffer cannot do more
    :param critic_learning_rate: the critic's own, in the same forms
    :param reward_scale: multiplies the rewards in the critic's target
    :param precision: "float32", or "bfloat16" for the products of the hidden layers
    :param policy_kwargs: the options of the networks, which ``docs/off_policy.md`` lists
    """

    name: ClassVar[str]
    #: Each argument that release 0.1 lacks, with the value that reproduces the releases before it.
    added_arguments: ClassVar[dict[str, Any]] = {}
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Box,)
    policy: ActorCritic

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        *,
        critic_learning_rate: float | Schedule | None = None,
        reward_scale: float = 1.0,
        precision: str = "float32",
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: Any,
    ) -> None:
        for name in unknown.keys() & {"policy_delay", "target_policy_noise", "target_noise_clip"}:
            raise ValueError(f"{name} is an argument of TD3, and has no meaning in {self.name}. Remove it.")
        check_keys(f"{self.name}(...)", unknown, accepted_arguments(type(self)))
        policy = _TD3_POLICIES.get(policy, policy)  # type: ignore[arg-type]
        if not (isinstance(policy, type) and issubclass(policy, self.policy_aliases["MlpPolicy"])):
            check_choice("policy", policy, self.policy_aliases)
        if env is not None:
            env = maybe_make_env(env, verbose)
            self._check_action_space(env.action_space)  # before SB3 asserts
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            action_noise,
            replay_buffer_class,
            dict(replay_buffer_kwargs or {}),
            optimize_memory_usage,
            n_steps,  # type: ignore[arg-type]
            dict(policy_kwargs or {}),
            stats_window_size,
            tensorboard_log,
            verbose,
            device,
            support_multi_env=True,
            seed=seed,
            sde_support=False,
        )
        self.critic_learning_rate = critic_learning_rate
        self.reward_scale = reward_scale
        self.precision = precision
        self._policy_name = policy if isinstance(policy, str) else None
        if _init_setup_model:
            self._setup_model()

    @property
    def actor(self) -> Any:  # type: ignore[override]
        """The online actor."""
        return self.policy.actor

    @property
    def actor_target(self) -> Any:
        """The target actor; None for VIREL, which has none."""
        return self.policy.actor_target

    @property
    def critic(self) -> Any:
        """The online critic. Calling it gives a tuple of estimates, as in SB3."""
        return self.policy.critic

    @property
    def critic_target(self) -> Any:
        """The target critic."""
        return self.policy.critic_target

    # Set-up. `load` sets attributes and skips the constructor's arguments, so all checks are here.

    def _check_action_space(self, space: spaces.Space) -> None:
        check_action_space(space, self.action_spaces, self.name)
        if isinstance(space, spaces.Box) and not has_bounds(space).all():
            raise ValueError(
                f"{self.name} needs real bounds, and those of {space} are infinite or huge. Narrow the Box."
            )

    def _check_arguments(self) -> None:
        """Refuse what is out of range, and settle the arguments whose default depends on others."""
        self._check_action_space(self.action_space)
        check_observation_space(self.observation_space)
        for name in ("learning_rate", "critic_learning_rate"):
            rate = getattr(self, name)
            if rate is not None or name == "learning_rate":
                check_number(name, rate(1.0) if callable(rate) else rate, 0)  # the Zoo's enjoy passes 0
        for name, lowest in (("buffer_size", 1), ("learning_starts", 0), ("batch_size", 1), ("gradient_steps", -1)):
            setattr(self, name, check_int(name, getattr(self, name), lowest))
        self.tau = check_number("tau", self.tau, 0, 1, above=True)
        self.gamma = check_number("gamma", self.gamma, 0, 1)
        self.reward_scale = check_number("reward_scale", self.reward_scale, 0, above=True)
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        if "precision" in self.policy_kwargs:
            raise ValueError(f"policy_kwargs has precision. Pass it to the algorithm: {self.name}(..., precision=...).")
        self._check_collection()
        self._check_replay()

    def _check_collection(self) -> None:
        if isinstance(self.train_freq, list):  # as YAML gives it
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        frequency, unit = self.train_freq  # type: ignore[misc]
        check_int("train_freq", frequency)
        if unit.value == "episode" and self.n_envs > 1:  # type: ignore[union-attr]
            raise ValueError(
                f"train_freq counts episodes, which needs one environment, not {self.n_envs}. Count steps."
            )
        self._check_action_noise()

    def _check_action_noise(self) -> None:
        noise = self.action_noise
        if noise is None:
            return
        if not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"action_noise needs a Box action space, not {self.action_space}. Remove it.")
        if not (callable(noise) and hasattr(noise, "reset")):
            raise ValueError(f"action_noise={noise!r} is not valid. Give one of SB3's ActionNoise objects.")
        if isinstance(noise, VectorizedActionNoise):
            if noise.n_envs != self.n_envs:  # saved with other environments; learn() vectorises it again
                self.action_noise = noise.base_noise
            noise = noise.base_noise
        # The shapes in SB3's classes are read, because a trial draw would move the random numbers.
        shape = self.action_space.shape
        for given in (np.shape(getattr(noise, name, 0)) for name in ("_mu", "_sigma")):
            if any(size not in (1, own) for size, own in zip_longest(given[::-1], shape[::-1], fillvalue=1)):
                raise ValueError(f"action_noise has shape {given}. Give it the actions' shape, {shape}.")

    def _check_replay(self) -> None:
        kind, kwargs = self.replay_buffer_class, self.replay_buffer_kwargs
        has_keys = isinstance(self.observation_space, spaces.Dict)
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, ReplayBuffer)):
            raise ValueError(f"replay_buffer_class={kind!r} is not valid. Give a subclass of SB3's ReplayBuffer.")
        if kind is not None and issubclass(kind, HerReplayBuffer) and not has_keys:
            raise ValueError(
                "HerReplayBuffer needs Dict observations with goals. Use a goal environment, or remove it."
            )
        if kind is NStepReplayBuffer and (has_keys or self.optimize_memory_usage):
            raise ValueError(
                "NStepReplayBuffer does not work with Dict observations or optimize_memory_usage. Leave it out."
            )
        if self.optimize_memory_usage and has_keys:
            raise ValueError("optimize_memory_usage=True does not work with Dict observations. Remove it.")
        if self.optimize_memory_usage and kwargs.get("handle_timeout_termination", True):
            raise ValueError(
                "optimize_memory_usage=True needs replay_buffer_kwargs=dict(handle_timeout_termination=False)."
            )
        obstacle = replay.one_step_only(self.observation_space, kind, self.optimize_memory_usage)
        if self.n_steps is None:
            self.n_steps = kwargs.get("n_steps", 1 if obstacle else _DEFAULT_N_STEPS)
        self.n_steps = check_int("n_steps", self.n_steps)
        if obstacle and self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} does not work with {obstacle}. Use n_steps=1.")
        for name in ("n_steps", "gamma"):
            if kwargs.get(name, getattr(self, name)) != getattr(self, name):
                raise ValueError(
                    f"replay_buffer_kwargs has {name}={kwargs[name]!r}. Pass {name} to {self.name} instead."
                )

    def _setup_model(self) -> None:
        if not hasattr(self, "action_space"):
            raise ValueError(f"{self.name} needs an environment. Pass env, or use {self.name}.load.")
        self._check_arguments()
        if self.precision == "bfloat16" and not has_native_bfloat16(self.device):
            warnings.warn(
                "precision='bfloat16' is emulated on this device, and up to ten times slower than float32.",
                stacklevel=2,
            )
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        options = {**self.policy_kwargs, "precision": self.precision}
        if self._policy_name:
            options.setdefault("features_extractor_class", _EXTRACTORS[self._policy_name])
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **options)  # type: ignore[assignment]
        self.policy.to(self.device)
        if self.replay_buffer is None:
            self._setup_replay_buffer()
        else:  # from an archive that was saved with include=["replay_buffer"]
            self._use_replay_buffer(self.replay_buffer)

    def _use_replay_buffer(self, buffer: ReplayBuffer) -> None:
        """Take over a buffer that was filled earlier."""
        replay.check_fits(buffer, self.observation_space, self.action_space, self.n_envs)
        replay.set_horizon(buffer, self.n_steps, self.gamma)
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self.env
        buffer.device = self.device
        self.replay_buffer = buffer

    def _setup_replay_buffer(self) -> None:
        kind = replay.choose_class(self.observation_space, self.replay_buffer_class, self.n_steps)
        kwargs, space = dict(self.replay_buffer_kwargs), self.observation_space
        if issubclass(kind, HerReplayBuffer):
            if self.env is None:
                return  # a model that was loaded only to predict needs none
            kwargs["env"] = self.env
        if kind in (ReplayBuffer, NStepReplayBuffer):
            kwargs = {name: value for name, value in kwargs.items() if name not in ("n_steps", "gamma")}
            if self._vec_normalize_env is None:  # which subtracts its mean first, and may need every digit
                space = replay.as_float32(space)
        kwargs.update(device=self.device, n_envs=self.n_envs, optimize_memory_usage=self.optimize_memory_usage)
        try:
            self.replay_buffer = kind(self.buffer_size, space, self.action_space, **kwargs)
        except TypeError as error:
            raise ValueError(f"replay_buffer_kwargs={self.replay_buffer_kwargs!r} does not fit: {error}.") from error
        replay.set_horizon(self.replay_buffer, self.n_steps, self.gamma)

    def _observe(self, observations: Any) -> None:
        """Count a batch of observations, as the networks get them, in the policy's normaliser."""
        self.policy.normalizer.observe(observations)
        if isinstance(observations, dict) and isinstance(self.replay_buffer, HerReplayBuffer):
            # HER trains on achieved goals in the place of desired ones, which may vary far less, or not at all.
            self.policy.normalizer.observe({**observations, "desired_goal": observations["achieved_goal"]})

    def learn(
        self: SelfAgent,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfAgent:
        """Train for ``total_timesteps`` environment steps, and return self. The arguments are SB3's."""
        name = tb_log_name or self.name
        return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
