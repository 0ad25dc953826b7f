"""A run's learning curve."""

import itertools
import time

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

CURVE_POINTS = 50


class Curve(BaseCallback):
    """Notes the return of each training episode. That costs no extra step, but includes the exploration noise."""

    def __init__(self) -> None:
        super().__init__()
        self.start = time.perf_counter()
        self.episodes: list[tuple[int, float, float]] = []

    def _on_step(self) -> bool:
        for info in self.locals.get("infos", ()):
            if "episode" in info:  # from the Monitor, under every wrapper that changes rewards
                self.episodes.append((self.num_timesteps, time.perf_counter() - self.start, info["episode"]["r"]))
        return True

    def points(self, steps: int) -> dict[str, list[float]]:
        """Average the episodes that ended in each fiftieth of the run, which was planned to take ``steps``."""
        if self.episodes:
            steps = max(steps, self.episodes[-1][0])  # an algorithm finishes its last rollout
        bins = itertools.groupby(self.episodes, key=lambda episode: (episode[0] - 1) * CURVE_POINTS // steps)
        means = np.array([np.mean(list(episodes), axis=0) for _, episodes in bins]).reshape(-1, 3)
        means = means[np.isfinite(means).all(axis=1)]
        return {
            "steps": [round(x) for x in means[:, 0]],
            "seconds": [float(f"{x:.4g}") for x in means[:, 1]],
            "returns": [float(f"{x:.5g}") for x in means[:, 2]],
        }
