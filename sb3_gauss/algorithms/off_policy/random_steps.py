"""How long a new model goes on acting at random while it already learns.

An actor that follows a young critic is greedy for the next few rewards, and may fill the buffer with a posture that it
never leaves. And while no reward has told one state from another, all that it can learn is to stand still.
"""

import math
from typing import Any

import numpy as np

from sb3_gauss.replay.replay import burst_peaks

_STEPS_PER_PAIR, _MOST_STEPS = 80, 8000  # for each pair of an input and an action, and in all
_EVENTS = 8  # a sparse reward has been found once it has come at so many separate times,
_PATIENCE = 4  # or once the search has taken so many times as long as it took to find the first
_HOPELESS, _HOPELESS_PER_ENV = 50_000, 2000  # without a first one, it ends after the larger of these steps
_FIRST_ROWS = 50  # the fewest whose rewards show whether they are sparse
_GROWTH = 1.1  # of the step count between two looks at the rewards


def _n_first(buffer: Any) -> int:
    """Return how many rows it takes so that dense rewards cannot be fitted by chance."""
    return max(3 * (1 + 2 * buffer.action_dim), _FIRST_ROWS)


def events(buffer: Any) -> np.ndarray | None:
    """Return where a stored step has terminated, or has a reward that is more than a constant and a cost of the action.

    The result has a row for each step and a column for each environment. It is None if the rewards are dense: if
    already the first ones do not have that form.
    """
    size = buffer.size()
    actions, rewards = buffer.actions[:size].reshape(size * buffer.n_envs, -1), buffer.rewards[:size].ravel()
    terms = np.hstack([np.ones((len(actions), 1)), abs(actions), np.square(actions)])
    first = slice(_n_first(buffer))
    misses = abs(rewards - terms @ np.linalg.lstsq(terms[first], rewards[first])[0])
    is_unexplained = misses > 1e-3 * rewards[first].std() + 1e-5 * abs(rewards[first]).max()
    if is_unexplained[first].any():
        return None
    return is_unexplained.reshape(size, -1) | (buffer.dones[:size] > buffer.timeouts[:size])


class RandomSteps:
    """Decides when the random actions of ``random_steps="auto"`` end.

    :param state: plain data, which is saved with the model and changed in place. It is empty once they have ended
    """

    def __init__(self, state: dict[str, int]) -> None:
        self._state = state

    def start(self, n_inputs: int, n_actions: int, first_look: int) -> None:
        """Begin a model's life with random actions."""
        least = min(_STEPS_PER_PAIR * n_inputs * n_actions, _MOST_STEPS)
        self._state.update(least=least, next_look=first_look, is_sparse=False, first_event=0)

    def end(self) -> None:
        """Let the actor act from now on."""
        self._state.clear()

    @property
    def is_searching(self) -> bool:
        """Whether the actions are looking for a sparse reward."""
        return bool(self._state.get("is_sparse"))

    def go_on(self, steps: int, buffer: Any) -> bool:
        """Tell whether the next action is random too, after ``steps`` steps of the model."""
        state = self._state
        if state and steps >= state["next_look"] and (buffer.full or buffer.size() * buffer.n_envs >= _n_first(buffer)):
            state.update(is_sparse=self._must_search(steps, events(buffer)), next_look=math.ceil(_GROWTH * steps))
            if not state["is_sparse"] and steps >= state["least"]:
                self.end()
            elif not state["is_sparse"]:
                state["next_look"] = state["least"]
        return bool(state)

    def _must_search(self, steps: int, found: np.ndarray | None) -> bool:
        if found is None:
            return False
        n_events = burst_peaks(found).sum()
        first = self._state["first_event"] = self._state["first_event"] or (steps if n_events else 0)
        limit = _PATIENCE * first or max(_HOPELESS, _HOPELESS_PER_ENV * found.shape[1])
        return bool(n_events < _EVENTS and steps < limit)
