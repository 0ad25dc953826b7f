"""When to write a checkpoint: at intervals, when the job is told to stop, and when its environment fails."""

import functools
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_gauss.finite import has_finite_weights
from sb3_gauss.zoo.jobs.watchdog import STOP_SIGNALS, Watchdog

INTERVAL = 120.0  # seconds between checkpoints
MAX_COST = 0.04  # the interval grows if writing would take more than this share of the time
GRACE = 5.0  # seconds that a stop waits for the rollout to end; Slurm and Kubernetes give 30 by default


class Checkpointer(BaseCallback):
    """Calls ``save`` between an update and the next rollout, where weights, buffer and step count agree.

    :param save: writes a checkpoint
    :param every: steps between checkpoints; None writes one every ``INTERVAL`` seconds
    :param mark: called before each on-policy rollout; a run that stops during the rollout resumes from that point
    """

    def __init__(self, save: Callable[[], None], every: int | None, mark: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.save, self.every, self.mark = save, every, mark
        self.signal: int | None = None
        self.deadline = float("inf")
        self.stopped = False
        self.rollout_start: int | None = None
        self.watchdog = Watchdog()

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn SIGTERM and Ctrl-C into a request to stop. They may come in the middle of an update."""

        def request_stop(number: int, _: object) -> None:
            if self.signal is None:
                self.signal, self.deadline = number, time.monotonic() + GRACE
            elif number == signal.SIGINT and time.monotonic() > self.deadline:
                raise SystemExit(128 + number)  # a second Ctrl-C, after the grace period

        previous = {number: signal.signal(number, request_stop) for number in STOP_SIGNALS}
        try:
            with self.watchdog.watching():
                yield
        except (EOFError, ConnectionError):
            if self.signal is None:
                raise
            self._stop()  # the signal went to the whole process group, and has killed SubprocVecEnv's workers
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def calling_environment(self, evaluating: bool) -> Iterator[None]:
        """Wrap a call of the environment. Save a checkpoint if it raises, or if it hangs after a request to stop.

        The watchdog's thread can safely save meanwhile, because nothing changes the model during such a call.
        """
        save = functools.partial(self._save_last, unstored=self.model.n_envs if evaluating else 0)
        self.watchdog.allow_exit(save)
        try:
            yield
        except Exception as error:
            self.watchdog.allow_exit(None)
            save()
            self.watchdog.expect_exit(1)  # SubprocVecEnv waits for ever to close once one of its processes has died
            self.watchdog.allow_exit(functools.partial(traceback.print_exception, error))
            raise
        self.watchdog.allow_exit(None)

    def finish(self) -> None:
        """Note that the last checkpoint is written, so that nothing is lost if closing the environments hangs."""
        self.stopped = True
        self.watchdog.allow_exit(lambda: None)

    def _on_training_start(self) -> None:
        self.saved_steps = self.rollout_start = self.model.num_timesteps
        self.due = time.monotonic() + INTERVAL

    def _on_rollout_start(self) -> None:
        self.rollout_start = steps = self.model.num_timesteps
        if not isinstance(self.model, OffPolicyAlgorithm):
            self.mark()
        if self.signal is not None:
            self._stop()
        start = time.monotonic()
        if steps >= self.saved_steps + self.every if self.every else start >= self.due:
            self.save()
            end = time.monotonic()
            self.saved_steps, self.due = steps, end + max(INTERVAL, (end - start) / MAX_COST)

    def _on_step(self) -> bool:
        self.stop_if_overdue()
        return True

    def stop_if_overdue(self) -> None:
        """Stop in the middle of a rollout or an evaluation, once a request to stop has waited for ``GRACE``."""
        if self.signal is not None and time.monotonic() >= self.deadline:
            self._stop(unstored=self.model.n_envs)  # SB3 stores a step only after the callbacks

    def _stop(self, unstored: int = 0) -> NoReturn:
        self._save_last(unstored)
        self.finish()
        raise SystemExit(128 + (self.signal or 0))

    def _save_last(self, unstored: int) -> None:
        """Write the last checkpoint before stopping.

        Steps that were neither learned from nor stored are subtracted from the count, so the resumed run repeats them.
        """
        if self.stopped or self.rollout_start is None:  # saved already, or the first reset has not ended
            return
        if not has_finite_weights(self.model.policy):
            return  # the model has diverged, which may be why the environment raised; keep the earlier checkpoint
        keeps_steps = isinstance(self.model, OffPolicyAlgorithm)
        self.model.num_timesteps = self.model.num_timesteps - unstored if keeps_steps else self.rollout_start
        self.save()
        print(f"Stopped at step {self.model.num_timesteps}. Run the same command to go on.", file=sys.stderr)
        self.stopped = True
