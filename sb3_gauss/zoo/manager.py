"""The Zoo's experiment manager, with our config loading and checks."""

import copy
from collections import OrderedDict
from pathlib import Path
from pprint import pprint
from typing import Any

import optuna
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_gauss.zoo.config import load_entry, merge
from sb3_gauss.zoo.hyperparams import clean
from sb3_gauss.zoo.patch import replaced
from sb3_gauss.zoo.search import Task
from sb3_gauss.zoo.trained_agent import check_trained_agent


class Manager(ExperimentManager):
    """Takes the Zoo's arguments. The config's keys and types are checked before a folder is made."""

    def __init__(self, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conf = config

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        """Build environments and model. A misspelt argument of an environment or a wrapper is the user's error."""
        try:
            return super().setup_experiment()
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise ValueError(f"{error}. Check its spelling in the config and the flags.") from error

    def entry(self) -> dict[str, Any]:
        """Return the config file's entry for this environment."""
        entry, source = load_entry(self.algo, self.env_name.gym_id, self.conf)
        print(f"Loading hyperparameters from {source}")
        return entry

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the hyperparameters to use and those to save: the entry, then an Optuna trial, then the flags."""
        given = self.entry()
        if self.storage and self.study_name and self.trial_id is not None:
            given = merge(given, self.load_trial(self.storage, self.study_name, self.trial_id))
        given |= self.custom_hyperparams or {}
        if self.n_timesteps > 0:
            given["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            given["env_kwargs"] = self.env_kwargs
        hyperparams = clean(ALGOS[self.algo], given)
        if "n_timesteps" not in hyperparams:
            raise ValueError("The config has no n_timesteps. Add it, or pass -n.")
        if self.continue_training:
            check_trained_agent(Path(self.trained_agent), ALGOS[self.algo], self.env_name, hyperparams)
        # The Zoo would evaluate without the config's env_kwargs, and so on another task.
        self.eval_env_kwargs = self.eval_env_kwargs or hyperparams.get("env_kwargs", {})

        saved = OrderedDict(sorted(hyperparams.items()))
        if isinstance(given.get("policy_kwargs"), str):
            saved["policy_kwargs"] = given["policy_kwargs"]  # its value may hold a lambda, which YAML cannot store
        pprint(dict(saved))
        return copy.deepcopy(hyperparams), saved  # the Zoo and SB3 write into nested dicts

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        try:
            return super()._preprocess_hyperparams(hyperparams)
        except (AttributeError, NameError) as error:
            raise ValueError(f"The config names a wrapper, callback or buffer that does not exist: {error}.") from error

    def _preprocess_action_noise(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        self.task = Task(hyperparams, env.observation_space, env.action_space)  # the one hook that sees both
        if issubclass(ALGOS[self.algo], OffPolicyAlgorithm):
            _check_replayable(env)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def hyperparameters_optimization(self) -> None:
        """Search as the Zoo does, but lay a trial's ``policy_kwargs`` over the config's instead of dropping those."""
        if self.algo not in HYPERPARAMS_SAMPLER:
            raise ValueError(f"The Zoo has no search space for {self.algo}. Remove -optimize.")
        sampler = HYPERPARAMS_SAMPLER[self.algo]

        def merging_sampler(trial: optuna.Trial, n_actions: int, n_envs: int, extra: dict[str, Any]) -> dict[str, Any]:
            sampled = sampler(trial, n_actions, n_envs, extra | {"task": self.task})
            return merge({key: value for key, value in self._hyperparams.items() if key == "policy_kwargs"}, sampled)

        with replaced(HYPERPARAMS_SAMPLER, **{self.algo: merging_sampler}):
            super().hyperparameters_optimization()


def _check_replayable(env: VecEnv) -> None:
    """A replay buffer stores what ``VecNormalize`` was given, and the Zoo stacks and transposes only after that."""
    inner = unwrap_vec_normalize(env)
    if inner is not None and get_obs_shape(inner.observation_space) != get_obs_shape(env.observation_space):
        raise ValueError(
            "An off-policy algorithm cannot use 'normalize' with frame_stack or with channels-last images. "
            "Remove 'normalize': the policies of sb3-gauss normalise their own observations."
        )
