"""The ``sb3-gauss`` command: parses and delegates. Only the commands that need the Zoo import it."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from sb3_gauss.checks import allow_local_imports

ZOO_COMMANDS = {
    "train": "train or tune an agent; takes --resume and every flag of the RL Zoo's train",
    "enjoy": "watch a trained agent; takes every flag of the RL Zoo's enjoy",
    "video": "record a trained agent as MP4, without a display; takes --out and the flags of enjoy",
    "clone": "fit a new agent to demonstrations, for train -i; takes --demonstrations, --out and the flags of train",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, or 1 if runs failed, 2 for bad input, or 128 plus the signal that stopped it."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects in a code page that may lack a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if argv and argv[0] in ZOO_COMMANDS:  # the Zoo parses its own flags
            from sb3_gauss.zoo import launch

            getattr(launch, argv[0])(argv[1:])
            return 0
        args = _parser().parse_args(argv)
        return args.command(args)
    except (ValueError, ImportError, OSError) as error:
        if os.environ.get("SB3_GAUSS_TRACEBACK"):
            raise
        print(f"sb3-gauss: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sb3-gauss: interrupted.", file=sys.stderr)
        return 130


def _compare(args: argparse.Namespace) -> int:
    from sb3_gauss.compare.report.write import report
    from sb3_gauss.compare.run.execute import dry_run, execute
    from sb3_gauss.compare.study import STUDY_KEYS, load_study

    arms = {algo: {"algo": algo} for algo in args.algos} if args.algos else None
    flags = {key: getattr(args, key, None) for key in STUDY_KEYS} | {"arms": arms}
    study = load_study(args.study, flags, args.only_arms)
    if args.dry_run:
        dry_run(study, args.out, scheduler=args.scheduler)
        return 0
    try:
        failed = execute(study, args.out, jobs=args.jobs, scheduler=args.scheduler)
    except KeyboardInterrupt:
        print("Finished runs are kept. Run the same command to go on.", file=sys.stderr)
        raise
    report(args.out)
    return 1 if failed else 0


def _report(args: argparse.Namespace) -> int:
    from sb3_gauss.compare.report.write import report

    report(args.folder, args.baseline)
    return 0


def _export(args: argparse.Namespace) -> int:
    from sb3_gauss.export.api import export_archive

    allow_local_imports()  # an archive may name a module there, which train would find too
    export_archive(
        args.model, args.out, args.vec_normalize, image_layout=args.image_layout, opset=args.opset, float32=args.float32
    )
    print(f"Wrote {args.out}")
    return 0


def _count(text: str) -> int:
    """Read a positive whole number, also when it is written as 1e6."""
    try:
        number = float(text)
    except ValueError:
        number = 0.0
    if not number.is_integer() or number < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-gauss", description="Train, compare and export SB3 agents.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in ZOO_COMMANDS.items():
        commands.add_parser(name, help=summary)

    compare = commands.add_parser("compare", help="train arms x environments x seeds, and report")
    compare.set_defaults(command=_compare)
    what = compare.add_mutually_exclusive_group(required=True)
    what.add_argument("--study", type=Path, metavar="FILE", help="a study file; flags override its keys")
    what.add_argument("--algos", nargs="+", metavar="ALGO", help="one arm per algorithm, with its tuned settings")
    compare.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or one to add to")
    compare.add_argument("--envs", nargs="+", metavar="ENV", help="Gymnasium ids")
    compare.add_argument("--steps", type=_count, metavar="N", help="environment steps per run")
    seeds = compare.add_mutually_exclusive_group()
    seeds.add_argument("--seeds", type=_count, metavar="N", help="run seeds 0 to N-1 (default: 5)")
    seeds.add_argument("--seed-list", dest="seeds", type=int, nargs="+", metavar="SEED", help="run these seeds")
    compare.add_argument("--arms", dest="only_arms", nargs="+", metavar="ARM", help="run only these arms")
    compare.add_argument("--baseline", metavar="ARM", help="the arm to compare with (default: the first)")
    compare.add_argument("--eval-episodes", type=_count, metavar="N", help="episodes in each score (default: 10)")
    compare.add_argument("--eval-every", type=_count, metavar="N", help="steps between evaluations, for the curves")
    compare.add_argument("--metrics", nargs="+", metavar="KEY", help="keys of info to report beside the return")
    compare.add_argument(
        "--stall-timeout",
        type=float,
        metavar="SECONDS",
        help="fail a run that takes no step for so long (default: 1800)",
    )
    compare.add_argument("--gym-packages", nargs="+", metavar="MODULE", help="modules that register environments")
    compare.add_argument("--device", help="the torch device of every run (default: cpu)")
    where = compare.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=_count, metavar="N", help="runs at a time (default: one per usable core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    compare.add_argument("--dry-run", action="store_true", help="check the study and print its runs")

    report = commands.add_parser("report", help="print a comparison's tables, and write its files and plots")
    report.set_defaults(command=_report)
    report.add_argument("folder", type=Path, metavar="DIR", help="the --out of compare")
    report.add_argument("--baseline", metavar="ARM", help="the arm to compare with (default: the study's)")

    export = commands.add_parser("export", help="write a trained policy as ONNX, a torch.export program or TorchScript")
    export.set_defaults(command=_export)
    export.add_argument("model", type=Path, metavar="MODEL.zip", help="an archive that you trust")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="ends in .onnx, .pt2 or .pt")
    export.add_argument("--vec-normalize", type=Path, metavar="FILE", help="statistics (default: the Zoo run's own)")
    export.add_argument(
        "--image-layout", choices=["channels_last", "channels_first"], help="if the archive does not record it"
    )
    export.add_argument("--opset", type=int, metavar="N", help="the ONNX opset, from 11 to 23 (default: 18)")
    export.add_argument("--float32", action="store_true", help="use no float64, for runtimes that lack it")
    return parser
