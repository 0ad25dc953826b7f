"""Every patch of the Zoo: of its tables, of its scripts' module-level names, and of its manager's private methods."""

import argparse
import copy
import shutil
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import closing, contextmanager
from inspect import isabstract, isfunction
from pathlib import Path
from pprint import pprint
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import optuna
import rl_zoo3.enjoy
import rl_zoo3.train
import rl_zoo3.utils
from optuna.storages.journal import JournalFileBackend, JournalStorage
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import SimpleLinearSchedule, StoreDict, create_test_env, get_model_path
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import base_class, callbacks, off_policy_algorithm
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_gauss.algorithms.base import OffPolicyActorCritic
from sb3_gauss.algorithms.loading import ALGORITHMS
from sb3_gauss.algorithms.ppo import PPO
from sb3_gauss.checks import check_choice, resolve
from sb3_gauss.export.zoo_run import LATEST_STATISTICS
from sb3_gauss.storage.files import atomic_path, writing
from sb3_gauss.zoo import search, trials
from sb3_gauss.zoo.best_trial import write_best
from sb3_gauss.zoo.checkpoint import Checkpoint
from sb3_gauss.zoo.config import NO_ENTRY, default_policy, load_entry, run_expression, shipped_name
from sb3_gauss.zoo.fingerprint import without
from sb3_gauss.zoo.gauss_ppo import RecurrentGaussPPO
from sb3_gauss.zoo.hyperparams import ZOO_KEYS, clean
from sb3_gauss.zoo.space import Space, parse_space
from sb3_gauss.zoo.statistics import SaveBestStatistics, find_statistics
from sb3_gauss.zoo.trained_agent import check_trained_agent
from sb3_gauss.zoo.vector_only import MonitoredBatch, add_entry_point, vector_spec

ON_POLICY: dict[str, type[BaseAlgorithm]] = {"gauss_ppo": PPO, "gauss_ppo_lstm": RecurrentGaussPPO}
OFF_POLICY: dict[str, type[BaseAlgorithm]] = {
    "gauss_sac" if name == "SAC" else name.lower(): algorithm  # the name "sac" keeps meaning SB3's SAC
    for name, algorithm in ALGORITHMS.items()
}


def register() -> None:
    """Add our algorithms to the RL Zoo.

    They are ``gauss_ppo``, ``gauss_ppo_lstm``, ``gauss_sac``, ``mpo``, ``virel``, ``d2td3``, ``std3`` and ``nastd3``.
    After this, ``rl_zoo3.train.train()`` and ``rl_zoo3.enjoy.enjoy()`` take them as ``--algo``, with their YAMLs and
    search spaces. The Zoo's own algorithms are left as they are. Calling it again does no harm.
    """
    ALGOS.update(ON_POLICY | OFF_POLICY)
    HYPERPARAMS_SAMPLER.update(dict.fromkeys(ON_POLICY, search.sample_gauss_ppo))
    HYPERPARAMS_SAMPLER.update({algo: search.off_policy_sampler(algo) for algo in OFF_POLICY})
    HYPERPARAMS_CONVERTER.update(dict.fromkeys(ON_POLICY, search.convert_gauss_ppo))
    HYPERPARAMS_CONVERTER.update(dict.fromkeys(OFF_POLICY, search.convert_off_policy))
    vars(rl_zoo3.train)["ExperimentManager"] = _manager  # the Zoo's manager finds only its own YAMLs


def find_algorithm(flag: str, algo: str) -> None:
    """Check that ``algo`` is known. A class's dotted path is registered as a Zoo name, and names its log folder."""
    if algo in ALGOS:
        return
    if "." not in algo and ":" not in algo:
        return check_choice(flag, algo, ALGOS)
    if not all(part.isidentifier() for part in algo.split(".")):  # which also makes it a safe name for a folder
        raise ValueError(f"{flag}={algo!r} is not valid. Write the path of a class as my_package.my_module.MyClass.")
    algorithm = resolve(flag, algo)
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)) or isabstract(algorithm):
        missing = ", ".join(sorted(getattr(algorithm, "__abstractmethods__", [])))
        raise ValueError(
            f"{flag}={algo!r} is not an algorithm. "
            f"Name a subclass of SB3's BaseAlgorithm{f' that defines {missing}' if missing else ''}."
        )
    ALGOS[algo] = algorithm
    if (base := shipped_name(algo)) in HYPERPARAMS_SAMPLER:
        HYPERPARAMS_SAMPLER[algo], HYPERPARAMS_CONVERTER[algo] = HYPERPARAMS_SAMPLER[base], HYPERPARAMS_CONVERTER[base]


def _manager(args: argparse.Namespace, algo: str, *rest: Any, **kwargs: Any) -> ExperimentManager:
    return (Manager if algo in ON_POLICY | OFF_POLICY else ExperimentManager)(args, algo, *rest, **kwargs)


class Manager(ExperimentManager):
    """The Zoo's experiment manager, with our YAMLs. It checks the config's keys and types before it makes a folder."""

    def __init__(self, *args: Any, config: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        find_algorithm("algo", self.algo)
        add_entry_point(self.env_name.gym_id)
        self.conf = config
        self.checkpoint: Checkpoint | None = None  # the checkpoint to resume from
        self.statistics: Path | None = None  # the VecNormalize file of the agent that -i names
        self.source = ""  # the file and the entry that the config is from
        self.space: Space = {}  # the config's search block, for -optimize

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        """Build the environments and the model. A misspelt environment or wrapper argument raises a ``ValueError``."""
        try:
            return super().setup_experiment()
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise ValueError(f"{error}. Check its spelling in the config and the flags.") from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):  # torch's MemoryError
                raise
            raise ValueError(
                f"The config needs more memory than this machine has: {error} "
                "Lower buffer_size, n_steps, n_envs, frame_stack or the widths in net_arch."
            ) from error

    def entry(self) -> dict[str, Any]:
        """Return the config file's entry for this environment."""
        entry, self.source = load_entry(self.algo, self.env_name.gym_id, self.conf)
        print(f"Loading hyperparameters from {self.source}")
        return entry

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the hyperparameters to use and to save. Flags override a trial, which overrides the entry."""
        self.flags = dict(self.custom_hyperparams or {})
        if self.n_timesteps > 0:
            self.flags["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            self.flags["env_kwargs"] = self.env_kwargs
        self.given = given = self.entry() | self.flags
        if self.storage and self.study_name and self.trial_id is not None:
            changes = self._stored_changes(self.storage, self.study_name, self.trial_id)
            self.given = given = trials.with_changes(given, without(changes, trials.flatten(self.flags)))
        if self.optimize_hyperparameters and "search" in given:
            self.space = parse_space(given["search"])
        elif self.optimize_hyperparameters and self.algo not in HYPERPARAMS_SAMPLER:
            raise ValueError(f"There is no built-in search space for {self.algo}. Add a 'search' block to the config.")
        if self.source == NO_ENTRY and "policy" not in given:
            given["policy"] = default_policy(self.algo, self.env_name.gym_id, given)
        hyperparams = clean(ALGOS[self.algo], given)
        if "n_timesteps" not in hyperparams:
            raise ValueError("The config has no n_timesteps. Add it, or pass -n.")
        if self.continue_training:
            archive = Path(self.trained_agent)
            self.statistics = find_statistics(archive, self.env_name)
            check_trained_agent(archive, self.statistics, ALGOS[self.algo], hyperparams)
        # The Zoo would evaluate without the config's env_kwargs, and so on another task.
        self.eval_env_kwargs = self.eval_env_kwargs or hyperparams.get("env_kwargs", {})

        saved = OrderedDict(sorted(hyperparams.items()))
        # Save a schedule by its name only: enjoy reads this file, and could not import a function that a Python config
        # has defined.
        saved |= {key: value.__name__ for key, value in saved.items() if isfunction(value) and key not in ZOO_KEYS}
        if isinstance(given.get("policy_kwargs"), str):
            saved["policy_kwargs"] = given["policy_kwargs"]  # its value may hold a lambda, which YAML cannot store
        pprint(dict(saved))
        return copy.deepcopy(hyperparams), saved  # the Zoo and SB3 write into nested dicts

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        others = {key: value for key, value in hyperparams.items() if not callable(value)}  # the Zoo refuses functions
        arguments = hyperparams | ExperimentManager._preprocess_schedules(others)
        for key, value in arguments.items():
            if isinstance(value, SimpleLinearSchedule):  # it falls below 0 when the last rollout overshoots
                arguments[key] = LinearSchedule(value.initial_value, end=0.0, end_fraction=1.0)
        return arguments

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        try:
            return super()._preprocess_hyperparams(hyperparams)
        except (AttributeError, NameError) as error:
            raise ValueError(f"The config names a wrapper, callback or buffer that does not exist: {error}.") from error

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], saved_hyperparams: Any, env: VecEnv) -> Any:
        # This is the only method of the Zoo that receives both the hyperparameters and the environment.
        self.task = search.Task(hyperparams, env.observation_space, env.action_space)
        if issubclass(ALGOS[self.algo], OffPolicyAlgorithm):
            _check_replayable(env)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        """Create the environments, also for an id that has only a ``vector_entry_point``.

        Our algorithms get such an id as one ``VectorEnv``. Other algorithms and wrappers get ``n_envs`` of size one.
        """
        spec, is_ours = vector_spec(self.env_name.gym_id), issubclass(ALGOS[self.algo], (PPO, OffPolicyActorCritic))
        if spec is not None and is_ours and self.env_wrapper is None:
            with _replaced(vars(exp_manager), make_vec_env=lambda _, **kwargs: MonitoredBatch(spec, **kwargs)):
                return super().create_envs(n_envs, eval_env, no_log)
        if spec is not None and n_envs > 1:
            reason = "env_wrapper" if is_ours else self.algo
            print(f"{reason} cannot take a VectorEnv, so {spec.id} runs as {n_envs} batches of one, which is slower.")
        return super().create_envs(n_envs, eval_env, no_log)

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self.checkpoint is not None and not eval_env:  # evaluation copies the training statistics each time
            return self.checkpoint.normalize(env)
        if self.statistics is None or not self.statistics.is_file():
            return super()._maybe_normalize(env, eval_env)
        normalizer = VecNormalize.load(str(self.statistics), env)
        if eval_env:
            normalizer.training = normalizer.norm_reward = False
        return normalizer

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

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        folder = Path(self.params_path)  # a resumed run rewrites these files, so replace them atomically
        with tempfile.TemporaryDirectory() as scratch, _replaced(vars(self), params_path=scratch):
            super()._save_config(saved_hyperparams)
            for file in Path(scratch).iterdir():
                with atomic_path(folder / file.name) as temporary:
                    temporary.write_bytes(file.read_bytes())

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        if self.checkpoint is None:
            return super()._load_pretrained_agent(hyperparams, env)
        return self.restore(self.checkpoint, hyperparams, env)

    def restore(self, checkpoint: Checkpoint, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        """Return the model of a checkpoint. A subclass that sets ``checkpoint`` provides this."""
        raise NotImplementedError

    def hyperparameters_optimization(self) -> None:
        """Search as the Zoo does, and write the best trial as a config."""
        trials.check_space(self.space, self._fault)
        self.built_in_sampler: Any = HYPERPARAMS_SAMPLER.get(self.algo)
        # The search keeps what the user has set. It may change the values of a shipped entry.
        self.fixed = trials.flatten(self.given if self.conf else self.flags)
        self.study: optuna.Study | None = None
        with patch.dict(HYPERPARAMS_SAMPLER, {self.algo: lambda *_: {}}):  # ``objective`` does the sampling
            super().hyperparameters_optimization()
        best = (self.study or self._load_study(str(self.storage), self.study_name)).best_trial
        conf = str(Path(self.conf).resolve()) if self.conf and Path(self.conf).is_file() else self.conf
        source = dict(algo=self.algo, env=self.env_name.gym_id, conf=conf)
        stem = Path(self.save_path, "best_trial")
        path = write_best(stem, best, self._changes_of(best), self.given, self.flags, **source)
        print(f"To train with the best trial, pass: -conf {path}")

    def objective(self, trial: optuna.Trial) -> float:
        """Score the config with the trial's changes, exactly as ``train`` would read it."""
        self.study = trial.study
        changes = {key: dimension.suggest(trial, key) for key, dimension in self.space.items()}
        if not self.space:
            her = self._hyperparams.get("replay_buffer_class") is HerReplayBuffer
            extra = {"using_her_replay_buffer": her, "her_kwargs": {}, "task": self.task}
            changes = trials.sample_built_in(
                lambda partial: self.built_in_sampler(partial, self.n_actions, self.n_envs, extra), trial, self.fixed
            )
        elif (fault := self._fault(changes)) is not None:  # each value is valid alone, but not this combination
            raise optuna.TrialPruned(fault)
        trial.set_user_attr("hyperparams", changes)
        return ExperimentManager.objective(self._with_changes(changes), trial)

    def _with_changes(self, changes: trials.Changes) -> "Manager":
        """Return a copy of this manager as ``setup_experiment`` would leave it for the changed config."""
        manager = copy.copy(self)
        hyperparams = copy.deepcopy(clean(ALGOS[self.algo], trials.with_changes(self.given, changes)))
        manager.n_timesteps, manager.normalize, manager.normalize_kwargs = 0, False, {}
        manager.frame_stack, manager.verbose = None, self.verbose if self.verbose >= 2 else 0
        manager.eval_env_kwargs = self._eval_env_kwargs_args or hyperparams.get("env_kwargs", {})
        arguments, manager.env_wrapper, _, manager.vec_env_wrapper = manager._preprocess_hyperparams(hyperparams)
        with closing(manager.create_envs(1, no_log=True)) as env:
            manager._hyperparams = manager._preprocess_action_noise(arguments, None, env)
        return manager

    def _fault(self, changes: trials.Changes) -> str | None:
        """Build the environments and the model of the changed config. Return why that fails, if it does."""
        try:
            manager = self._with_changes(changes)
            with closing(manager.create_envs(manager.n_envs, no_log=True)) as env:
                ALGOS[self.algo](env=env, device="cpu", **manager._hyperparams)
        except (ValueError, AssertionError, TypeError) as error:
            return str(error)
        return None

    def _stored_changes(self, storage: str, study_name: str, number: int) -> trials.Changes:
        stored = self._load_study(storage, study_name).trials
        if not 0 <= number < len(stored):
            raise ValueError(f"The study {study_name!r} has no trial {number}. Use one below {len(stored)}.")
        return self._changes_of(stored[number])

    def _changes_of(self, trial: optuna.trial.FrozenTrial) -> trials.Changes:
        if "hyperparams" in trial.user_attrs:
            return trial.user_attrs["hyperparams"]
        try:  # the plain Zoo and release 0.1 store only the parameters of the whole built-in space
            return trials.named(trials.flatten(HYPERPARAMS_CONVERTER[self.algo](trial.params)))
        except KeyError:
            raise ValueError(f"Trial {trial.number} has no valid settings for {self.algo}. Use another.") from None

    @staticmethod
    def _load_study(storage: str, name: str | None) -> optuna.Study:
        journal = JournalStorage(JournalFileBackend(storage)) if storage.endswith(".log") else None
        try:
            return optuna.load_study(study_name=name, storage=journal or storage)
        except KeyError:
            raise ValueError(f"{storage} has no study named {name!r}. Check --storage and --study-name.") from None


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


def after_evaluation_step(evaluation: EvalCallback, hook: Callable[[], object]) -> None:
    """Call ``hook`` after each step of an evaluation.

    The callback is patched, not subclassed, because the Zoo builds it itself.
    """
    original = evaluation._log_success_callback

    def on_step(*args: Any) -> None:
        original(*args)
        hook()

    vars(evaluation)["_log_success_callback"] = on_step


def around_calls(env: VecEnv, context: Callable[[], Any]) -> None:
    """Run every step and reset of the innermost ``VecEnv`` within ``context``, a ``contextmanager``.

    The wrappers around it are not patched, because they may be pickled.
    """
    for name in ("reset", "step_async", "step_wait"):
        setattr(env.unwrapped, name, context()(getattr(env.unwrapped, name)))


def run_train(argv: Sequence[str], manager: Callable[..., ExperimentManager]) -> None:
    """Run the Zoo's ``train`` script with ``manager``."""
    with _replaced(vars(rl_zoo3.train), ExperimentManager=manager), _saving_atomically():
        _run_script("train", argv)


@contextmanager
def _saving_atomically() -> Iterator[None]:
    """Make SB3 save models, buffers, statistics and evaluations atomically. By default it overwrites files in place."""

    def atomic(save: Callable[..., None], suffix: str) -> Callable[..., None]:
        def save_atomically(path: Any, *args: Any, **kwargs: Any) -> None:
            with writing(path, suffix) as file:
                save(file, *args, **kwargs)

        return save_atomically

    def save_statistics(normalizer: VecNormalize, save_path: str) -> None:
        with atomic_path(save_path) as temporary:
            save_in_place(normalizer, str(temporary))

    save_in_place = VecNormalize.save
    with (
        _replaced(vars(base_class), save_to_zip_file=atomic(base_class.save_to_zip_file, "zip")),
        _replaced(vars(off_policy_algorithm), save_to_pkl=atomic(off_policy_algorithm.save_to_pkl, "pkl")),
        _replaced(vars(callbacks), np=SimpleNamespace(**vars(np) | {"savez": atomic(np.savez, "npz")})),
        patch.object(VecNormalize, "save", save_statistics),
    ):
        yield


def run_enjoy(argv: Sequence[str], algo: str, record: Callable[[VecEnv], VecEnv] | None = None) -> None:
    """Run the Zoo's ``enjoy`` script.

    Loading is patched so that an off-policy model allocates no replay buffer. The Zoo does that only for its own
    algorithms.

    :param record: wraps the environment, which then renders to arrays
    """
    algorithm = ALGOS[algo]
    archives: list[Path] = []
    envs: list[VecEnv] = []  # the script makes its one environment before it loads the model

    def load(path: str, **kwargs: Any) -> BaseAlgorithm:
        if issubclass(algorithm, OffPolicyAlgorithm):
            kwargs["buffer_size"] = 1
        model = algorithm.load(path, **kwargs)
        # A GuidedAction would otherwise start its fade again, and show the guide in place of the policy.
        envs[0].env_method("set_wrapper_attr", "guide_steps", model.num_timesteps // model.n_envs)
        return model

    def find_model(*args: Any) -> tuple[str, str, str]:
        found = get_model_path(*args)
        archives.append(Path(found[1]))
        return found

    def create_env(env_id: str, **kwargs: Any) -> VecEnv:
        with tempfile.TemporaryDirectory() as folder:  # the Zoo takes a folder, and reads one name in it
            if kwargs["hyperparams"].get("normalize"):
                statistics = find_statistics(archives[0], Path(kwargs["stats_path"]).name)
                if statistics.is_file():
                    shutil.copy(statistics, Path(folder, LATEST_STATISTICS))
                    kwargs["stats_path"] = folder
            envs.append(
                create_test_env(env_id, **kwargs) if record is None else record(create_rendering_env(env_id, **kwargs))
            )
        return envs[0]

    def create_rendering_env(env_id: str, **kwargs: Any) -> VecEnv:
        kwargs["env_kwargs"] |= {"render_mode": "rgb_array"}
        try:
            return create_test_env(env_id, **kwargs)
        except TypeError as error:
            if "argument 'render_mode'" not in str(error):
                raise
            raise ValueError(f"{env_id} takes no render_mode. Give it the render mode 'rgb_array'.") from error

    loader = SimpleNamespace(load=load)
    with (
        _replaced(ALGOS, **{algo: loader}),
        _replaced(vars(rl_zoo3.enjoy), create_test_env=create_env, get_model_path=find_model),
    ):
        _run_script("enjoy", argv)


def _run_script(command: str, argv: Sequence[str]) -> None:
    names = vars(getattr(rl_zoo3, command))
    try:
        with _replaced(vars(sys), argv=[f"sb3-gauss {command}", *argv]), _replaced(names, StoreDict=_StorePairs):
            names[command]()
    except (AssertionError, gym.error.Error) as error:  # the Zoo, SB3 and Gymnasium raise these for bad input
        if not str(error):
            raise
        raise ValueError(str(error)) from error


@contextmanager
def _replaced(table: MutableMapping[str, Any], **entries: Any) -> Iterator[None]:
    """Replace entries of ``table``, which may be a module's ``vars``, until the block ends."""
    originals = {key: table[key] for key in entries}
    table.update(entries)
    try:
        yield
    finally:
        table.update(originals)


class _StorePairs(StoreDict):
    """Parses the Zoo's ``key:expression`` flags, including non-Python values such as ``lin_3e-4`` or ``true``."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        pairs: dict[str, Any] = {}
        for pair in values:
            key, colon, text = pair.partition(":")
            if not colon:
                raise ValueError(f"{option_string} {pair!r} is not valid. Write key:value, with no space.")
            try:
                pairs[key] = run_expression(text, rl_zoo3.utils)
            except (NameError, SyntaxError, AttributeError):
                pairs[key] = {"true": True, "false": False, "null": None}.get(text, text)
        setattr(namespace, self.dest, pairs)
