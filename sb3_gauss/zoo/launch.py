"""Run the Zoo's ``train`` and ``enjoy`` scripts, with all their flags. ``video`` and ``clone`` build on them."""

import argparse
import functools
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rl_zoo3 import ALGOS

from sb3_gauss.checks import check_device, check_int
from sb3_gauss.zoo.cloning import CloningManager
from sb3_gauss.zoo.enjoy import Viewing
from sb3_gauss.zoo.environments import check_env, import_packages
from sb3_gauss.zoo.jobs.manager import ResumingManager
from sb3_gauss.zoo.patches import run_enjoy, run_train
from sb3_gauss.zoo.registry import find_algorithm, our_manager, register
from sb3_gauss.zoo.video import recording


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

    flags = _prepare("train", rest)
    if not ours.resume:
        return run_train(rest, our_manager)
    every = None if ours.checkpoint_freq is None else check_int("--checkpoint-freq", ours.checkpoint_freq)
    seed = flags.seed if flags.seed >= 0 else None
    with ExitStack() as cleanup:
        run_train(rest, functools.partial(ResumingManager, seed_flag=seed, checkpoint_freq=every, cleanup=cleanup))


def clone(argv: Sequence[str]) -> None:
    """Build the model that ``train`` would, clone demonstrations into it, and save it for ``train -i``."""
    parser = argparse.ArgumentParser(
        "sb3-gauss clone", add_help=False, allow_abbrev=False, usage="%(prog)s [these flags] [the Zoo's, below]"
    )
    parser.add_argument("--demonstrations", type=Path, required=True, metavar="FILE", help="an .npz file")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="ends in .zip")
    parser.add_argument("--epochs", type=float, metavar="N", help="passes over the demonstrations (default: 100)")
    if {"-h", "--help"} & set(argv):
        print(parser.format_help())
        return run_train(["--help"], our_manager)
    ours, rest = parser.parse_known_args(argv)
    _prepare("clone", rest)
    manager = functools.partial(CloningManager, demonstrations=ours.demonstrations, out=ours.out, epochs=ours.epochs)
    with tempfile.TemporaryDirectory() as logs:  # the Zoo always makes a folder for its run
        run_train([*rest, "-f", logs, "--eval-freq", "-1"], manager)


def enjoy(argv: Sequence[str]) -> None:
    """Watch an agent as ``python -m rl_zoo3.enjoy`` does. The folder is ``train``'s unless ``-f`` names another."""
    algo = _prepare("enjoy", argv).algo
    # With the Zoo's default folder, enjoy would try to download the agent.
    run_enjoy(["-f", "logs", *argv], algo, Viewing(ALGOS[algo]))


def video(argv: Sequence[str]) -> None:
    """Write what ``enjoy`` would show to an MP4 file."""
    parser = argparse.ArgumentParser(
        "sb3-gauss video", add_help=False, usage="%(prog)s --out FILE [enjoy's flags, below]"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="ends in .mp4")
    parser.add_argument("-n", "--n-timesteps", type=float, default=1000, metavar="STEPS", help="one frame for each")
    if {"-h", "--help"} & set(argv):
        print(parser.format_help())
        return enjoy(["--help"])
    ours, rest = parser.parse_known_args(argv)
    steps = check_int("-n", ours.n_timesteps)
    with recording(ours.out) as record:
        algo = _prepare("video", rest).algo
        run_enjoy(["-f", "logs", *rest, "-n", str(steps), "--no-render"], algo, Viewing(ALGOS[algo], record))
    print(f"Wrote {ours.out}")


def _prepare(command: str, argv: Sequence[str]) -> argparse.Namespace:
    """Register algorithms and environments, and return the few flags that we need before the Zoo reads them."""
    parser = argparse.ArgumentParser(f"sb3-gauss {command}", add_help=False)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--gym-packages", nargs="+", default=[])
    flags, _ = parser.parse_known_args(argv)
    check_device(flags.device)
    register()
    import_packages(flags.gym_packages)  # before --algo is checked, since a package may add an algorithm
    find_algorithm("--algo", flags.algo)
    check_env(flags.env)
    return flags
