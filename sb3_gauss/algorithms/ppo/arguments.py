"""The arguments of ``sb3_gauss.PPO``, and their checks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar
from typing import Any, ClassVar

import stable_baselines3 as sb3
import torch as th
from gymnasium.vector import VectorEnv
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_gauss.arguments import accepted_arguments, fields_as_arguments
from sb3_gauss.checks import check_bool, check_bool_or_auto, check_choice, check_int, check_number, check_rows
from sb3_gauss.envs.wrapping import any_action_bounds, wrap_env
from sb3_gauss.policies.on_policy import GaussPolicy

_STOCK_POLICIES = {policy: name for name, policy in sb3.PPO.policy_aliases.items()}


def check_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``arguments`` with numbers and flags as plain Python values, and refuse one that is out of range."""
    return {name: _check_argument(name, value) for name, value in arguments.items()}


def _check_argument(name: str, value: Any) -> Any:
    if value is None and name in ("critic_learning_rate", "clip_range_vf", "target_kl", "adaptive_kl"):
        return None
    match name:
        case "n_steps":
            return check_rows(name, value)
        case "batch_size" | "n_epochs":
            return check_int(name, value)
        case "gamma" | "gae_lambda":
            return check_number(name, value, 0, 1)
        case "vf_coef" | "bounds_coef" | "smoothness_coef":
            return check_number(name, value, 0)
        case "ent_coef":
            return check_number(name, value)
        case "max_grad_norm" if value != float("inf"):
            return check_number(name, value, 0)
        case "learning_rate" | "critic_learning_rate" | "clip_range" | "clip_range_vf" if callable(value):
            check_number(name, value(1.0), 0)
        case "learning_rate" | "critic_learning_rate" | "clip_range":
            return check_number(name, value, 0)
        case "clip_range_vf" | "target_kl" | "adaptive_kl":
            return check_number(name, value, 0, above=True)
        case "normalize_advantage" | "normalize_returns" | "separate_clipping":
            return check_bool(name, value)
        case "policy_kwargs" if not isinstance(value, Mapping | None):
            raise ValueError(f"policy_kwargs={value!r} is not valid. Give a dict of the policy's options.")
        case "precision":
            check_choice(name, value, ("float32", "bfloat16", "auto"))
        case "compile":
            check_bool_or_auto(name, value)
    return value


@fields_as_arguments
class PPOArguments(sb3.PPO):
    """The fields are the constructor's arguments: first SB3's, then those that :class:`PPO` describes."""

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(sb3.PPO.policy_aliases, GaussPolicy)
    #: Each argument that release 0.1 lacks, with the value under which this is SB3's algorithm.
    added_arguments: ClassVar[dict[str, Any]] = dict(
        adaptive_kl=None,
        critic_learning_rate=None,
        normalize_returns=False,
        separate_clipping=False,
        bounds_coef=0.0,
        smoothness_coef=0.0,
        symmetry=None,
        precision="float32",
    )
    _wrap_env = staticmethod(wrap_env)

    policy: Any
    env: GymEnv | VectorEnv | str | None  # type: ignore[assignment]
    learning_rate: float | Schedule = 3e-4
    n_steps: int = 2048
    batch_size: int = 64
    n_epochs: int = 10
    gamma: float = 0.99
    gae_lambda: float = 0.92
    clip_range: float | Schedule = 0.2
    clip_range_vf: float | Schedule | None = None
    normalize_advantage: bool = True
    ent_coef: float = 0.0
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5
    use_sde: bool = False
    sde_sample_freq: int = -1
    rollout_buffer_class: type[RolloutBuffer] | None = None
    rollout_buffer_kwargs: dict[str, Any] | None = None  # type: ignore[assignment]
    target_kl: float | None = None
    stats_window_size: int = 100
    tensorboard_log: str | None = None
    policy_kwargs: dict[str, Any] | None = None  # type: ignore[assignment]
    verbose: int = 0
    seed: int | None = None
    device: th.device | str = "auto"  # type: ignore[assignment]
    _init_setup_model: InitVar[bool] = True
    _: KW_ONLY
    adaptive_kl: float | None = None
    critic_learning_rate: float | Schedule | None = None
    normalize_returns: bool = True
    separate_clipping: bool = True
    bounds_coef: float = 0.0
    smoothness_coef: float = 0.0
    symmetry: dict[str, Any] | None = None
    precision: str = "float32"
    compile: bool | str = "auto"

    def __post_init__(self, _init_setup_model: bool) -> None:
        self.policy = _STOCK_POLICIES.get(self.policy, self.policy)
        if not isinstance(self.policy, type):
            check_choice("policy", self.policy, self.policy_aliases)
        elif not issubclass(self.policy, GaussPolicy):
            raise ValueError(
                f"sb3_gauss.PPO always uses GaussPolicy, not {self.policy.__name__}. Use 'MlpPolicy' or a subclass "
                "of GaussPolicy here, or SB3's PPO (the Zoo's ppo) for another policy."
            )
        vars(self).update(check_arguments(vars(self)))  # before SB3's assertions, which explain less
        if self.env is not None:
            self.env = wrap_env(self.env, self.verbose)
            options = self.policy_kwargs or {}
            float_images = not options.get("normalize_images", True)
            if self.policy == "MlpPolicy" and is_image_space(self.env.observation_space, normalized_image=float_images):
                # SB3's MlpPolicy flattens an image, where GaussPolicy by itself would choose a CNN.
                self.policy_kwargs = {"features_extractor_class": FlattenExtractor, **options}
        arguments = {name: vars(self).pop(name) for name in accepted_arguments(sb3.PPO)}
        with any_action_bounds(self, arguments["env"]):
            super().__init__(**arguments, _init_setup_model=False)
        if _init_setup_model:
            self._setup_model()
