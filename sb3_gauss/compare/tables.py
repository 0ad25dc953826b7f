"""What the report says, as plain text in tables. ``report`` gives it its forms."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from sb3_gauss.compare import statistics
from sb3_gauss.compare.folder import Record
from sb3_gauss.compare.results import Results
from sb3_gauss.compare.statistics import MIN_SEEDS, Estimate
from sb3_gauss.zoo.fingerprint import differences

MAX_OVERSHOOT = 1.05  # steps taken over steps planned, beyond which the report says so
_TOO_FEW = f"Without brackets: too few seeds for an interval, which needs {MIN_SEEDS}."


@dataclass
class Section:
    """A title, a table if it has rows, and notes under it. The terminal leaves out the ``details``."""

    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    in_terminal: bool = True

    def show(self, estimate: Estimate, spec: str) -> str:
        """Return an estimate as a cell. If it has no interval, say why under the table, once."""
        if estimate.interval is not None:
            return f"{estimate.value:{spec}} [{estimate.interval[0]:{spec}}, {estimate.interval[1]:{spec}}]"
        if _TOO_FEW not in self.notes:
            self.notes.append(_TOO_FEW)
        return f"{estimate.value:{spec}}"


def sections(results: Results) -> list[Section]:
    """Return the whole report. The returns are the last tables, so that a terminal keeps them in view."""
    tasks = [_task(results, env) for env in results.envs]
    return [*filter(None, [_failures(results), _across_tasks(results)]), *tasks, _method(results)]


def _task(results: Results, env: str) -> Section:
    done = [run for arm in results.arms for run in results.runs(arm, env, "done")]
    section = Section(
        f"{env}, {done[0]['config']['steps']:,} steps" if done else env,
        ["arm", "runs", "mean return", f"difference from {results.baseline}", "wall time", "CPU time"],
    )
    largest = max((abs(run["score"]) for run in done), default=0.0) or 1.0
    decimals = max(0, 2 - math.floor(math.log10(largest)))  # at least three digits of the largest score
    baseline = results.scores(results.baseline, env)
    for arm in results.arms:
        statuses = Counter(run["status"] for run in results.runs(arm, env))
        if not statuses:
            continue
        count = f"{statuses['done']} of {statuses.total()}"
        count += "".join(f", {statuses[status]} {status}" for status in ("failed", "pending") if statuses[status])
        row = [arm, count, "", "", "", ""]
        if len(scores := results.scores(arm, env)):
            runs = results.runs(arm, env, "done")
            row[2] = section.show(statistics.mean(scores), f".{decimals}f")
            if arm != results.baseline and len(baseline):
                row[3] = section.show(statistics.difference(scores, baseline), f"+.{decimals}f")
            row[4:] = [f"{np.mean([run[clock] for run in runs]):.0f} s" for clock in ("wall_time", "cpu_time")]
            section.notes += _caveats(results, arm, runs)
        section.rows.append(row)
    return section


def _caveats(results: Results, arm: str, runs: list[Record]) -> Iterator[str]:
    """Say what keeps an arm's finished runs on one task from being a fair test of it."""
    config, source = runs[0]["config"], runs[0]["source"]
    if source.startswith("rl_zoo3/") and source.endswith(": default"):
        yield f"{arm} is not tuned for this task: the Zoo has only its default entry."
    if changes := differences(*((config, run["config"]) for run in runs)):
        yield f"{arm} pools runs with different configs: {changes}. Remove the odd files from runs/."
    if odd := {run["seed"]: changes for run in runs if (changes := results.folder.odd_defaults(run))}:
        changes = "; ".join(dict.fromkeys(odd.values()))
        yield f"{arm} pools seeds {list(odd)}, trained under other defaults: {changes}. Remove their files from runs/."
    if (steps := max(run["steps"] for run in runs)) > MAX_OVERSHOOT * config["steps"]:
        yield (
            f"{arm} took {steps:,} steps, to finish its last rollout, and any linear schedule of it ended below 0. "
            "Make the steps a multiple of the rollout."
        )


def _across_tasks(results: Results) -> Section | None:
    scores = {env: results.normalized(env) for env in results.envs}
    envs = [env for env in results.envs if len(scores[env][results.baseline]) and results.scale(env)]
    if not envs:
        return None
    section = Section(
        f"Across {len(envs)} task{'s' * (len(envs) > 1)}",
        ["arm", "interquartile mean", f"relative to {results.baseline}", f"P(better than {results.baseline})"],
        in_terminal=len(results.envs) > 1,
    )
    baseline = [scores[env][results.baseline] for env in envs]
    unit = statistics.interquartile_mean(baseline).value
    for arm in results.arms:
        tasks = [scores[env][arm] for env in envs]
        if not all(map(len, tasks)):
            section.rows.append([arm, "not run on every task", "", ""])
            continue
        iqm = statistics.interquartile_mean(tasks)
        row = [arm, section.show(iqm, ".2f"), "", ""]
        if arm != results.baseline:
            row[2] = f"{iqm.value / unit:.2f}x" if unit >= 0.005 else ""  # a ratio to 0.00 means nothing
            row[3] = section.show(statistics.probability_of_improvement(tasks, baseline), ".2f")
        section.rows.append(row)
        if len(set(map(len, tasks))) > 1:
            section.notes.append(f"{arm} has more seeds on some tasks, which weigh more in its interquartile mean.")
    scales = "; ".join("{} {:.6g} to {:.6g}".format(env, *results.scale(env) or ()) for env in envs)
    section.notes.append("On each task, 0 is the return of random actions and 1 is the best arm's mean.")
    section.details += [
        f"If no arm beats random actions, 0 is the worst run. From 0 to 1: {scales}.",
        "A failed run counts as its task's worst score, at most 0. Intervals are from a stratified bootstrap, "
        "which runs narrow with few seeds.",
    ]
    if left_out := [env for env in results.envs if env not in envs]:
        section.notes.append(f"Left out, for want of a result to compare with: {', '.join(left_out)}.")
    return section


def _failures(results: Results) -> Section | None:
    rows = [[r["arm"], r["env"], str(r["seed"]), r["error"]] for r in results.records if r["status"] == "failed"]
    note = "Run the same command again to retry them. Each one's output is in log.txt, in its folder under models/."
    return Section("Failed runs", ["arm", "task", "seed", "error"], rows, [note]) if rows else None


def _method(results: Results) -> Section:
    done = [run for run in results.records if run["status"] == "done"]
    if not done:
        return Section("Method", notes=["No run has finished."])
    episodes = " or ".join(map(str, sorted({run["config"]["eval_episodes"] for run in done})))
    notes = [
        f"A run's score is its final policy's mean return over {episodes} deterministic episodes on a separate "
        f"environment. Brackets hold 95% intervals over seeds, and need at least {MIN_SEEDS}. Per task, they are "
        "Student's t for a mean and Welch's for a difference, over the finished runs."
    ]
    setups = Counter(
        f"{run['cpu']}, device {run['device']}; " + ", ".join(" ".join(item) for item in run["versions"].items())
        for run in done
    )
    notes += [f"{count} runs, one thread each: {setup}." for setup, count in setups.items()]
    if len(setups) > 1:
        notes.append("The runs differ in hardware or versions, so compare their times with care.")
    if waited := sum(run["wall_time"] > 1.25 * run["cpu_time"] + 1 for run in done):
        notes.append(f"{waited} runs spent over a fifth of their time waiting, as on a busy machine: trust CPU time.")
    return Section("Method", notes=notes, in_terminal=False)
