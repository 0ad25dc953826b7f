"""Continue a resumed run's logs from the checkpoint, so that they look like those of an uninterrupted run."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from stable_baselines3.common import logger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

_EVALUATIONS = ("evaluations_timesteps", "evaluations_results", "evaluations_length", "evaluations_successes")


class LogState(TypedDict):
    """The position of each log, as a checkpoint stores it."""

    monitor_bytes: dict[str, int]  # by file name
    evaluations: dict[str, list]  # by attribute of EvalCallback
    tensorboard: str | None  # the name of its folder


def log_state(folder: Path, model: BaseAlgorithm, callbacks: Sequence[BaseCallback]) -> LogState:
    """Return the current position of each log."""
    evaluators = [callback for callback in callbacks if isinstance(callback, EvalCallback)]
    return {
        "monitor_bytes": {path.name: path.stat().st_size for path in folder.glob("*.monitor.csv")},
        "evaluations": {name: [*getattr(evaluators[-1], name)] for name in _EVALUATIONS} if evaluators else {},
        "tensorboard": Path(model.logger.dir or "").name if model.tensorboard_log else None,
    }


def continue_logs(folder: Path, model: BaseAlgorithm, callbacks: Sequence[BaseCallback], state: LogState) -> None:
    """Rewind the logs to the checkpoint, because the steps after it will be taken again."""
    elapsed = max((_rewind_monitor(folder / name, size) for name, size in state["monitor_bytes"].items()), default=0)
    assert model.env is not None
    model.env.env_method("set_wrapper_attr", "t_start", time.time() - elapsed)  # SB3 orders episodes by their time

    for callback in callbacks:
        callback.n_calls = model.num_timesteps // model.n_envs  # keeps --eval-freq and --save-freq in step
        if isinstance(callback, EvalCallback):
            for name, values in state["evaluations"].items():
                setattr(callback, name, values)
            done = callback.evaluations_results
            if done and len(done[-1]) != callback.n_eval_episodes:
                raise ValueError(
                    f"The run began with --eval-episodes {len(done[-1])}, and its log needs that. Keep it."
                )
            callback.best_mean_reward = float(max(map(np.mean, callback.evaluations_results), default=-np.inf))

    if model.tensorboard_log and state["tensorboard"]:  # SB3 would pick the newest folder, maybe another seed's
        formats = ["stdout", "tensorboard"] if model.verbose else ["tensorboard"]
        model.set_logger(logger.configure(os.path.join(model.tensorboard_log, state["tensorboard"]), formats))


def _rewind_monitor(path: Path, size: int) -> float:
    """Cut a Monitor file to ``size``, and return the time of its last episode."""
    if path.stat().st_size > size:
        os.truncate(path, size)
    episodes = path.read_text().splitlines()[2:]
    return float(episodes[-1].split(",")[2]) if episodes else 0.0
