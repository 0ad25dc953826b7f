"""``train -optimize``: each trial is a set of changes to the config, which is then read exactly as ``train`` would."""

import copy
from contextlib import closing
from pathlib import Path

import optuna
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.zoo import patches
from sb3_gauss.zoo.config.hyperparams import clean
from sb3_gauss.zoo.config.values import Config
from sb3_gauss.zoo.manager import Manager
from sb3_gauss.zoo.search.best_trial import Origin, write_best
from sb3_gauss.zoo.search.fixed_keys import sample_built_in
from sb3_gauss.zoo.search.samplers import Task
from sb3_gauss.zoo.search.space import check_space, parse_space
from sb3_gauss.zoo.search.studies import CHANGES, load_study, stored_changes
from sb3_gauss.zoo.trials import Changes, flatten, with_changes


class SearchingManager(Manager):
    """Searches the config's ``search`` block, or else the algorithm's built-in space."""

    study: optuna.Study | None = None  # known from the first trial on, since the Zoo creates it

    def read_config(self) -> Config:
        """Read the config, and its search space."""
        self.given = super().read_config()
        self.space = parse_space(self.given["search"]) if "search" in self.given else {}
        if not self.space and self.algo not in HYPERPARAMS_SAMPLER:
            raise ValueError(f"There is no built-in search space for {self.algo}. Add a 'search' block to the config.")
        return self.given

    def _preprocess_action_noise(self, hyperparams: Config, saved_hyperparams: Config, env: VecEnv) -> Config:
        self.task = Task(hyperparams, env.observation_space, env.action_space)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def hyperparameters_optimization(self) -> None:
        """Search as the Zoo does, and write the best trial as a config."""
        check_space(self.space, self._fault)
        with patches.sampling_nothing(self.algo):
            super().hyperparameters_optimization()
        study = self.study or load_study(str(self.storage), self.study_name)
        changes = stored_changes(study, study.best_trial.number, self.algo)
        conf = str(Path(self.conf).resolve()) if self.conf and Path(self.conf).is_file() else self.conf
        origin = Origin(self.algo, self.env_name.gym_id, conf, self.flags, self.given)
        path = write_best(Path(self.save_path), study.best_trial, changes, origin)
        print(f"To train with the best trial, pass: -conf {path}")

    def objective(self, trial: optuna.Trial) -> float:
        """Score the config with the trial's changes."""
        self.study = trial.study
        changes = self._sample_own_space(trial) if self.space else self._sample_built_in_space(trial)
        trial.set_user_attr(CHANGES, changes)
        return ExperimentManager.objective(self._with_changes(changes), trial)

    def _sample_own_space(self, trial: optuna.Trial) -> Changes:
        changes = {key: dimension.suggest(trial, key) for key, dimension in self.space.items()}
        fault = self._fault(changes)
        if fault is not None:  # each value is valid alone, but not this combination
            raise optuna.TrialPruned(fault)
        return changes

    def _sample_built_in_space(self, trial: optuna.Trial) -> Changes:
        her = self._hyperparams.get("replay_buffer_class") is HerReplayBuffer
        extra = {"using_her_replay_buffer": her, "her_kwargs": {}, "task": self.task}
        sampler = HYPERPARAMS_SAMPLER[self.algo]
        # The search keeps what the user has set. It may change the values of a shipped entry.
        fixed = flatten(self.given if self.conf else self.flags)
        return sample_built_in(lambda partial: sampler(partial, self.n_actions, self.n_envs, extra), trial, fixed)

    def _with_changes(self, changes: Changes) -> "SearchingManager":
        manager = copy.copy(self)
        manager._set_up_trial(with_changes(self.given, changes))
        return manager

    def _set_up_trial(self, config: Config) -> None:
        """Undo what ``setup_experiment`` took from the unchanged config, and take it from ``config``."""
        hyperparams = copy.deepcopy(clean(self.algorithm, config))
        self.n_timesteps = 0
        self.normalize = False
        self.normalize_kwargs = {}
        self.frame_stack = None
        self.verbose = self.verbose if self.verbose >= 2 else 0
        self.eval_env_kwargs = self._eval_env_kwargs_args or hyperparams.get("env_kwargs", {})
        arguments, self.env_wrapper, _, self.vec_env_wrapper = self._preprocess_hyperparams(hyperparams)
        with closing(self.create_envs(1, no_log=True)) as env:
            self._hyperparams = self._preprocess_action_noise(arguments, {}, env)

    def _fault(self, changes: Changes) -> str | None:
        """Build the environments and the model of the changed config. Return why that fails, if it does."""
        try:
            manager = self._with_changes(changes)
            with closing(manager.create_envs(manager.n_envs, no_log=True)) as env:
                self.algorithm(env=env, device="cpu", **manager._hyperparams)
        except (ValueError, AssertionError, TypeError, MemoryError) as error:
            return str(error)
        return None
