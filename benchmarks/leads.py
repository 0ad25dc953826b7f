"""Two changes to PPO, as callbacks, so that ``factorial.py`` can try them before they become options."""

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_gauss.networks.persistence import persistence


class Horizon(BaseCallback):
    """Let the advantage look further ahead on a task whose observations change slowly."""

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        obs = self.model.rollout_buffer.observations
        obs = obs[..., obs.std((0, 1)) > 0]
        obs = (obs - obs.mean((0, 1))) / obs.std((0, 1))
        found = persistence(np.concatenate(obs[:-1]), np.concatenate(obs[1:]))
        self.model.rollout_buffer.gae_lambda = 0.5 + 0.47 * float(found.clip(0, 1).mean())


class Momentum(BaseCallback):
    """After each update, add half of the actor's previous change."""

    _before = _change = None

    def _on_step(self) -> bool:
        return True

    @th.no_grad()
    def _on_rollout_start(self) -> None:
        weights = self.model.policy.actor_parameters()
        if self._change:
            th._foreach_add_(weights, self._change, alpha=0.5)
        if self._before:
            self._change = th._foreach_sub(weights, self._before)
        self._before = [weight.clone() for weight in weights]
