"""Run the Zoo's ``train`` and ``enjoy`` scripts, with all their flags."""

import argparse
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3 import ALGOS
from rl_zoo3.utils import StoreDict
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_gauss.checks import check_choice, check_int
from sb3_gauss.zoo.config import check_env, import_packages
from sb3_gauss.zoo.manager import Manager
from sb3_gauss.zoo.patch import replaced
from sb3_gauss.zoo.registry import register
from sb3_gauss.zoo.resume import ResumingManager


def train(argv: Sequence[str]) -> None:
    """Train as ``python -m rl_zoo3.train`` does, with our algorithms, our config checks and ``--resume``."""
    parser = argparse.ArgumentParser(
        "sb3-gauss train", add_help=False, usage="%(prog)s [these flags] [the Zoo's, below]"
    )
    parser.add_argument("--resume", action="store_true", help="write checkpoints, and go on from the last one")
    parser.add_argument(
        "--checkpoint-freq", type=float, metavar="STEPS", help="steps between checkpoints (default: two minutes)"
    )
    ours, rest = parser.parse_known_args(argv)
    if {"-h", "--help"} & set(rest):
        print(parser.format_help())
    if ours.checkpoint_freq is not None and not ours.resume:
        raise ValueError("--checkpoint-freq has no effect without --resume. Add that.")

    with _as_script("train", rest) as flags, ExitStack() as cleanup:
        manager: Any = Manager
        if ours.resume:
            every = None if ours.checkpoint_freq is None else check_int("--checkpoint-freq", ours.checkpoint_freq)
            seed = flags.seed if flags.seed >= 0 else None
            manager = functools.partial(ResumingManager, seed_flag=seed, checkpoint_freq=every, cleanup=cleanup)
        with replaced(vars(rl_zoo3.train), ExperimentManager=manager, StoreDict=_StorePairs):
            rl_zoo3.train.train()


def enjoy(argv: Sequence[str]) -> None:
    """Watch an agent as ``python -m rl_zoo3.enjoy`` does. The folder is ``train``'s unless ``-f`` names another."""
    with _as_script("enjoy", ["-f", "logs", *argv]) as flags:  # the Zoo's default folder means "download"
        loader: Any = ALGOS[flags.algo]
        if issubclass(loader, OffPolicyAlgorithm):  # the Zoo spares only the algorithms that it knows their buffer
            loader = SimpleNamespace(load=functools.partial(loader.load, buffer_size=1))
        with replaced(ALGOS, **{flags.algo: loader}), replaced(vars(rl_zoo3.enjoy), StoreDict=_StorePairs):
            rl_zoo3.enjoy.enjoy()


@contextmanager
def _as_script(command: str, argv: Sequence[str]) -> Iterator[argparse.Namespace]:
    """Hand ``argv`` to the Zoo, and yield the few flags that we need before it reads them."""
    parser = argparse.ArgumentParser(f"sb3-gauss {command}", add_help=False)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("--gym-packages", nargs="+", default=[])
    flags, _ = parser.parse_known_args(argv)
    register()
    import_packages(flags.gym_packages)  # before --algo is checked, since a package may add an algorithm
    check_choice("--algo", flags.algo, ALGOS)
    check_env(flags.env)
    try:
        with replaced(vars(sys), argv=[parser.prog, *argv]):
            yield flags
    except (AssertionError, gym.error.Error) as error:  # how the Zoo, SB3 and Gymnasium refuse input
        if not str(error):
            raise
        raise ValueError(str(error)) from error


class _StorePairs(StoreDict):
    """The Zoo's ``key:expression`` flags. What is no expression, as ``lin_3e-4`` or ``true``, is read as typed."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        pairs: dict[str, Any] = {}
        for pair in values:
            key, colon, text = pair.partition(":")
            if not colon:
                raise ValueError(f"{option_string} {pair!r} is not valid. Write key:value, with no space.")
            try:
                super().__call__(parser, namespace, [pair], option_string)
                pairs |= getattr(namespace, self.dest)
            except (NameError, SyntaxError, AttributeError):
                pairs[key] = {"true": True, "false": False, "null": None}.get(text, text)
        setattr(namespace, self.dest, pairs)
