"""Run a study on the suite of ten tasks, and print each arm's score. Further flags go to ``sb3-gauss compare``.

    pip install Box2D pygame dm_control shimmy    # for the benchmarks only
    python benchmarks/suite.py gauss_policy --out runs/gauss_policy
    python benchmarks/suite.py --out benchmarks/results/gauss_policy    # only reads

A task's score is 0 for random actions and 1 for the reference in ``suite_tasks.py``. The suite's is their mean.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from suite_tasks import TASKS, score

from sb3_gauss.compare.report import statistics
from sb3_gauss.compare.report.results import Results

HERE = Path(__file__).resolve().parent


def compare(study: Path, out: Path, *flags: str) -> None:
    """Run a study, by default on all tasks. It runs in this folder, from which it imports their definitions."""
    flags = ("--study", str(study), "--out", str(out.resolve()), "--envs", *TASKS, *flags)
    command = [sys.executable, "-m", "sb3_gauss", "compare", "--gym-packages", "suite_tasks", *flags]
    if status := subprocess.run(command, cwd=HERE, check=False).returncode:
        sys.exit(status)  # the command has said why


def suite_score(results: Results, arm: str, tasks: tuple[str, ...]) -> str:
    """Return an arm's score on these tasks with its interval, or nothing unless it has finished them all."""
    scores = [score(task, results.scores(arm, task)) for task in tasks]
    if not scores or not all(map(len, scores)):
        return ""
    value, ends = statistics.mean(*scores)
    return f"{value:.2f}" + (" [{:.2f}, {:.2f}]".format(*ends) if ends else "")


def print_table(results: Results) -> None:
    """Print each seed's return on each task, and the scores over each set of tasks that an arm has finished."""
    arms, tasks = results.arms, [task for task in TASKS if task in results.envs]
    print(f"| | {' | '.join(arms)} |\n{'|---' * (1 + len(arms))}|")
    for task in tasks:
        returns = [results.scores(arm, task) for arm in arms]
        cells = (", ".join(str(round(each)) for each in x) for x in returns)
        print(f"| {task} | {' | '.join(cells)} |")
    for shared in dict.fromkeys(tuple(task for task in tasks if len(results.scores(arm, task))) for arm in arms):
        print(f"| score on {len(shared)} tasks | {' | '.join(suite_score(results, arm, shared) for arm in arms)} |")
    for run in results.records:
        if run["status"] == "failed":
            print(f"{run['arm']} failed on {run['env']}, seed {run['seed']}, and is left out.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", nargs="?", choices=[path.stem for path in (HERE / "studies").glob("*.yml")])
    parser.add_argument("--out", type=Path, required=True)
    args, flags = parser.parse_known_args()
    if args.study:
        compare(HERE / "studies" / f"{args.study}.yml", args.out, *flags)
    if "--dry-run" not in flags:
        print_table(Results(args.out))
