"""When ``gamma="auto"`` lengthens the horizon.

A discount of 0.99 looks about 100 steps ahead. A fall that comes several times later then costs almost nothing, so a
policy may learn to run faster than it can keep up, and its return sinks while its value rises. A longer horizon slows
down the tasks that do not need it, so it waits for these signs.
"""

from statistics import fmean
from typing import Any

import numpy as np

FIRST_GAMMA, FAR_GAMMA = 0.99, 0.997
_LATE = 300  # steps, after which FIRST_GAMMA has discounted a reward to 5%
_EPISODES = 50  # in each of the two groups that are compared


class LateEnds:
    """Follows the returns of the episodes that have terminated late since one last reached the time limit.

    :param state: plain data, which is saved with the model and changed in place. It is empty if the discount is fixed
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    @staticmethod
    def first_state() -> dict[str, Any]:
        """Return the state before any episode."""
        return dict(returns=[], longest=0)

    def restart(self) -> None:
        """Get ready for an environment that may have other rewards and another time limit."""
        if self._state:
            self._state.update(self.first_state())

    def have_stalled(self, lengths: np.ndarray, returns: np.ndarray, time_limits: np.ndarray, n_envs: int) -> bool:
        """Add the episodes that a step has ended. Return True once, when a group is worse than the one before."""
        state = self._state
        if not (state and len(lengths)):
            return False
        # Some environments report their time limit as a termination, which then recurs at the greatest length.
        at_limit = time_limits.any() or state["longest"] in lengths
        late = [] if at_limit else state["returns"] + returns[lengths > _LATE].tolist()
        state.update(returns=late, longest=max(state["longest"], int(lengths.max())))
        size = max(_EPISODES, n_envs)  # a large batch has many late ends before the first can reach its time limit
        if len(late) < 2 * size:
            return False
        if fmean(late[size:]) >= fmean(late[:size]):
            del late[:size]
            return False
        state.clear()
        return True
