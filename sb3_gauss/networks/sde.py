"""The spread of gSDE: the noise is a random linear function of the actor's last hidden layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_gauss.distributions.sde import SdeDistribution


@dataclass(frozen=True)
class SdeOptions:
    """The parsed options of gSDE that its distribution does not hold."""

    log_std_init: float
    clip_mean: float  # 0 for no limit
    unit: np.ndarray  # of each normalised action dimension, in the units that SB3 gives the noise in


class NoiseMatrices(nn.Module):
    """Each environment acts with ``mean + latent @ W``, where W is a draw from ``N(0, std^2)`` that it keeps a while.

    The buffers hold standard normal draws. They are written in place, so that a compiled graph can read them.
    """

    def __init__(self, latent_dim: int, family: SdeDistribution, options: SdeOptions) -> None:
        super().__init__()
        self.family, family.latent_sde_dim = family, latent_dim
        shape = latent_dim, family.action_dim
        self.log_std = nn.Parameter(th.full(shape if family.full_std else (latent_dim, 1), options.log_std_init))
        self.unit = nn.Buffer(th.tensor(options.unit, dtype=th.float32), persistent=False)
        self.shared = nn.Buffer(th.zeros(shape), persistent=False)  # for any batch that is not one row per environment
        self.by_env: th.Tensor = nn.Buffer(th.zeros(1, *shape), persistent=False)
        self.reset()

    def weight_std(self) -> th.Tensor:
        """Return the std of each element of W."""
        return self.family.get_std(self.log_std)

    @th.no_grad()
    def reset(self, n_envs: int = 1) -> None:
        """Draw W anew, with the random numbers that SB3 would use."""
        self.shared.copy_(th.randn_like(self.shared))
        draws = th.randn(n_envs, *self.shared.shape, device=self.shared.device)
        self.resize(n_envs)
        self.by_env.copy_(self.shared if n_envs == 1 else draws)

    def resize(self, n_envs: int) -> None:
        """Make room for several environments' own matrices. A graph that was traced before then no longer fits."""
        if n_envs not in (1, self.by_env.shape[0]):
            self.by_env = self.shared.repeat(n_envs, 1, 1)

    def forward(self, latent: th.Tensor) -> tuple[th.Tensor, Any]:
        """Return the std of the action over all W, and its offset from the mean under the present W."""
        latent, weight_std = latent if self.family.learn_features else latent.detach(), self.weight_std()
        std = (latent.square() @ weight_std.square() + self.family.epsilon).sqrt()
        if 1 < latent.shape[0] == self.by_env.shape[0]:
            offset = (latent.unsqueeze(-1) * weight_std * self.by_env).sum(1)
        else:
            offset = latent @ (weight_std * self.shared)
        return std / self.unit, offset / self.unit
