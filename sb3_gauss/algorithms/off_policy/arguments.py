"""The arguments that all off-policy algorithms take, and their checks."""

import os
import warnings
from dataclasses import KW_ONLY, InitVar, fields
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3 import HerReplayBuffer, sac, td3
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_gauss.arguments import accepted_arguments, fields_as_arguments
from sb3_gauss.checks import (
    check_action_space,
    check_bool_or_auto,
    check_choice,
    check_int,
    check_number,
    check_observation_space,
    check_rows,
)
from sb3_gauss.envs.wrapping import any_action_bounds, wrap_env
from sb3_gauss.networks.values import MAX_VALUE
from sb3_gauss.policies.deterministic import STD3Policy
from sb3_gauss.replay import buffers as replay
from sb3_gauss.storage.transitions import Transitions

#: SB3's three names for a policy differ in the default features extractor.
EXTRACTORS = {"MlpPolicy": FlattenExtractor, "CnnPolicy": NatureCNN, "MultiInputPolicy": CombinedExtractor}
_STOCK_POLICIES = {getattr(package, name): name for package in (td3, sac) for name in EXTRACTORS}


@fields_as_arguments
class OffPolicyArguments(OffPolicyAlgorithm):
    """The fields are the constructor's arguments; :class:`OffPolicyActorCritic` describes them."""

    name: ClassVar[str]
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(EXTRACTORS, STD3Policy)
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Box,)
    #: Each argument that release 0.1 lacks, with the value that reproduces the releases before it.
    added_arguments: ClassVar[dict[str, Any]] = dict(
        normalize_rewards="auto", actor_averaging=0.0, demonstrations=None, demo_ratio=0.5
    )
    _auto_n_steps: ClassVar[int] = 3  # what n_steps="auto" stands for
    _wrap_env = staticmethod(wrap_env)

    policy: Any
    env: GymEnv | VectorEnv | str | None  # type: ignore[assignment]
    learning_rate: float | Schedule = 1e-3
    buffer_size: int = 1_000_000
    learning_starts: int = 100
    batch_size: int = 128
    tau: float = 0.01
    gamma: float = 0.99
    train_freq: int | tuple[int, str] = 1
    gradient_steps: int = 1
    action_noise: ActionNoise | None = None
    replay_buffer_class: type[ReplayBuffer] | None = None
    replay_buffer_kwargs: dict[str, Any] | None = None  # type: ignore[assignment]
    optimize_memory_usage: bool = False
    n_steps: int | str | None = "auto"  # type: ignore[assignment]
    _: KW_ONLY
    critic_learning_rate: float | Schedule | None = None
    reward_scale: float = 1.0
    normalize_rewards: bool | str = "auto"
    actor_averaging: float = 0.05
    demonstrations: Transitions | str | os.PathLike[str] | None = None
    demo_ratio: float = 0.5
    precision: str = "float32"
    compile: bool | str = "auto"
    stats_window_size: int = 100
    tensorboard_log: str | None = None
    policy_kwargs: dict[str, Any] | None = None  # type: ignore[assignment]
    verbose: int = 0
    seed: int | None = None
    device: th.device | str = "auto"  # type: ignore[assignment]
    _init_setup_model: InitVar[bool] = True

    def __post_init__(self, _init_setup_model: bool) -> None:
        self.policy = _STOCK_POLICIES.get(self.policy, self.policy)
        if not isinstance(self.policy, type):
            check_choice("policy", self.policy, self.policy_aliases)
        elif not issubclass(self.policy, own := self.policy_aliases["MlpPolicy"]):
            raise ValueError(
                f"policy={self.policy.__name__} does not work with {self.name}. Use 'MlpPolicy', 'CnnPolicy' or "
                f"'MultiInputPolicy' with policy_kwargs, or subclass {own.__module__}.{own.__name__}."
            )
        if self.demonstrations is None and self.demo_ratio != OffPolicyArguments.demo_ratio:
            raise ValueError("demo_ratio has no meaning without demonstrations. Give those, or remove it.")
        self._policy_name = self.policy if isinstance(self.policy, str) else None
        if self.env is not None:
            self.env = wrap_env(self.env, self.verbose)
            check_action_space(self.env.action_space, self.action_spaces, self.name)  # before SB3's terser assert
        self.policy_kwargs = dict(self.policy_kwargs or {})
        self.replay_buffer_kwargs = dict(self.replay_buffer_kwargs or {})
        names = accepted_arguments(OffPolicyAlgorithm).keys() & {field.name for field in fields(OffPolicyArguments)}
        arguments = {name: vars(self).pop(name) for name in names}
        with any_action_bounds(self, arguments["env"]):
            super().__init__(**arguments, support_multi_env=True, sde_support=False)
        if _init_setup_model:
            self._setup_model()

    # `load` sets attributes and skips the constructor's arguments, so the checks run when the model is set up.

    def _check_arguments(self) -> None:
        """Refuse what is out of range, and resolve the arguments whose default depends on others."""
        check_action_space(self.action_space, self.action_spaces, self.name)
        check_observation_space(self.observation_space)
        for name in ("learning_rate", "critic_learning_rate"):
            rate = getattr(self, name)
            if rate is not None or name == "learning_rate":
                check_number(name, rate(1.0) if callable(rate) else rate, 0)  # the Zoo's enjoy passes 0
        self.buffer_size = check_rows("buffer_size", self.buffer_size)
        self.batch_size = check_rows("batch_size", self.batch_size)
        self.learning_starts = check_int("learning_starts", self.learning_starts, 0)
        self.gradient_steps = check_int("gradient_steps", self.gradient_steps, -1)
        self.tau = check_number("tau", self.tau, 0, 1)
        self.gamma = check_number("gamma", self.gamma, 0, 1)
        self.reward_scale = check_number("reward_scale", self.reward_scale, 0, above=True)
        check_bool_or_auto("normalize_rewards", self.normalize_rewards)
        self.actor_averaging = check_number("actor_averaging", self.actor_averaging, 0, 1)
        self.demo_ratio = check_number("demo_ratio", self.demo_ratio, 0, 1)
        if isinstance(self.demonstrations, os.PathLike):  # a pickled path opens only on its own kind of system
            self.demonstrations = os.fspath(self.demonstrations)
        check_choice("precision", self.precision, ("float32", "bfloat16", "auto"))
        check_bool_or_auto("compile", self.compile)
        if "precision" in (self.policy_kwargs or {}):
            raise ValueError(f"policy_kwargs has precision. Pass it to the algorithm: {self.name}(..., precision=...).")
        self._check_collection()
        self._check_replay()

    @property
    def _normalizes_rewards(self) -> bool:
        return self.policy.n_atoms is not None if self.normalize_rewards == "auto" else bool(self.normalize_rewards)

    def _check_networks(self) -> None:
        """Refuse arguments that do not fit the policy's options."""
        if self.policy.actor_has_batch_norm and self.batch_size < 2:
            raise ValueError(
                "batch_size=1 does not work with batch norm in the actor. Raise it, or set plain_actor=True in "
                "policy_kwargs."
            )
        if self.policy.n_atoms and not self._normalizes_rewards and self.reward_scale == 1:
            warnings.warn(
                f"With normalize_rewards=False, the categorical critic cuts off values beyond +-{MAX_VALUE:g}. "
                "Choose a reward_scale that makes them fit, or set n_atoms=None in policy_kwargs.",
                stacklevel=2,
            )

    def _uses_reward_units(self) -> bool:
        """Tell whether some setting is in the reward's units. In an algorithm of the user's, any might be."""
        return not type(self).__module__.startswith("sb3_gauss.")

    def _check_reward_scale(self) -> None:
        if self.reward_scale != 1 and self._normalizes_rewards and not self._uses_reward_units():
            raise ValueError(
                f"reward_scale={self.reward_scale:g} has no effect, because {self.name} normalises the rewards and "
                "none of its settings is in their units. Remove it, or pass normalize_rewards=False."
            )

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
            if noise.n_envs != self.n_envs:  # the model was saved with another n_envs; learn() vectorises it again
                self.action_noise = noise.base_noise
            noise = noise.base_noise
        # Read the shapes from SB3's attributes, because a trial draw would advance the random number generator.
        shape = self.action_space.shape
        for given in (np.shape(getattr(noise, name, 0)) for name in ("_mu", "_sigma")):
            if any(size not in (1, own) for size, own in zip_longest(given[::-1], shape[::-1], fillvalue=1)):
                raise ValueError(f"action_noise has shape {given}. Give it the actions' shape, {shape}.")

    def _check_replay(self) -> None:
        kind, kwargs = self.replay_buffer_class, self.replay_buffer_kwargs or {}
        has_keys = isinstance(self.observation_space, spaces.Dict)
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, ReplayBuffer)):
            raise ValueError(f"replay_buffer_class={kind!r} is not valid. Give a subclass of SB3's ReplayBuffer.")
        if kind is not None and issubclass(kind, HerReplayBuffer) and not has_keys:
            raise ValueError(
                "HerReplayBuffer needs Dict observations with goals. Use a goal environment, or remove it."
            )
        if kind is NStepReplayBuffer and self.optimize_memory_usage:
            raise ValueError("NStepReplayBuffer does not work with optimize_memory_usage. Leave it out.")
        if self.optimize_memory_usage and has_keys:
            raise ValueError("optimize_memory_usage=True does not work with Dict observations. Remove it.")
        if self.optimize_memory_usage and kwargs.get("handle_timeout_termination", True):
            raise ValueError(
                "optimize_memory_usage=True needs replay_buffer_kwargs=dict(handle_timeout_termination=False)."
            )
        obstacle = replay.one_step_only(kind, self.optimize_memory_usage)
        if self.n_steps in ("auto", None):
            wanted = 3 if kind is not None and issubclass(kind, NStepReplayBuffer) else self._auto_n_steps
            if self.n_steps is None:  # None keeps the meaning that it had in release 0.1
                wanted = 1 if has_keys else 3
            self.n_steps = kwargs.get("n_steps", 1 if obstacle else wanted)
        self.n_steps = check_rows("n_steps", self.n_steps)
        if obstacle and self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} does not work with {obstacle}. Use n_steps=1.")
        for name in ("n_steps", "gamma"):
            if kwargs.get(name, getattr(self, name)) != getattr(self, name):
                raise ValueError(
                    f"replay_buffer_kwargs has {name}={kwargs[name]!r}. Pass {name} to {self.name} instead."
                )
