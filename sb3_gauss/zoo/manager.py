"""The Zoo's experiment manager, with our config loading and checks."""

import copy
from collections import OrderedDict
from pprint import pprint
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager

from sb3_gauss.zoo.config import load_entry, merge
from sb3_gauss.zoo.hyperparams import clean


class Manager(ExperimentManager):
    """Takes the Zoo's arguments. Every fault in the config is raised before a folder is made."""

    def __init__(self, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conf = config

    def entry(self) -> dict[str, Any]:
        """Return the config file's entry for this environment."""
        entry, source = load_entry(self.algo, self.env_name.gym_id, self.conf)
        print(f"Loading hyperparameters from {source}")
        return entry

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the hyperparameters to use and those to save: the entry, then an Optuna trial, then the flags."""
        hyperparams = self.entry()
        if self.storage and self.study_name and self.trial_id is not None:
            hyperparams = merge(hyperparams, self.load_trial(self.storage, self.study_name, self.trial_id))
        hyperparams |= self.custom_hyperparams or {}
        if self.n_timesteps > 0:
            hyperparams["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            hyperparams["env_kwargs"] = self.env_kwargs
        hyperparams = clean(ALGOS[self.algo], hyperparams)
        if "n_timesteps" not in hyperparams:
            raise ValueError("The config has no n_timesteps. Add it, or pass -n.")
        # The Zoo would evaluate without the config's env_kwargs, and so on another task.
        self.eval_env_kwargs = self.eval_env_kwargs or hyperparams.get("env_kwargs", {})

        saved = OrderedDict(sorted(hyperparams.items()))
        pprint(dict(saved))
        return copy.deepcopy(hyperparams), saved  # the Zoo and SB3 write into nested dicts
