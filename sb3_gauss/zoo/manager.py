"""The Zoo's experiment manager, with our configs, their checks, and each model's own statistics."""

import copy
import tempfile
from collections import OrderedDict
from inspect import isfunction
from pathlib import Path
from pprint import pprint
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import SimpleLinearSchedule
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_gauss import PPO, OffPolicyActorCritic
from sb3_gauss.storage.files import atomic_path
from sb3_gauss.storage.statistics_files import LATEST_STATISTICS
from sb3_gauss.zoo import patches
from sb3_gauss.zoo.config.entries import NO_ENTRY, load_entry
from sb3_gauss.zoo.config.hyperparams import ZOO_KEYS, clean
from sb3_gauss.zoo.config.task import default_policy
from sb3_gauss.zoo.config.values import Config, without
from sb3_gauss.zoo.search.studies import load_study, stored_changes
from sb3_gauss.zoo.statistics import SaveBestStatistics, find_statistics
from sb3_gauss.zoo.trained_agent import check_trained_agent
from sb3_gauss.zoo.trials import flatten, with_changes
from sb3_gauss.zoo.vector_only import MonitoredBatch, add_entry_point, vector_spec


class Manager(ExperimentManager):
    """Takes the Zoo's arguments. It checks the config's keys and types before it makes a folder."""

    def __init__(self, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        add_entry_point(self.env_name.gym_id)
        self.algorithm = ALGOS[self.algo]
        self.conf = config
        self.source = ""  # the file and the entry that the config is from
        self.statistics: Path | None = None  # the VecNormalize file of the agent that -i names
        self.flags: Config = dict(self.custom_hyperparams or {})  # what the command line sets
        if self.n_timesteps > 0:
            self.flags["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            self.flags["env_kwargs"] = self.env_kwargs

    def setup_experiment(self) -> tuple[BaseAlgorithm, Config] | None:
        """Build the environments and the model. A misspelt argument or an impossible size raises a ``ValueError``."""
        try:
            return super().setup_experiment()
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise ValueError(f"{error}. Check its spelling in the config and the flags.") from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "allocate" not in str(error):  # torch raises no MemoryError
                raise
            raise ValueError(
                f"The config needs more memory than this machine has ({error}). "
                "Lower buffer_size, n_steps, n_envs, frame_stack or the widths in net_arch."
            ) from error

    # The config

    def entry(self) -> Config:
        """Return the config file's entry for this environment."""
        entry, self.source = load_entry(self.algo, self.env_name.gym_id, self.conf, self.flags)
        print(f"Loading hyperparameters from {self.source}")
        return entry

    def read_config(self) -> Config:
        """Return the config as the user wrote it. Flags override a stored trial, which overrides the entry."""
        given = self.entry() | self.flags
        if self.storage and self.study_name and self.trial_id is not None:
            changes = stored_changes(load_study(self.storage, self.study_name), self.trial_id, self.algo)
            given = with_changes(given, without(changes, flatten(self.flags)))
        if self.source == NO_ENTRY and "policy" not in given:
            given["policy"] = default_policy(self.algo, self.env_name.gym_id, given)
        return given

    def read_hyperparameters(self) -> tuple[Config, Config]:
        """Return the checked hyperparameters, in the forms to use and to save."""
        given = self.read_config()
        hyperparams = clean(self.algorithm, given)
        if "n_timesteps" not in hyperparams:
            raise ValueError("The config has no n_timesteps. Add it, or pass -n.")
        if self.continue_training:
            archive = Path(self.trained_agent)
            self.statistics = find_statistics(archive, self.env_name)
            check_trained_agent(archive, self.statistics, self.algorithm, hyperparams)
        # The Zoo would evaluate without the config's env_kwargs, and so on another task.
        self.eval_env_kwargs = self.eval_env_kwargs or hyperparams.get("env_kwargs", {})
        saved = _for_saving(hyperparams, given)
        pprint(dict(saved))
        return copy.deepcopy(hyperparams), saved  # the Zoo and SB3 write into nested dicts

    @staticmethod
    def _preprocess_schedules(hyperparams: Config) -> Config:
        others = {key: value for key, value in hyperparams.items() if not callable(value)}  # the Zoo refuses functions
        arguments = hyperparams | ExperimentManager._preprocess_schedules(others)
        for key, value in arguments.items():
            if isinstance(value, SimpleLinearSchedule):  # it falls below 0 when the last rollout overshoots
                arguments[key] = LinearSchedule(value.initial_value, end=0.0, end_fraction=1.0)
        return arguments

    def _preprocess_normalization(self, hyperparams: Config) -> Config:
        hyperparams = super()._preprocess_normalization(hyperparams)
        if self.normalize_kwargs.get("gamma") == "auto":  # the Zoo copies the algorithm's to VecNormalize
            del self.normalize_kwargs["gamma"]
        return hyperparams

    def _preprocess_hyperparams(self, hyperparams: Config) -> tuple:
        try:
            return super()._preprocess_hyperparams(hyperparams)
        except (AttributeError, NameError) as error:
            raise ValueError(f"The config names a wrapper, callback or buffer that does not exist: {error}.") from error

    def _preprocess_action_noise(self, hyperparams: Config, saved_hyperparams: Config, env: VecEnv) -> Config:
        # This is the only method of the Zoo that receives the training environment before the model does.
        if issubclass(self.algorithm, OffPolicyAlgorithm):
            _check_replayable(env)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    # The environments

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        """Create the environments, also for an id that has only a ``vector_entry_point``.

        Our algorithms get such an id as one ``VectorEnv``. Other algorithms and wrappers get ``n_envs`` of size one.
        """
        spec = vector_spec(self.env_name.gym_id)
        is_ours = issubclass(self.algorithm, PPO | OffPolicyActorCritic)
        if spec is not None and is_ours and self.env_wrapper is None:
            with patches.making_envs_with(lambda _, **kwargs: MonitoredBatch(spec, **kwargs)):
                return super().create_envs(n_envs, eval_env, no_log)
        if spec is not None and n_envs > 1:
            reason = "env_wrapper" if is_ours else self.algo
            print(f"{reason} cannot take a VectorEnv, so {spec.id} runs as {n_envs} batches of one, which is slower.")
        return super().create_envs(n_envs, eval_env, no_log)

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self.statistics is None or not self.statistics.is_file():
            return super()._maybe_normalize(env, eval_env)
        normalizer = VecNormalize.load(str(self.statistics), env)
        if eval_env:
            normalizer.training = normalizer.norm_reward = False
        return normalizer

    # The run's files

    def create_callbacks(self) -> None:
        """Create the Zoo's callbacks, and have them save each model's ``VecNormalize`` statistics beside it."""
        first = len(self.callbacks)  # those of the config come first
        super().create_callbacks()
        for callback in self.callbacks[first:]:
            if isinstance(callback, CheckpointCallback):
                callback.save_vecnormalize = True
            elif isinstance(callback, EvalCallback):
                callback.callback_on_new_best = SaveBestStatistics(Path(self.params_path))

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """Save as the Zoo does, but the statistics first: a kill must not leave the model with those of the best."""
        normalizer = model.get_vec_normalize_env()
        latest = Path(self.params_path, LATEST_STATISTICS)
        if normalizer is not None and latest.exists():
            normalizer.save(str(latest))
        super().save_trained_model(model)

    def _save_config(self, saved_hyperparams: Config) -> None:
        """Have the Zoo write to a scratch folder, and replace each file atomically: a resumed run writes them again."""
        with tempfile.TemporaryDirectory() as scratch:
            writer = copy.copy(self)
            writer.params_path = scratch
            ExperimentManager._save_config(writer, saved_hyperparams)
            for file in Path(scratch).iterdir():
                with atomic_path(Path(self.params_path, file.name)) as temporary:
                    temporary.write_bytes(file.read_bytes())


def _for_saving(hyperparams: Config, given: Config) -> Config:
    """Return the hyperparameters for the run's ``config.yml``, which ``enjoy`` must be able to read."""
    saved = OrderedDict(sorted(hyperparams.items()))
    for key, value in hyperparams.items():
        if isfunction(value) and key not in ZOO_KEYS:
            saved[key] = value.__name__  # a schedule that a Python config has defined could not be imported
    if isinstance(given.get("policy_kwargs"), str):
        saved["policy_kwargs"] = given["policy_kwargs"]  # its value may hold a lambda, which YAML cannot store
    return saved


def _check_replayable(env: VecEnv) -> None:
    """Refuse ``normalize`` together with a wrapper that changes the observation's shape.

    A replay buffer stores the observations that ``VecNormalize`` received, and the Zoo stacks frames and transposes
    images only after that wrapper. So the stored shape would not fit the policy.
    """
    inner = unwrap_vec_normalize(env)
    if inner is not None and get_obs_shape(inner.observation_space) != get_obs_shape(env.observation_space):
        raise ValueError(
            "An off-policy algorithm cannot use 'normalize' with frame_stack or with channels-last images. "
            "Remove 'normalize': the policies of sb3-gauss normalise their own observations."
        )
