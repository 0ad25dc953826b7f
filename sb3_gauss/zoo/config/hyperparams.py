"""Check hyperparameters against the constructor that they are for, and give each value the type that it needs."""

import inspect
import math
import typing
from collections.abc import Mapping
from typing import Any

from rl_zoo3 import linear_schedule
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import check_bool, check_choice, check_int, check_keys, check_number, resolve
from sb3_gauss.policies.options.networks import find_activation
from sb3_gauss.zoo.config.limits import check_size
from sb3_gauss.zoo.config.values import Config, as_mapping, as_number, evaluate, without

# The keys that the Zoo reads itself, with the type of each where it can be checked.
ZOO_KEYS: dict[str, type] = {
    "n_timesteps": int,
    "n_envs": int,
    "frame_stack": int,
    **dict.fromkeys(
        ["normalize", "env_wrapper", "vec_env_wrapper", "callback", "env_kwargs", "monitor_kwargs"], object
    ),
}
NOISE_KEYS: dict[str, type] = {"noise_type": object, "noise_std": float}
# The Zoo passes these to the constructor, from its own flags.
FLAGS = {"env": "--env", "seed": "--seed", "device": "--device", "verbose": "--verbose", "tensorboard_log": "-tb"}
SPEED_ONLY = ("compile",)  # these do not affect learning, so they may differ between seeds and between restarts
MAX_ENVS = 1_000_000
ZOO_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")

# The valid range of each of these arguments throughout SB3. SB3's own classes check almost none of them.
_COUNTS = """n_timesteps n_envs frame_stack n_steps n_epochs batch_size buffer_size train_freq policy_delay
    target_update_interval stats_window_size cg_max_steps line_search_max_iter sub_sampling_factor n_delta n_top
    n_eval_episodes n_critics n_quantiles lstm_hidden_size n_lstm_layers"""
_FRACTIONS = """gamma gae_lambda tau exploration_initial_eps exploration_final_eps exploration_fraction
    line_search_shrinking_factor"""
_MAGNITUDES = """learning_rate critic_learning_rate learning_starts clip_range clip_range_vf vf_coef max_grad_norm
    target_kl noise_std delta_std target_policy_noise target_noise_clip cg_damping rms_prop_eps n_critic_updates
    ent_coef_learning_rate top_quantiles_to_drop_per_net n_sampled_goal clip_obs clip_reward epsilon"""
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_COUNTS.split(), (1, math.inf)),
    **dict.fromkeys(_FRACTIONS.split(), (0, 1)),
    **dict.fromkeys(_MAGNITUDES.split(), (0, math.inf)),
    **dict.fromkeys(["gradient_steps", "sde_sample_freq"], (-1, math.inf)),
}


def policy_class(algorithm: type[BaseAlgorithm], policy: str | type) -> type:
    """Return the class that an alias such as ``"MlpPolicy"``, or a dotted path, stands for."""
    if isinstance(policy, type):
        return policy
    if isinstance(policy, str) and "." in policy:
        return _find_class("policy", policy)
    check_choice("policy", policy, [*algorithm.policy_aliases, "sb3_gauss.GaussPolicy"])
    return algorithm.policy_aliases[policy]


def clean(algorithm: type[BaseAlgorithm], hyperparams: Config) -> Config:
    """Return ``hyperparams`` in the form that the Zoo needs, or raise a ``ValueError`` that names the fault.

    A ``search`` block is left out: only ``-optimize`` reads it.
    """
    check_size("The config", hyperparams)
    for key, flag in FLAGS.items():
        if key in hyperparams:
            raise ValueError(f"{key!r} is not a hyperparameter. Remove it: the command sets it ({flag}).")
    known = accepted_arguments(algorithm) | ZOO_KEYS | (NOISE_KEYS if issubclass(algorithm, OffPolicyAlgorithm) else {})
    check_keys(f"The config of {algorithm.__name__}", hyperparams, [*without(known, FLAGS), "search"])
    if "policy" not in hyperparams:
        raise ValueError("The config names no policy. Add a line such as 'policy: MlpPolicy'.")
    if isinstance(hyperparams["policy"], type):
        raise ValueError(
            f"policy is the class {hyperparams['policy'].__name__}, and the Zoo takes only its name. "
            "Give its dotted path as a string, as in policy='sb3_gauss.GaussPolicy'."
        )
    if (hyperparams.get("noise_type") is None) != (hyperparams.get("noise_std") is None):
        raise ValueError("noise_type and noise_std go together. Give both, or neither.")

    # The Zoo fails on a None for a key that it reads itself, where leaving the key out means the same.
    absent = {*ZOO_KEYS, *NOISE_KEYS, "clip_range_vf", "policy_kwargs", "replay_buffer_class"}
    cleaned: Config = {
        key: _clean_value(key, value, known[key])
        for key, value in without(hyperparams, ["search"]).items()
        if value is not None or key not in absent
    }
    policy = policy_class(algorithm, cleaned["policy"])
    if "policy_kwargs" in cleaned:
        cleaned["policy_kwargs"] = clean_policy_kwargs(policy, cleaned["policy_kwargs"])
    if "replay_buffer_class" in cleaned:
        buffer = evaluate("replay_buffer_class", cleaned["replay_buffer_class"])
        _check_arguments(buffer, as_mapping("replay_buffer_kwargs", cleaned.get("replay_buffer_kwargs")))
    return cleaned


def _clean_value(key: str, value: Any, annotation: object) -> object:
    if key == "env_kwargs":
        return as_mapping(key, value)
    if key == "monitor_kwargs":
        return _check_arguments(Monitor, as_mapping(key, value))
    if key == "normalize":
        value = evaluate(key, value)
        if isinstance(value, Mapping):
            return _check_arguments(VecNormalize, dict(value)) or True
        return check_bool(key, value)

    types = set(typing.get_args(annotation) or [annotation])
    if isinstance(value, str) and value.startswith("lin_") and (types & {int, float} or key.endswith("learning_rate")):
        return _clean_schedule(key, value)
    if value is None and type(None) in types:
        return None
    if types <= {bool, type(None)}:
        return check_bool(key, value)
    if not types & {int, float}:
        return value
    value = as_number(value)
    if isinstance(value, str) and str in types:
        return value
    if callable(value):  # a schedule from a Python config
        return value
    if isinstance(value, list | tuple) and not types <= {bool, int, float, str, type(None), Schedule}:
        if key == "train_freq" and value:  # as in [1, episode]
            check_int(key, value[0])
        return value
    low, high = RANGES.get(key, (-math.inf, math.inf))
    if float in types:
        return check_number(key, value, low, high)
    count = check_int(key, value, low=int(low) if key in RANGES else -1)
    if key == "n_envs" and count > MAX_ENVS:
        raise ValueError(f"n_envs={count} is above the limit of {MAX_ENVS:,}. Use fewer environments.")
    return count


def _check_arguments(cls: type, kwargs: Config) -> Config:
    """Return ``kwargs`` after checking those that ``cls`` declares as a bool or a number."""
    for key, annotation in accepted_arguments(cls).items():
        value = kwargs.get(key)
        if annotation is bool and isinstance(value, str):  # any text counts as true, even 'false'
            check_bool(key, value)
        elif annotation in (int, float) and value is not None and value != math.inf:  # infinity turns clipping off
            check_number(key, value, *RANGES.get(key, ()))
    return kwargs


def _clean_schedule(key: str, value: str) -> str | Schedule:
    if key not in ZOO_SCHEDULES and not key.endswith("learning_rate"):
        raise ValueError(f"{key}={value!r} is not valid: {key} cannot follow a schedule. Use a number.")
    try:
        schedule = linear_schedule(value.removeprefix("lin_"))
    except ValueError:
        raise ValueError(f"{key}={value!r} is not valid. Write a linear schedule as in 'lin_3e-4'.") from None
    check_number(key, schedule(1.0), 0)
    return value if key in ZOO_SCHEDULES else schedule


def clean_policy_kwargs(policy: type, value: object) -> Config:
    """Return ``policy_kwargs`` as a dict, with classes in place of their names."""
    kwargs = as_mapping("policy_kwargs", value)
    parameters = inspect.signature(policy).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):  # otherwise the policy checks them itself
        check_keys("policy_kwargs", kwargs, [p for p in parameters if not p.endswith(("_space", "lr_schedule"))])
        _check_arguments(policy, kwargs)
        _check_widths(kwargs.get("net_arch") or [])
    for key, item in kwargs.items():  # a YAML mapping can only name a class
        if isinstance(item, str) and (key == "activation_fn" or key.endswith("_class")):
            kwargs[key] = _find_class(key, item)
    return kwargs


def _check_widths(arch: object) -> None:
    """Check ``net_arch``: a list of widths, or a dict of such lists. SB3 would silently build a layer of width 0."""
    if isinstance(arch, Mapping | list | tuple):
        for part in arch.values() if isinstance(arch, Mapping) else arch:
            _check_widths(part)
    else:
        check_int("a width in net_arch", arch)


def _find_class(key: str, name: str) -> type:
    """Find a class from ``relu``, ``nn.ReLU`` (the Zoo's spelling) or ``my_package.MyClass``."""
    if key == "activation_fn" and "." not in name:
        return find_activation(name)
    return evaluate(key, name) if name.startswith(("nn.", "th.")) or "." not in name else resolve(key, name)
