"""Where on-policy training stands. It is a module so that it is saved with the policy."""

import numpy as np
import torch as th
from torch import nn


class RolloutClock(nn.Module):
    """Counts the steps of rollouts, and remembers that an update has run since the last one."""

    def __init__(self) -> None:
        super().__init__()
        self.state = np.zeros(2, dtype=np.int64)

    def tick(self, steps: int) -> int:
        """Count ``steps`` more, and return the count before them."""
        self.state[0] += steps
        return int(self.state[0]) - steps

    def swap_updated(self, updated: bool) -> bool:
        """Set the flag, and return its old value."""
        old, self.state[1] = bool(self.state[1]), updated
        return old

    def get_extra_state(self) -> th.Tensor:
        return th.tensor(self.state)

    def set_extra_state(self, state: th.Tensor) -> None:
        self.state[:] = state.tolist()
