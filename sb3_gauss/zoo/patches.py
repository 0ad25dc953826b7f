"""Every patch of the Zoo and of SB3. The Zoo's scripts offer no hooks, so their module-level names are replaced."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import rl_zoo3.enjoy
import rl_zoo3.train
import rl_zoo3.utils
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from stable_baselines3.common import base_class, callbacks, off_policy_algorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_gauss.storage.files import atomic_path, writing
from sb3_gauss.zoo.config.values import run_expression

ManagerFactory = Callable[..., exp_manager.ExperimentManager]


class EnjoyHooks(Protocol):
    """What takes the place of three functions in the Zoo's ``enjoy`` script, in the order in which it calls them."""

    def get_model_path(self, *args: Any) -> tuple[str, str, str]: ...

    def create_test_env(self, env_id: str, **kwargs: Any) -> VecEnv: ...

    def load(self, path: str, **kwargs: Any) -> base_class.BaseAlgorithm: ...


def install_manager(manager: ManagerFactory) -> None:
    """Make the Zoo's ``train`` script use ``manager`` from now on."""
    rl_zoo3.train.ExperimentManager = manager  # type: ignore[misc, assignment]


def run_train(argv: Sequence[str], manager: ManagerFactory) -> None:
    """Run the Zoo's ``train`` script with ``manager``."""
    with patch.object(rl_zoo3.train, "ExperimentManager", manager), _saving_atomically():
        _run_script(rl_zoo3.train, "train", argv)


def run_enjoy(argv: Sequence[str], algo: str, hooks: EnjoyHooks) -> None:
    """Run the Zoo's ``enjoy`` script with ``hooks``."""
    with (
        patch.object(rl_zoo3.enjoy, "get_model_path", hooks.get_model_path),
        patch.object(rl_zoo3.enjoy, "create_test_env", hooks.create_test_env),
        patch.object(rl_zoo3.enjoy, "ALGOS", ALGOS | {algo: hooks}),
    ):
        _run_script(rl_zoo3.enjoy, "enjoy", argv)


def making_envs_with(make_vec_env: Callable[..., VecEnv]) -> AbstractContextManager[object]:
    """Within this context, the Zoo's manager calls ``make_vec_env`` in place of SB3's function of that name."""
    return patch.object(exp_manager, "make_vec_env", make_vec_env)


def sampling_nothing(algo: str) -> AbstractContextManager[object]:
    """Within this context, the Zoo's ``objective`` trains with its manager's hyperparameters as they are."""
    return patch.object(exp_manager, "HYPERPARAMS_SAMPLER", HYPERPARAMS_SAMPLER | {algo: lambda *_: {}})


def after_evaluation_step(evaluation: callbacks.EvalCallback, hook: Callable[[], object]) -> None:
    """Call ``hook`` after each step of an evaluation. The Zoo builds the callback, so it cannot be subclassed."""
    original = evaluation._log_success_callback

    def on_step(locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        original(locals_, globals_)
        hook()

    evaluation._log_success_callback = on_step  # type: ignore[method-assign]


def around_calls(env: VecEnv, context: Callable[[], Any]) -> None:
    """Run every step and reset of the innermost ``VecEnv`` within ``context``, a ``contextmanager``.

    The wrappers around it are not patched, because they may be pickled.
    """
    for name in ("reset", "step_async", "step_wait"):
        setattr(env.unwrapped, name, context()(getattr(env.unwrapped, name)))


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
    numpy = SimpleNamespace(**np.__dict__)  # a copy for SB3's callbacks alone
    numpy.savez = atomic(np.savez, "npz")
    with (
        patch.object(base_class, "save_to_zip_file", atomic(base_class.save_to_zip_file, "zip")),
        patch.object(off_policy_algorithm, "save_to_pkl", atomic(off_policy_algorithm.save_to_pkl, "pkl")),
        patch.object(callbacks, "np", numpy),
        patch.object(VecNormalize, "save", save_statistics),
    ):
        yield


def _run_script(script: ModuleType, command: str, argv: Sequence[str]) -> None:
    try:
        with patch.object(sys, "argv", [f"sb3-gauss {command}", *argv]), patch.object(script, "StoreDict", _StorePairs):
            getattr(script, command)()
    except (AssertionError, gym.error.Error) as error:  # the Zoo, SB3 and Gymnasium raise these for bad input
        if not str(error):
            raise
        raise ValueError(str(error)) from error


class _StorePairs(argparse.Action):
    """Parses the Zoo's ``key:expression`` flags, including non-Python values such as ``lin_3e-4`` or ``true``."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option_string: str | None = None
    ) -> None:
        pairs = {}
        for pair in values:
            key, colon, text = pair.partition(":")
            if not colon:
                raise ValueError(f"{option_string} {pair!r} is not valid. Write key:value, with no space.")
            try:
                pairs[key] = run_expression(text, rl_zoo3.utils)
            except (NameError, SyntaxError, AttributeError):
                pairs[key] = {"true": True, "false": False, "null": None}.get(text, text)
        setattr(namespace, self.dest, pairs)
