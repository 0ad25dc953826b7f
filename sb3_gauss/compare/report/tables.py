"""The report's content, as tables of plain text. ``write`` renders them for the terminal and as Markdown."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np

from sb3_gauss.compare.folder import SUCCESS, Record
from sb3_gauss.compare.pooling import fell_below_zero, mixed_defaults
from sb3_gauss.compare.report import statistics
from sb3_gauss.compare.report.results import Results, guide_weight
from sb3_gauss.compare.report.section import Section, label, number_format
from sb3_gauss.compare.report.settings import settings
from sb3_gauss.compare.report.statistics import MIN_SEEDS, Estimate
from sb3_gauss.zoo.config.fingerprint import differences

MAX_OVERSHOOT = 1.05  # the report warns when a run takes more than this multiple of the planned steps


def sections(results: Results) -> list[Section]:
    """Return all sections of the report. The returns come last in the terminal, so that they stay on the screen."""
    tasks = [section for env in results.envs for section in (_task(results, env), _metric_differences(results, env))]
    across = _across_tasks(results)
    scores = [across, *tasks] if len(results.envs) > 1 else [*tasks, across]  # the most useful table last
    parts = [_failures(results), *scores, *(settings(results, env) for env in results.envs), _method(results)]
    return [section for section in parts if section]


def _task(results: Results, env: str) -> Section:
    done = [run for arm in results.arms for run in results.runs(arm, env, "done")]
    section = Section(
        f"{env}, {done[0]['config']['steps']:,} steps" if done else env,
        ["arm", "runs", "mean return", f"difference from {results.baseline}"],
    )
    spec = number_format(Estimate(run["score"]) for run in done)
    baseline, gains, times = results.scores(results.baseline, env), {}, []
    for arm in results.arms:
        statuses = Counter(run["status"] for run in results.runs(arm, env))
        if not statuses:
            continue
        count = f"{statuses['done']} of {statuses.total()}"
        count += "".join(f", {statuses[status]} {status}" for status in ("failed", "pending") if statuses[status])
        runs = results.runs(arm, env, "done")
        if runs:
            section.notes += _caveats(results, arm, runs)
            if arm != results.baseline and len(baseline):
                gains[arm] = statistics.difference(results.scores(arm, env), baseline)
        cells = section.show(results.mean_return(arm, env), spec), section.show(gains.get(arm), f"+{spec}")
        section.rows.append([arm, count, *cells])
        times.append([f"{np.mean([r[key] for r in runs]):.0f} s" if runs else "" for key in ("wall_time", "cpu_time")])
    _add_metrics(section, results, [env])
    section.header += ["wall time", "CPU time"]
    section.rows = [row + cells for row, cells in zip(section.rows, times, strict=True)]
    section.notes += _inconclusive(results, gains)
    variant = done[0]["config"].get("eval_hyperparams") if done else None
    if variant:
        section.notes.append(f"Scored on another variant than the one trained on: {json.dumps(variant)}.")
    missing = [name for name in results.folder.metrics if name not in results.metrics(env)]
    if done and missing:
        section.notes.append(f"No run on this task recorded {', '.join(missing)}.")
    return section


def _add_metrics(section: Section, results: Results, envs: list[str]) -> None:
    """Add a column for each metric to a table whose rows are arms."""
    for name in results.metrics(*envs):
        estimates = [results.metric(row[0], envs, name) for row in section.rows]
        section.header.append(label(name))
        for row, estimate in zip(section.rows, estimates, strict=True):
            row.append(section.show(estimate, number_format(estimates, name)))
        giving = [env for env in envs if name in results.metrics(env)]
        if len(giving) < len(envs):
            section.notes.append(f"The {label(name)} is of {', '.join(giving)} only.")


def _metric_differences(results: Results, env: str) -> Section | None:
    metrics, arms = results.metrics(env), [arm for arm in results.arms[1:] if results.runs(arm, env)]
    if not metrics or not arms:
        return None
    title = f"Metrics on {env}, as differences from {results.baseline}"
    section = Section(title, ["arm", *map(label, metrics)], [[arm] for arm in arms], in_terminal=False)
    for name in metrics:
        baseline, *estimates = (results.metric(arm, [env], name) for arm in [results.baseline, *arms])
        for row, estimate in zip(section.rows, estimates, strict=True):
            if not (estimate and baseline):
                gain = None
            elif name == SUCCESS:
                gain = statistics.rate_difference(estimate, baseline)
            else:
                gain = statistics.difference(*(results.values(arm, env, name) for arm in (row[0], results.baseline)))
            row.append(section.show(gain, "+" + number_format([baseline, *estimates], name)))
    return section


def _inconclusive(results: Results, gains: dict[str, Estimate]) -> Iterator[str]:
    arms = [arm for arm, (_, interval) in gains.items() if interval and interval[0] <= 0 <= interval[1]]
    if arms:
        yield f"These runs do not show a difference in return from {results.baseline} for: {', '.join(arms)}."


def _caveats(results: Results, arm: str, runs: list[Record]) -> Iterator[str]:
    """Yield a note for each reason why an arm's finished runs on one task may not be a fair test of it."""
    config, source = runs[0]["config"], runs[0]["source"]
    if source.startswith("rl_zoo3/") and source.endswith(": default"):
        yield f"{arm} is not tuned for this task: the Zoo has only its default entry."
    changes = differences(*((config, run["config"]) for run in runs))
    if changes:
        yield f"{arm} pools runs with different configs: {changes}. Delete the differing files in runs/."
    mixed = mixed_defaults(runs)
    if mixed:
        yield (
            f"{arm} pools seeds {list(mixed)}, trained under other defaults than its first: "
            f"{'; '.join(dict.fromkeys(mixed.values()))}. Remove the files of either from runs/."
        )
    steps = max(run["steps"] for run in runs)
    if steps > MAX_OVERSHOOT * config["steps"]:
        yield f"{arm} took {steps:,} steps, to finish its last rollout. Make the steps a multiple of the rollout."
    if any(map(fell_below_zero, runs)):
        yield f"{arm} was trained by an earlier release, in which its linear schedule ended below 0."
    weight = max(map(guide_weight, runs))
    if weight:
        yield f"{arm} is scored with its guide at weight {weight:.2g}, as training ended: this is not the policy alone."
    seeds = [run["seed"] for run in runs if "eval_failed_at" in run]
    if seeds:
        yield f"An evaluation of {arm} failed during training, so its curve has a gap: see log.txt of seeds {seeds}."
    env = runs[0]["env"]
    for name in results.metrics(env):
        count = len(results.values(arm, env, name))
        if count < len(runs):
            yield f"Only {count} of the {len(runs)} finished runs of {arm} recorded the {label(name)}."


def _across_tasks(results: Results) -> Section | None:
    envs = results.common_envs()
    if not envs:
        return None
    section = Section(
        f"Across {len(envs)} task{'s' * (len(envs) > 1)}",
        ["arm", "interquartile mean", f"difference from {results.baseline}", f"P(better than {results.baseline})"],
        in_terminal=len(results.envs) > 1,
    )
    scores, gains = results.across_tasks(), {}
    for arm in results.arms:
        if arm not in scores:
            section.rows.append([arm, "not run on every task", "", ""])
            continue
        tasks, baseline = scores[arm], scores[results.baseline]
        row = [arm, section.show(statistics.interquartile_mean(tasks), ".2f"), "", ""]
        if arm != results.baseline:
            gains[arm] = statistics.interquartile_mean(tasks, baseline)
            chance = statistics.probability_of_improvement(tasks, baseline)
            # One run against one gives 0.00 or 1.00, which would read as certainty.
            row[2:] = section.show(gains[arm], "+.2f"), section.show(chance if chance.interval else None, ".2f")
        section.rows.append(row)
        if len(set(map(len, tasks))) > 1:
            section.notes.append(f"{arm} has more seeds on some tasks, which weigh more in its interquartile mean.")
    _add_metrics(section, results, envs)
    section.notes += _inconclusive(results, gains)
    scales = "; ".join("{} {:.6g} to {:.6g}".format(env, *results.scale(env) or ()) for env in envs)
    section.notes.append("On each task, 0 is the return of random actions and 1 is the best arm's mean.")
    section.details += [
        f"If no arm beats random actions, 0 is the worst run. From 0 to 1: {scales}.",
        "A failed run counts as its task's worst score, at most 0, and across several tasks as having no success. "
        "An interquartile mean has Student's t interval around the standard error of a stratified bootstrap.",
    ]
    left_out = [env for env in results.envs if env not in envs]
    if left_out:
        section.notes.append(f"Left out, because there is no result to compare with: {', '.join(left_out)}.")
    return section


def _failures(results: Results) -> Section | None:
    failed = [run for run in results.records if run["status"] == "failed"]
    if not failed:
        return None
    notes = ["Run the same command again to retry them. Each one's output is in log.txt, in its folder under models/."]
    kept = sum("model_kept" in run for run in failed)
    if kept:
        notes.append(f"{kept} of them had finished training. Their models are kept, and a retry only evaluates.")
    rows = [[run["arm"], run["env"], str(run["seed"]), run["error"]] for run in failed]
    return Section("Failed runs", ["arm", "task", "seed", "error"], rows, notes)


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
    if results.metrics(*results.envs):
        notes.append(
            "A metric is a key of info at an episode's last step, averaged over those episodes. A success rate's "
            "interval is at least as wide as Wilson's for all of its episodes."
        )
    setups = Counter(
        f"{run['cpu']}, device {run['device']}; " + ", ".join(" ".join(item) for item in run["versions"].items())
        for run in done
    )
    notes += [f"{count} runs, one thread each: {setup}." for setup, count in setups.items()]
    if len(setups) > 1:
        notes.append("The runs differ in hardware or versions, so compare their times with care.")
    waited = sum(run["wall_time"] > 1.25 * run["cpu_time"] + 1 for run in done)
    if waited:
        notes.append(f"{waited} runs spent over a fifth of their time waiting, as on a busy machine: trust CPU time.")
    return Section("Method", notes=notes, in_terminal=False)
