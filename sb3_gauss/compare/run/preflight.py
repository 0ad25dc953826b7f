"""Build each arm once before any training starts, so that a bad config fails early."""

import contextlib
import io
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_gauss.checks import suggest
from sb3_gauss.compare.folder import SUCCESS
from sb3_gauss.compare.run.evaluation import EndlessEpisodeError, Evaluator, RandomPolicy
from sb3_gauss.compare.run.heartbeat import Heartbeat
from sb3_gauss.compare.setup import Setup, build_model

MAX_TRIAL_STEPS = 10_000


def check_setup(setup: Setup) -> Evaluator:
    """Build the environments and the model, so that their constructors reject bad arguments now."""
    with naming_the_arm(setup.arm, setup.env):
        manager, model = build_model(setup, seed=0, device="cpu")
    evaluator = Evaluator(setup, manager, model, Heartbeat())
    if setup.eval_hyperparams:
        with (
            naming_the_arm(setup.arm, f"{setup.env} with eval_hyperparams"),
            contextlib.closing(evaluator.make_env(0)) as env,
        ):
            for name in ("observation_space", "action_space"):
                trained, scored = getattr(model, name), getattr(env, name)
                if get_obs_shape(trained) != get_obs_shape(scored):
                    raise ValueError(f"The {name} is {scored}, but {trained} in training. Keep its shape.")
            env.reset()
            env.step(np.array([env.action_space.sample()]))  # a wrong value would otherwise show only after training
    return evaluator


def check_metrics(metrics: Collection[str], setups: Iterable[Setup], recorded: Iterable[str]) -> None:
    """Refuse a metric that is neither ``recorded`` already nor in the last ``info`` of an episode of random actions."""
    known = {SUCCESS, *recorded}
    for setup in setups:
        if known.issuperset(metrics):
            return
        evaluator = check_setup(setup)
        with naming_the_arm(setup.arm, setup.env):
            try:
                _, infos = evaluator.play(RandomPolicy(evaluator.model.action_space, 0), 1, 0, MAX_TRIAL_STEPS)
            except EndlessEpisodeError:
                return  # the episode is too long; the report will name any metric that is missing
        known.update(*infos)
    for name in metrics:
        if name not in known:
            raise ValueError(
                f"metrics has {name!r}, but no episode ended with a number of that name in its info. "
                f"{suggest(name, sorted(known))} Or give it at every episode's last step, as NaN where it has no value."
            )


@contextlib.contextmanager
def naming_the_arm(arm: str, env: str) -> Iterator[None]:
    """Silence the Zoo's output, and re-raise any error as a ``ValueError`` that names the arm and the environment.

    All exceptions are caught because SB3 rejects bad input with many different types.
    """
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(), _quiet_mujoco():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ValueError(f"Arm {arm!r} on {env}: {kind}{error}") from error


@contextlib.contextmanager
def _quiet_mujoco() -> Iterator[None]:
    """Silence the warnings that MuJoCo prints from C for every new environment. A run's log.txt still gets them."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        yield
        return
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
