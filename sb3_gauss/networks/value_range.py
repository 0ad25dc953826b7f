"""Keep a critic's scale, and with it the range of its atoms, fitted to the targets that it is trained on."""

import numpy as np
import torch as th
from torch import nn

from sb3_gauss.networks.values import MAX_VALUE

_FILL = 0.7  # the share of the range that a batch's largest target takes. The rest is for the distribution's tail
# The most that the log of the scale moves in one update. Moving the scale changes the critic's estimates until it has
# relearned them, so the step is also limited to a multiple of its learning rate.
_MAX_STEP, _STEP_PER_RATE = 0.01, 20.0
_FLOOR_DECAY = 0.99
_LIMITS = (1e-30, 1e36)  # of the scale, so that values stay within float32


class ValueRange(nn.Module):
    """Moves a scale up or down by a small step after each update, until the largest target of most batches fits.

    An outlier is in few batches, and each of those moves the scale by only one step. A rare prize or penalty differs
    from it by recurring, so the range never shrinks below a ``floor``: the largest reward that has done so.

    The targets depend on the scale through the critic's own estimates. So that the two cannot drive each other up, a
    target counts only up to a ``ceiling``: the value that the largest rewards could have built up by now.
    """

    def __init__(self) -> None:
        super().__init__()
        self._started = np.zeros(
            (), np.float32
        )  # written in place, since setting an attribute makes a graph look outdated
        self.ceiling = nn.Buffer(th.zeros(()))
        self.floor = nn.Buffer(th.zeros(()))
        self.largest_sampled = nn.Buffer(th.zeros(()), persistent=False)
        # These two are tensors, so that they can change without a recompilation.
        self.step_size = nn.Buffer(th.zeros(()), persistent=False)
        self.gamma = nn.Buffer(th.zeros(()), persistent=False)

    @property
    def started(self) -> bool:
        """Whether a reward other than 0 has been sampled."""
        return bool(self._started > 0.5)

    def get_extra_state(self) -> th.Tensor:
        return th.tensor(self._started)

    def set_extra_state(self, state: th.Tensor) -> None:
        self._started[()] = float(state)

    def prepare(self, optimizer: th.optim.Optimizer, gamma: float) -> None:
        """Take the discount, and set the step by the critic's optimizer. The scale of a frozen critic stays."""
        self.gamma.fill_(gamma)
        rates = (group["lr"] for group in optimizer.param_groups if any(p.requires_grad for p in group["params"]))
        self.step_size.fill_(min(_STEP_PER_RATE * max(rates, default=0), _MAX_STEP))

    def start(self, rewards: th.Tensor, *scales: th.Tensor) -> None:
        """Set the ``scales`` by the first batch of rewards that are not all 0, so that their units do not matter."""
        sizes = rewards[rewards.abs() > 0].abs()
        if len(sizes):
            self._started[()] = 1
            self.ceiling.copy_(sizes.sort().values[int(0.95 * (len(sizes) - 1))].clamp(*_LIMITS))
            for scale in scales:
                scale.copy_(self.ceiling / 2)

    def make_room(self, reward: float) -> None:
        """Raise the floor to a recurring reward. It sinks slowly, as a loaded model starts with an empty buffer."""
        sampled = self.largest_sampled.clamp(max=min(reward, _LIMITS[1]))  # a buffer may sample less than it stores
        self.floor.copy_(th.maximum(_FLOOR_DECAY * self.floor, sampled))

    def follow(self, scale: th.Tensor, stats: dict[str, th.Tensor], tau: float, applied: th.Tensor) -> None:
        """Move ``scale`` by one step, if the update was ``applied``. This may be compiled.

        :param stats: those of ``Critic.loss``
        :param tau: how fast the target critic follows the critic, and so how fast values build up
        """
        reward = stats["largest_reward"]
        self.largest_sampled.copy_(th.where(applied, self.largest_sampled.maximum(reward), self.largest_sampled))
        highest = reward + stats.get("largest_bonus", 0) + self.gamma * self.ceiling
        wanted = th.minimum(stats["largest_target"], highest).maximum(self.floor) / (_FILL * MAX_VALUE)
        step = (wanted / scale).abs().log().clamp(-1, 1)  # an evolution strategy may have made either negative
        # A batch with no reward at all, as most are if rewards are sparse, is no reason to shrink the range.
        step = th.where(reward > 0, step, step.clamp(min=0))
        scale.copy_(th.where(applied, (scale.abs() * (self.step_size * step).exp()).clamp(*_LIMITS), scale))
        self.ceiling.copy_(th.where(applied, self.ceiling.lerp(highest.clamp(max=_LIMITS[1]), tau), self.ceiling))
