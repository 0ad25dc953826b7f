"""The entries of the log that tell why a policy does not learn. They are computed from stored steps, in batches."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import obs_as_tensor

from sb3_gauss.keys import map_keys, split_keys
from sb3_gauss.networks.actors import HeadActor
from sb3_gauss.networks.scaling import flat_bounds, has_bounds
from sb3_gauss.policies.on_policy import OnPolicyBase

ON_BOUND = 0.99  # a normalised action beyond this counts as on its bound, because a tanh never reaches 1
_MARGIN = (1 - ON_BOUND) / 2  # the same threshold, as a share of the action's range
_ROLLOUT_ROWS = 8192  # of a rollout with more steps than this, only the first environments are examined
_REPLAY_ROWS = 256  # the number of newest transitions that are examined
_ONLY_TENSORBOARD = ("stdout", "log", "json", "csv")


def record_std(logger: Logger, scaling: Any, std: np.ndarray) -> None:
    """Convert the normalised std of the dimensions that vary to the environment's units, and log it."""
    std = std * scaling.scale
    logger.record("train/action_std", float(std.mean()))
    for index, value in zip(np.flatnonzero(scaling.varies), std.tolist(), strict=True):
        logger.record(f"action_std/{index}", value, exclude=_ONLY_TENSORBOARD)


def record_action_change(logger: Logger, actions: np.ndarray, continues: np.ndarray) -> None:
    """Log the mean step between normalised actions, ``[T, E, D]``, where an episode ``continues``, ``[T - 1, E]``."""
    if continues.any():
        logger.record("train/action_change", float(abs(np.diff(actions, axis=0))[continues].mean()))


def record_clipping(logger: Logger, normalizer: Any, observations: Any, device: th.device) -> None:
    """Log the share of the normalised elements of ``observations`` that the normaliser squashes or clips."""
    if normalizer.by_key and normalizer.active:
        parts = split_keys(observations)
        clipped = [
            part(th.as_tensor(parts[key], dtype=th.float32, device=device)).abs().ravel() >= part.limit
            for key, part in normalizer.by_key.items()
        ]
        logger.record("train/observations_clipped", th.cat(clipped).float().mean().item())


def log_rollout(model: Any, resets: np.ndarray | None = None) -> None:
    """Log the rollout that an on-policy model has just collected, without the steps that were spent on ``resets``."""
    buffer, policy, logger = model.rollout_buffer, model.policy, model.logger
    envs = slice(max(_ROLLOUT_ROWS // buffer.buffer_size, 1))
    if not buffer.generator_ready:  # a callback that draws samples flattens the arrays, and so loses the time axis
        record_clipping(logger, policy.normalizer, map_keys(lambda x: x[:, envs], buffer.observations), model.device)
    if not isinstance(space := model.action_space, spaces.Box):
        return
    scaling = policy.scaling
    std = (policy.batch_std if policy.use_sde else policy.log_std.exp()).numpy(force=True)
    if std.any():  # that of gSDE is known from the first update on
        record_std(logger, scaling, std)
    if not buffer.generator_ready:
        low, high = (bound[scaling.varies] for bound in flat_bounds(space))
        margin = np.where(has_bounds(space)[scaling.varies], _MARGIN * high - _MARGIN * low, 0)
        actions = buffer.actions[:, envs][..., scaling.varies].clip(low, high)
        on_bound = (actions <= low + margin) | (actions >= high - margin)
        taken = on_bound if resets is None else on_bound[~resets[:, envs]]
        logger.record("train/actions_on_bound", float(taken.mean()) if taken.size else 0.0)
        record_action_change(logger, actions / scaling.scale, buffer.episode_starts[1:, envs] == 0)


@th.no_grad()
def log_replay(model: Any) -> None:
    """Log the newest transitions of an off-policy model."""
    buffer, actor, logger, outer = model.replay_buffer, model.actor, model.logger, model.get_vec_normalize_env()
    rows = np.arange(buffer.pos - min(max(_REPLAY_ROWS // buffer.n_envs, 2), buffer.size()), buffer.pos)
    newest = rows[:, None], np.arange(min(buffer.n_envs, _REPLAY_ROWS))  # a negative index wraps as the buffer does
    obs = map_keys(lambda array: array[newest].reshape(-1, *array.shape[2:]), buffer.observations)
    obs = obs if outer is None else outer.normalize_obs(obs)
    record_clipping(logger, actor.normalizer, obs, model.device)
    if not isinstance(model.action_space, spaces.Box):
        return
    record_action_change(logger, buffer.actions[newest][..., actor.scaling.varies], buffer.dones[newest][:-1] == 0)
    if isinstance(actor, HeadActor):
        model.policy.set_training_mode(False)
        std = th.atleast_2d(actor.outputs(obs_as_tensor(obs, model.device)).std)
        record_std(logger, actor.scaling, std.mean(0).numpy(force=True))
    elif model.action_noise is None and hasattr(model, "exploration_std"):
        record_std(logger, actor.scaling, model.exploration_std)


class DiagnosticsCallback(BaseCallback):
    """Logs the diagnostics of ``sb3_gauss.PPO`` for an on-policy algorithm of SB3 with a policy of this package.

    The entries describe the last rollout, or those of its first environments that fit in 8,192 steps. In a Zoo config,
    write ``callback: sb3_gauss.DiagnosticsCallback``.

    :param verbose: as in SB3
    """

    def _init_callback(self) -> None:
        if not isinstance(self.model.policy, OnPolicyBase):
            raise ValueError(
                f"DiagnosticsCallback needs GaussPolicy or RecurrentGaussPolicy, not {type(self.model.policy).__name__}"
                ". Remove it: the algorithms of sb3-gauss write that log themselves."
            )

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        log_rollout(self.model)
