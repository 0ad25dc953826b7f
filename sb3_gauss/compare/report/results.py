"""A folder's records, arranged by arm and task."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from sb3_gauss.checks import check_choice
from sb3_gauss.compare.folder import SUCCESS, Folder, Record
from sb3_gauss.compare.report import statistics
from sb3_gauss.compare.report.statistics import Estimate


def guide_weight(run: Record) -> float:
    """Return the share that a ``GuidedAction`` had in the actions of a run's evaluation."""
    return run.get("metrics", {}).get("guide_weight", 0.0)


class Results:
    """Every planned run, whether it is done, failed or pending."""

    def __init__(self, path: Path, baseline: str | None = None) -> None:
        self.folder = folder = Folder(path)
        if folder.baseline is None:
            raise ValueError(f"{path} has no study.json. Give the folder that `sb3-gauss compare --out` wrote.")
        self.baseline = baseline or folder.baseline
        check_choice("baseline", self.baseline, folder.seeds)
        self.arms = list(dict.fromkeys([self.baseline, *folder.seeds]))
        self.envs = list(dict.fromkeys(env for arm in self.arms for env in folder.seeds[arm]))
        self.records = list(folder.records.values())
        self._cells = defaultdict(list)
        self._given: dict[str, set[str]] = defaultdict(set)  # by task, the keys of info that were recorded
        for record in self.records:
            self._given[record["env"]].update(record.get("metrics", ()))
            self._cells[record["arm"], record["env"]].append(record)

    def runs(self, arm: str, env: str, *statuses: str) -> list[Record]:
        """Return the runs with one of ``statuses``, or all of them, in the order of their seeds."""
        runs = [run for run in self._cells.get((arm, env), ()) if not statuses or run["status"] in statuses]
        return sorted(runs, key=lambda run: run["seed"])

    def scores(self, arm: str, env: str) -> np.ndarray:
        """Return the scores of the finished runs."""
        return np.array([run["score"] for run in self.runs(arm, env, "done")])

    def mean_return(self, arm: str, env: str) -> Estimate | None:
        """Return the mean score, if a run has finished."""
        scores = self.scores(arm, env)
        return statistics.mean(scores) if len(scores) else None

    def metrics(self, *envs: str) -> list[str]:
        """Return the keys of ``info`` to report: ``is_success`` and the study's metrics, if recorded on ``envs``."""
        given = {name for env in envs for name in self._given[env]}
        return [name for name in dict.fromkeys([SUCCESS, *self.folder.metrics]) if name in given]

    def value(self, run: Record, name: str) -> float | None:
        """Return a run's metric, or None if the run lacks it.

        Some environments report ``is_success`` only on a success. So it counts as 0 where another run on the task has
        it.
        """
        never = name == SUCCESS and "metrics" in run and SUCCESS in self._given[run["env"]]
        return run.get("metrics", {}).get(name, 0.0 if never else None)

    def values(self, arm: str, env: str, name: str) -> np.ndarray:
        """Return a metric of the finished runs that have it."""
        values = [self.value(run, name) for run in self.runs(arm, env, "done")]
        return np.array([value for value in values if value is not None])

    def metric(self, arm: str, envs: list[str], name: str) -> Estimate | None:
        """Return a metric's mean over those of ``envs`` that report it.

        When success rates are averaged across tasks, a failed run counts as 0.
        """
        tasks = {env: self.values(arm, env, name) for env in envs if name in self.metrics(env)}
        if name == SUCCESS and len(envs) > 1:
            tasks = {env: np.append(x, [0.0] * len(self.runs(arm, env, "failed"))) for env, x in tasks.items()}
        if not tasks or not all(map(len, tasks.values())):
            return None
        if name != SUCCESS:
            return statistics.mean(*tasks.values())
        episodes = [
            len(x) * self.runs(arm, env, "done", "failed")[0]["config"]["eval_episodes"] for env, x in tasks.items()
        ]
        return statistics.rate(list(tasks.values()), sum(episodes))

    def common_envs(self) -> list[str]:
        """Return the tasks on which the baseline has a run that ended, and some arm has a score."""
        return [env for env in self.envs if self.runs(self.baseline, env, "done", "failed") and self.scale(env)]

    def across_tasks(self) -> dict[str, list[np.ndarray]]:
        """Return the normalised scores on each of ``common_envs``, for the arms that have some on all of them."""
        tasks = [self.normalized(env) for env in self.common_envs()]
        return {arm: [task[arm] for task in tasks] for arm in self.arms if all(len(task[arm]) for task in tasks)}

    def scale(self, env: str) -> tuple[float, float] | None:
        """Return the scores that count as 0 and 1 on a task: random actions' mean, and the best arm's mean.

        Dividing by the baseline instead would blow up wherever the baseline learns nothing.
        """
        runs = [run for arm in self.arms for run in self.runs(arm, env, "done")]
        if not runs:
            return None
        unguided = [run for run in runs if not guide_weight(run)]  # a guide helps random actions too
        low = float(np.mean(list({run["seed"]: run["random_score"] for run in unguided or runs}.values())))
        high = max(float(self.scores(arm, env).mean()) for arm in {run["arm"] for run in runs})
        return (low if low < high else min(run["score"] for run in runs)), high

    def normalized(self, env: str) -> dict[str, np.ndarray]:
        """Return each arm's normalised scores on a task.

        Failed runs get the lowest score. Leaving them out would reward an arm for diverging.
        """
        low, high = self.scale(env) or (0.0, 1.0)
        scores = {arm: (self.scores(arm, env) - low) / ((high - low) or 1.0) for arm in self.arms}
        worst = min(values.min(initial=0.0) for values in scores.values())
        last = np.nextafter(worst, -np.inf)  # so that a failure does not tie with the worst finished run
        return {arm: np.append(scores[arm], [last] * len(self.runs(arm, env, "failed"))) for arm in self.arms}
