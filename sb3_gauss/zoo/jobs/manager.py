"""``train --resume``: one command for the first start of a job, and for every restart."""

import functools
import glob
import itertools
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from rl_zoo3 import get_latest_run_id
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_gauss.storage.archives import CHECKPOINT
from sb3_gauss.storage.locks import locked
from sb3_gauss.storage.records import read_versioned, write_json
from sb3_gauss.wrappers import continue_fade
from sb3_gauss.zoo.config.fingerprint import differences, fingerprint
from sb3_gauss.zoo.config.hyperparams import SPEED_ONLY
from sb3_gauss.zoo.config.values import Config, without
from sb3_gauss.zoo.jobs.checkpoint import FORMAT, VERSION, Checkpoint, write_checkpoint
from sb3_gauss.zoo.jobs.checkpointer import Checkpointer
from sb3_gauss.zoo.jobs.logs import LogState, continue_logs, log_state
from sb3_gauss.zoo.manager import Manager
from sb3_gauss.zoo.patches import after_evaluation_step, around_calls


class ResumingManager(Manager):
    """Finds the run with this algorithm, environment and ``--seed``, and trains for its remaining steps.

    :param seed_flag: the ``--seed`` as typed; without one, the Zoo draws another at every start
    :param checkpoint_freq: steps between checkpoints; None writes them at intervals of time
    :param cleanup: holds the folder's lock and the signal handlers until the command ends
    """

    def __init__(
        self, *args: Any, seed_flag: int | None, checkpoint_freq: int | None, cleanup: ExitStack, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.optimize_hyperparameters:
            raise ValueError("--resume is for one run. To continue a search, use --storage and --study-name.")
        if self.args.uuid:
            raise ValueError("--resume finds its run by --seed, and needs no --uuid. Remove that.")
        if not issubclass(self.algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise ValueError(f"--resume needs an on-policy or an off-policy algorithm, which {self.algo} is not.")
        self.seed_flag, self.checkpoint_freq, self.cleanup = seed_flag, checkpoint_freq, cleanup
        self.checkpoint: Checkpoint | None = None  # the one to resume from
        self.marked_logs: LogState | None = None
        self.shipped_entry: Config | None = None  # the one that the run began with, if it is ours

    def entry(self) -> Config:
        """Return the config's entry. A run that began with a shipped entry keeps it, since a release may change it."""
        entry = super().entry()
        if not self.source.startswith("sb3_gauss/"):
            return entry
        folder = next(self._own_folders(), None)
        self.shipped_entry = entry
        if folder is not None and (folder / CHECKPOINT).exists():
            self.shipped_entry = Checkpoint(folder / CHECKPOINT).state["entry"] or entry
        return self.shipped_entry

    def read_hyperparameters(self) -> tuple[Config, Config]:
        """Read the config, then find or create the run's folder and lock it.

        This is the point at which the config is known to be valid and the Zoo has written nothing yet.
        """
        hyperparams, saved = super().read_hyperparameters()
        env, learned = self.env_name.gym_id, without(hyperparams, SPEED_ONLY)
        self.run_config = fingerprint({"algo": self.algo, "env": env, "hyperparams": learned})
        self.folder = next(self._own_folders(), None) or self._claim_folder()
        self.save_path, self.params_path = str(self.folder), str(self.folder / self.env_name)
        self.cleanup.enter_context(locked(self.folder))
        if (self.folder / CHECKPOINT).exists():
            self._adopt(Checkpoint(self.folder / CHECKPOINT))
        return hyperparams, saved

    def _own_folders(self) -> Iterator[Path]:
        for marker in sorted(Path(self.log_path).glob(f"{glob.escape(self.env_name)}_[0-9]*/resume.json")):
            if read_versioned(marker, FORMAT, VERSION)["seed"] == self.seed_flag:
                yield marker.parent

    def _claim_folder(self) -> Path:
        """Create the run's folder, under the Zoo's next run number.

        The folder is prepared under a temporary name and then renamed. If the jobs of an array race for a number, only
        one rename succeeds.
        """
        marked = Path(self.log_path, f".{uuid.uuid4().hex}")
        try:
            write_json(marked / "resume.json", {"format": FORMAT, "version": VERSION, "seed": self.seed_flag})
            numbers = itertools.count(get_latest_run_id(self.log_path, self.env_name) + 1)
            while True:
                folder = Path(self.log_path, f"{self.env_name}_{next(numbers)}")
                try:
                    return marked.rename(folder)
                except OSError:
                    if not folder.exists():
                        raise
        finally:
            shutil.rmtree(marked, ignore_errors=True)

    def _adopt(self, checkpoint: Checkpoint) -> None:
        changes = differences((checkpoint.state["config"], self.run_config))
        if changes:
            raise ValueError(
                f"The config differs from that of the run in {self.folder}: {changes}. "
                "Undo the change, or start a new run with another -f or --seed."
            )
        if checkpoint.state["complete"]:
            print(f"The run in {self.folder} is complete. Nothing to do.")
            raise SystemExit(0)
        print(f"Resuming {self.folder} from step {checkpoint.state['steps']}")
        self.checkpoint, self.continue_training = checkpoint, True
        self.seed = self.args.seed = checkpoint.state["seed"]

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        """Have the Monitors append to their files."""
        if self.checkpoint is not None:
            self.monitor_kwargs = self.monitor_kwargs | {"override_existing": False}
        return super().create_envs(n_envs, eval_env, no_log)

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self.checkpoint is None or eval_env:  # evaluation copies the training statistics each time
            return super()._maybe_normalize(env, eval_env)
        return self.checkpoint.normalize(env)

    def _load_pretrained_agent(self, hyperparams: Config, env: VecEnv) -> BaseAlgorithm:
        """Load the checkpoint's model, and continue its logs and the environments' wrappers from its step."""
        if self.checkpoint is None:  # the first start, with -i
            return super()._load_pretrained_agent(hyperparams, env)
        flags = {"device": self.device, "verbose": self.verbose, "tensorboard_log": self.tensorboard_log}
        for name, value in hyperparams.items():
            if name in SPEED_ONLY or isinstance(value, LinearSchedule):  # an older archive's schedule falls below 0
                flags[name] = value
        model = self.checkpoint.load_model(self.algorithm, env, **flags)
        # Use a new seed, or every restart would replay the run's first episodes.
        model.set_random_seed((self.seed + model.num_timesteps) % 2**32)
        continue_logs(self.folder, model, self.callbacks, self.checkpoint.state["logs"])
        continue_fade(env, model.num_timesteps // env.num_envs)
        for callback in self.callbacks:
            # Otherwise evaluation would restart at full guidance, and its returns would decide the best model.
            if isinstance(callback, EvalCallback):
                continue_fade(callback.eval_env, int(np.sum(callback.evaluations_length)) // callback.eval_env.num_envs)
        return model

    def learn(self, model: BaseAlgorithm) -> None:
        """Train for the steps that remain, with checkpoints."""
        save, mark = functools.partial(self._save, model, complete=False), functools.partial(self._mark_logs, model)
        checkpointer = Checkpointer(save, self.checkpoint_freq, mark)
        checkpointer.init_callback(model)
        assert model.env is not None
        around_calls(model.env, functools.partial(checkpointer.calling_environment, evaluating=False))
        for callback in self.callbacks:
            if isinstance(callback, EvalCallback):  # an evaluation can take longer than a scheduler waits
                after_evaluation_step(callback, checkpointer.stop_if_overdue)
                around_calls(callback.eval_env, functools.partial(checkpointer.calling_environment, evaluating=True))
        self.callbacks.append(checkpointer)
        self.cleanup.enter_context(checkpointer.catching_signals())

        def learn_the_rest(total: int, **kwargs: Any) -> None:
            if self.checkpoint is None:
                model.learn(total, **kwargs)
            else:
                model.learn(total - model.num_timesteps, reset_num_timesteps=False, **kwargs)
            Manager.save_trained_model(self, model)
            self._save(model, complete=True)  # only once the Zoo's files are on the disk
            checkpointer.finish()

        super().learn(SimpleNamespace(learn=learn_the_rest, env=model.env))  # type: ignore[arg-type]

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """Do nothing: ``learn`` has saved before it closed the environments, which may fail."""

    def _mark_logs(self, model: BaseAlgorithm) -> None:
        self.marked_logs = log_state(self.folder, model, self.callbacks)

    def _save(self, model: BaseAlgorithm, complete: bool) -> None:
        logs = log_state(self.folder, model, self.callbacks) if complete or not self.marked_logs else self.marked_logs
        state = {"complete": complete, "seed": self.seed, "config": self.run_config, "entry": self.shipped_entry}
        write_checkpoint(self.folder / CHECKPOINT, model, state | {"logs": logs})
