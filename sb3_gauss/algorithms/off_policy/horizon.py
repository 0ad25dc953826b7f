"""When ``gamma="auto"`` lengthens the horizon.

A discount of 0.99 looks about 100 steps ahead. A fall that comes several times later then costs almost nothing, so a
policy may learn to run faster than it can keep up, and its return sinks while its value rises. A longer horizon from
the start would slow down the tasks that do not need it.
"""

import numpy as np

FIRST_GAMMA, FAR_GAMMA = 0.99, 0.997
_LATE = 300  # steps, after which FIRST_GAMMA has discounted a reward to 5%
_EPISODES = 50  # a robot that is merely learning to stay up reaches the time limit sooner


class LateEnds:
    """Counts the episodes that have terminated late since one last reached the time limit.

    :param state: plain data, which is saved with the model and changed in place. It is empty if the discount is fixed
    """

    def __init__(self, state: dict[str, int]) -> None:
        self._state = state

    @staticmethod
    def first_state() -> dict[str, int]:
        """Return the state before any episode."""
        return dict(count=0, longest=0)

    def are_the_rule(self, lengths: np.ndarray, time_limits: np.ndarray, n_envs: int) -> bool:
        """Count the episodes that a step has ended. Return True once, when enough of them have terminated late."""
        state = self._state
        if not (state and len(lengths)):
            return False
        # Some environments report their time limit as a termination, which then recurs at the greatest length.
        if time_limits.any() or (lengths == state["longest"]).any():
            state["count"] = 0
        else:
            state["count"] += int((lengths > _LATE).sum())
        state["longest"] = max(state["longest"], int(lengths.max()))
        # Many environments that start together have many late ends before the first can reach its time limit.
        if state["count"] < max(_EPISODES, 2 * n_envs):
            return False
        state.clear()
        return True
