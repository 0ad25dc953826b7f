"""The progress of on-policy training, kept in a module so that it is saved with the policy."""

import torch as th
from torch import nn

from sb3_gauss.networks.statistics import as_float32_terms, from_float32_terms


class RolloutClock(nn.Module):
    """Holds the steps of all rollouts so far, and whether an update has run since the last of them."""

    # The attributes are plain numbers that are set at every step, so bypass nn.Module's slow __setattr__.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self.steps, self.updated = 0, False

    def get_extra_state(self) -> th.Tensor:
        return as_float32_terms([self.steps, self.updated])

    def set_extra_state(self, state: th.Tensor) -> None:
        steps, updated = from_float32_terms(state).tolist()
        self.steps, self.updated = max(round(steps), 0), updated > 0.5
