"""One run: train through the Zoo's experiment manager, save the model, then score it."""

import contextlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.checks import check_device
from sb3_gauss.compare.defaults import constructor_defaults
from sb3_gauss.compare.folder import SUCCESS, TRAINED, Record
from sb3_gauss.compare.machine import machine
from sb3_gauss.compare.run.columns import as_columns
from sb3_gauss.compare.run.curve import Curve, Stopwatch
from sb3_gauss.compare.run.evaluation import EvaluationCurve, Evaluator, RandomPolicy, curve_row
from sb3_gauss.compare.run.heartbeat import CLOSING, SAVING, TRAINING, UPDATING, Heartbeat
from sb3_gauss.compare.run.training_log import TrainingLog, csv_logger
from sb3_gauss.compare.setup import Setup, build_model, make_manager
from sb3_gauss.finite import NonFiniteError, has_finite_weights
from sb3_gauss.storage.records import write_json
from sb3_gauss.zoo.config.values import without
from sb3_gauss.zoo.environments import import_packages
from sb3_gauss.zoo.registry import find_algorithm, register

REPORT_INTERVAL = 1.0  # seconds
SPARE_METRICS = 20  # further numbers of ``info`` to record, in case a study asks for them later


def train_and_score(
    setup: Setup, seed: int, folder: str, report: Callable[[float], None], heartbeat: Heartbeat
) -> Record:
    """Do one run in this process, leave the Zoo's files in ``folder``, and return what was measured.

    If ``folder`` holds the model of an earlier attempt, training is skipped and that model is scored.
    """
    torch.set_num_threads(1)
    register()
    import_packages(setup.gym_packages)
    find_algorithm("algo", setup.algo)
    check_device(setup.device)
    if Path(folder, TRAINED).exists():
        trained = json.loads(Path(folder, TRAINED).read_bytes())
        manager, model = build_model(setup, seed, setup.device, trained_agent=str(Path(folder, trained["model"])))
        evaluator = Evaluator(setup, manager, model, heartbeat)
    else:
        evaluator, trained = _train(setup, seed, folder, report, heartbeat)

    returns, metrics = evaluator.score(trained["guide_steps"])
    random_policy = RandomPolicy(evaluator.model.action_space, seed)
    random_returns, _ = evaluator.play(random_policy, setup.eval_episodes, trained["guide_steps"])
    kept = {SUCCESS, "guide_weight", *setup.metrics, *list(metrics)[:SPARE_METRICS]}
    result = {
        "score": float(np.mean(returns)),
        "returns": [float(f"{x:.6g}") for x in returns],
        "random_score": float(f"{np.mean(random_returns):.6g}"),
        "metrics": {name: value for name, value in metrics.items() if name in kept},
        **trained["result"],
    }
    if trained["evaluations"]:
        last = curve_row(setup, result["steps"], returns, metrics)
        result["eval_curve"] = as_columns([*trained["evaluations"], last], setup.steps)
    return result


class _Progress(BaseCallback):
    """Signals the heartbeat, reports the share of ``steps`` that is done, and calls ``finish`` when training ends."""

    def __init__(
        self, steps: int, report: Callable[[float], None], heartbeat: Heartbeat, finish: Callable[[], None]
    ) -> None:
        super().__init__()
        self.steps, self.report, self.reported_at = steps, report, time.monotonic()
        self.heartbeat, self.finish = heartbeat, finish

    def _on_rollout_start(self) -> None:
        self.heartbeat.beat(TRAINING)

    def _on_step(self) -> bool:
        self.heartbeat.beat(TRAINING)
        if time.monotonic() - self.reported_at >= REPORT_INTERVAL:
            self.reported_at = time.monotonic()
            self.report(min(1.0, self.num_timesteps / self.steps))
        return True

    def _on_rollout_end(self) -> None:
        self.heartbeat.beat(UPDATING)

    def _on_training_end(self) -> None:
        self.heartbeat.beat(SAVING)
        self.finish()
        self.heartbeat.beat(CLOSING)


def _train(
    setup: Setup, seed: int, folder: str, report: Callable[[float], None], heartbeat: Heartbeat
) -> tuple[Evaluator, dict[str, Any]]:
    """Train, and save the model with its measurements before the Zoo closes the environment, which may fail."""
    manager = make_manager(setup, seed, folder, setup.device)
    model, _ = manager.setup_experiment()  # type: ignore[misc]
    # This file holds the worker's command line, which cannot reproduce the run.
    Path(manager.params_path, "command.txt").unlink()
    model.set_logger(csv_logger(manager.save_path))
    evaluator, stopwatch = Evaluator(setup, manager, model, heartbeat), Stopwatch()
    curve, log = Curve(stopwatch, setup.metrics), TrainingLog(setup.steps)
    evaluations = EvaluationCurve(evaluator, stopwatch)
    trained: dict[str, Any] = {}

    def finish() -> None:
        wall_time, cpu_time = stopwatch.read()
        if not has_finite_weights(model.policy):
            raise NonFiniteError("The run diverged: the policy's weights are not finite.")
        manager.save_trained_model(model)
        result = {
            "steps": int(model.num_timesteps),
            "wall_time": round(wall_time, 3),
            "cpu_time": round(cpu_time, 3),
            "device": str(model.device),
            "curve": curve.points(setup.steps),
            "log": log.points(),
            **({} if setup.algo in setup.defaults else {"stock_defaults": _stock_defaults(setup, type(model))}),
            **({"eval_failed_at": evaluations.failed_at} if evaluations.failed_at else {}),
            **machine(),
        }
        archive = Path(manager.save_path, f"{manager.env_name}.zip").relative_to(folder).as_posix()
        trained.update(model=archive, guide_steps=evaluator.guide_steps(), evaluations=evaluations.rows, result=result)
        # The Zoo does not save a VecNormalize from vec_env_wrapper, and a later attempt cannot score without it.
        if manager.normalize or model.get_vec_normalize_env() is None:
            write_json(Path(folder, TRAINED), trained)

    # The callback that finishes the run must not come first: after an error, the Zoo calls on_training_end of the first
    # callback.
    manager.callbacks += [curve, log, evaluations, _Progress(setup.steps, report, heartbeat, finish)]
    with contextlib.closing(model.logger):
        manager.learn(model)
    return evaluator, trained


def _stock_defaults(setup: Setup, algorithm: type) -> dict[str, object]:
    """Return the constructor's defaults for the arguments that the config does not set. The report lists them."""
    defaults = without(constructor_defaults(algorithm), setup.hyperparams)
    return {name: value for name, value in defaults.items() if value is not None}
