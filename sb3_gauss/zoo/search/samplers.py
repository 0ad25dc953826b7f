"""Optuna search spaces: the Zoo's own for PPO and SAC, plus our options.

A sampler returns a trial's hyperparameters. A converter makes the same ones from a stored trial, for ``--trial-id``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optuna
from gymnasium import spaces
from optuna.distributions import CategoricalChoiceType
from rl_zoo3 import hyperparams_opt as zoo

from sb3_gauss import GaussPolicy
from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.head import STD_SOURCES
from sb3_gauss.networks.std import PARAMETERIZATIONS
from sb3_gauss.policies.options.head import HEAD_KEYS
from sb3_gauss.policies.options.sde import SDE_KEYS
from sb3_gauss.replay.buffers import one_step_only
from sb3_gauss.zoo.config.values import Config, merge
from sb3_gauss.zoo.search.space import Choices, Range, Space

#: The head's options, in the order of sampling. Each is drawn from the values that are valid with the earlier ones.
HEAD_CHOICES: dict[str, list[CategoricalChoiceType]] = {
    "distribution": list(FAMILIES),
    "std_source": list(STD_SOURCES),
    "covariance": ["diagonal", "isotropic", "full"],
    "parameterization": list(PARAMETERIZATIONS),
    "std_init": [0.1, 0.2, 0.35, 0.5, 0.7, 1.0],
    "mean_activation": [None, "tanh"],
    "layer_norm": [False, True],
}
_SDE_LOG_STD = Range(-4.0, 0.0)  # covers the Zoo's tuned entries


@dataclass(frozen=True)
class Task:
    """The config and the spaces of a search. Our manager passes this to a sampler as ``additional_args["task"]``."""

    hyperparams: Config
    observation_space: spaces.Space
    action_space: spaces.Space


def _task(n_actions: int, additional_args: Config) -> Task:
    actions = spaces.Box(-1, 1, (n_actions,)) if n_actions else spaces.Discrete(2)
    return additional_args.get("task") or Task({}, spaces.Box(-1, 1, (1,)), actions)


def sample_gauss_ppo(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: Config) -> Config:
    """Sample PPO's settings, and each option of the action head that the config does not set."""
    zoo.sample_ppo_params(trial, n_actions, n_envs, additional_args)
    task = _task(n_actions, additional_args)
    given = task.hyperparams.get("policy_kwargs", {})
    options = {key: value for key, value in given.items() if key in (*HEAD_KEYS, *HEAD_CHOICES, *SDE_KEYS, "preset")}
    if task.hyperparams.get("use_sde"):
        options["use_sde"] = True
        if "log_std_init" not in options:
            _SDE_LOG_STD.suggest(trial, "log_std_init")
    for key, choices in HEAD_CHOICES.items():
        if key in options or (key == "parameterization" and options.get("std_source") == "fixed"):
            continue
        valid = [value for value in choices if _is_valid(options | {key: value}, task)]
        if valid:
            # Optuna needs the same choices under one name in every trial, so a subset gets a name of its own.
            name = key if valid == choices else f"{key}:{'|'.join(map(str, valid))}"
            options[key] = trial.suggest_categorical(name, valid)
    return convert_gauss_ppo(trial.params)


def _is_valid(options: Config, task: Task) -> bool:
    """Tell whether ``options`` are valid together. This builds a policy, so that its rules are not repeated here."""
    try:
        policy: Any = GaussPolicy(spaces.Box(-1, 1, (1,)), task.action_space, lambda _: 0.0, net_arch=[], **options)
    except ValueError:
        return False
    needs_free_mean = task.hyperparams.get("bounds_coef") and isinstance(task.action_space, spaces.Box)
    return not (needs_free_mean and policy.action_net.bounds_mean)  # PPO refuses the penalty then


def convert_gauss_ppo(sampled_params: Config) -> Config:
    """Turn a trial's parameters into hyperparameters."""
    rest = {name.partition(":")[0]: value for name, value in sampled_params.items()}
    head = {key: rest.pop(key) for key in (*HEAD_CHOICES, "log_std_init") if key in rest}
    return merge(zoo.convert_onpolicy_params(rest), {"policy_kwargs": head})


_DELAY: Space = {"policy_delay": Choices([1, 2, 3])}
_TD3: Space = {**_DELAY, "exploration_std": Range(0.05, 0.5)}
OFF_POLICY_SPACES: dict[str, Space] = {
    "mpo": {
        **_DELAY,
        "target_kl": Range(0.01, 0.5, log=True),
        "target_kl_mean": Range(1e-4, 0.1, log=True),
        "target_kl_std": Range(1e-7, 1e-3, log=True),
        "actor_target_interval": Choices([10, 25, 50, 100, 250]),
    },
    "virel": {**_DELAY, "residual_scale": Range(1e-3, 1.0, log=True)},
    "d2td3": {**_TD3, "weight_std": Range(0.003, 0.2, log=True), "smooth_target": Choices([True, False])},
    "std3": {**_TD3, "weight_std": Range(0.003, 0.2, log=True)},
    "nastd3": _TD3,
    "gauss_sac": _DELAY,
    "gauss_td3": {**_TD3, "target_policy_noise": Range(0.0, 0.5)},
}
_SHARED: Space = {"n_steps": Choices([1, 3, 5]), "noise_color": Choices([0.0, 0.5, 1.0, 2.0])}


def off_policy_sampler(algo: str) -> Callable[..., Config]:
    """Return the sampler of one of our off-policy algorithms."""

    def sample(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: Config) -> Config:
        task = _task(n_actions, additional_args)
        shared = zoo.sample_sac_params(trial, n_actions, n_envs, additional_args)  # covers HER's settings too
        space = OFF_POLICY_SPACES[algo] | _SHARED
        return shared | {name: space[name].suggest(trial, name) for name in space if _has_meaning(name, task)}

    return sample


def _has_meaning(name: str, task: Task) -> bool:
    config = task.hyperparams
    buffer = config.get("replay_buffer_class"), config.get("optimize_memory_usage", False)
    is_box, has_action_noise = isinstance(task.action_space, spaces.Box), config.get("action_noise") is not None
    conditions = {
        "n_steps": not one_step_only(*buffer),
        "noise_color": is_box and not has_action_noise and not config.get("use_sde"),
        "target_kl_std": is_box,
        "residual_scale": config.get("temperature", "residual") == "residual",
        "exploration_std": not has_action_noise,
    }
    return conditions.get(name, True)


def convert_off_policy(sampled_params: Config) -> Config:
    """Turn a trial's parameters into hyperparameters."""
    rest = dict(sampled_params)
    her = {key: rest.pop(key) for key in ("n_sampled_goal", "goal_selection_strategy") if key in rest}
    return zoo.convert_offpolicy_params(rest) | ({"replay_buffer_kwargs": her} if her else {})
