"""Where on-policy training stands. It is a module so that it is saved with the policy."""

import torch as th
from torch import nn


class RolloutClock(nn.Module):
    """Holds the steps of all rollouts so far, and whether an update has run since the last of them."""

    def __init__(self) -> None:
        super().__init__()
        self.steps, self.updated = 0, False

    def get_extra_state(self) -> th.Tensor:
        return th.tensor([self.steps, self.updated], dtype=th.float64)

    def set_extra_state(self, state: th.Tensor) -> None:
        self.steps, self.updated = max(round(state[0].item()), 0), bool(state[1] > 0.5)
