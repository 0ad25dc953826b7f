"""Search a built-in space, except for the keys that the user has set."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import optuna

from sb3_gauss.zoo.config.values import Config
from sb3_gauss.zoo.trials import Changes, flatten, named

# The key of a config that each parameter of the built-in spaces stands for, where the names differ.
_KEYS = {
    "one_minus_gamma": "gamma",
    "one_minus_gae_lambda": "gae_lambda",
    "batch_size_pow": "batch_size",
    "n_steps_pow": "n_steps",
    "n_delta_pow": "n_delta",
    "top_frac_size": "n_top",
    "subsample_steps": "gradient_steps",
}
# The built-in spaces derive the second key from the first, so it cannot be searched while the first is fixed.
_DERIVED = [("train_freq", "gradient_steps"), ("n_delta", "n_top")]
_DERIVED += itertools.permutations(["noise_type", "noise_std", "action_noise"], 2)


def sample_built_in(sampler: Callable[[Any], Config], trial: optuna.Trial, fixed: Collection[str]) -> Changes:
    """Run a sampler that has the Zoo's interface, and leave the ``fixed`` dotted keys out of the search."""
    names = {key.rpartition(".")[2] for key in fixed}
    names |= {derived for source, derived in _DERIVED if source in names}
    sampled = flatten(sampler(_PartialTrial(trial, names)))
    changes = {key: value for key, value in sampled.items() if key.rpartition(".")[2] not in names}
    if changes.pop("action_noise", None) is not None:  # a config describes this object by two keys
        changes |= {key: trial.params[key] for key in ("noise_type", "noise_std")}
    if not trial.params:
        raise ValueError("The config sets every key of the built-in space. Name those to search in a 'search' block.")
    return named(changes)


class _PartialTrial:
    """Wraps a trial and hides the fixed names from Optuna. They get placeholder values, which never reach a model."""

    def __init__(self, trial: optuna.Trial, fixed: Collection[str]) -> None:
        self.trial, self.fixed = trial, fixed
        self.params: Config = {}

    def __getattr__(self, method: str) -> Any:
        def suggest(name: str, first: Any, *args: Any, **kwargs: Any) -> Any:
            if _KEYS.get(name, name) in self.fixed:
                self.params[name] = first[0] if method == "suggest_categorical" else first
            else:
                self.params[name] = getattr(self.trial, method)(name, first, *args, **kwargs)
            return self.params[name]

        return suggest if method.startswith("suggest_") else getattr(self.trial, method)

    def set_user_attr(self, key: str, value: object) -> None:
        if key not in self.fixed:
            self.trial.set_user_attr(key, value)
