"""A folder's records, arranged by arm and task."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from sb3_gauss.checks import check_choice
from sb3_gauss.compare.folder import Folder, Record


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
        for record in self.records:
            self._cells[record["arm"], record["env"]].append(record)

    def runs(self, arm: str, env: str, *statuses: str) -> list[Record]:
        """Return the runs with one of ``statuses``, or all of them, in the order of their seeds."""
        runs = [run for run in self._cells.get((arm, env), ()) if not statuses or run["status"] in statuses]
        return sorted(runs, key=lambda run: run["seed"])

    def scores(self, arm: str, env: str) -> np.ndarray:
        """Return the scores of the finished runs."""
        return np.array([run["score"] for run in self.runs(arm, env, "done")])

    def scale(self, env: str) -> tuple[float, float] | None:
        """Return the scores that count as 0 and 1 on a task: random actions' mean, and the best arm's mean.

        Dividing by the baseline instead would blow up wherever the baseline learns nothing.
        """
        runs = [run for arm in self.arms for run in self.runs(arm, env, "done")]
        if not runs:
            return None
        low = float(np.mean(list({run["seed"]: run["random_score"] for run in runs}.values())))
        high = max(float(scores.mean()) for arm in self.arms if len(scores := self.scores(arm, env)))
        return (low if low < high else min(run["score"] for run in runs)), high

    def normalized(self, env: str) -> dict[str, np.ndarray]:
        """Return each arm's scores on the task's scale. Failed runs rank last: without them, diverging would pay."""
        low, high = self.scale(env) or (0.0, 1.0)
        scores = {arm: (self.scores(arm, env) - low) / ((high - low) or 1.0) for arm in self.arms}
        worst = min(values.min(initial=0.0) for values in scores.values())
        last = np.nextafter(worst, -np.inf)  # so that a failure does not tie with the worst finished run
        return {arm: np.append(scores[arm], [last] * len(self.runs(arm, env, "failed"))) for arm in self.arms}
