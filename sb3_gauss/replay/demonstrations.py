"""Mix demonstrations into an off-policy model's batches."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_gauss.keys import combine_keys, split_keys
from sb3_gauss.networks.critic import Batch
from sb3_gauss.replay import buffers as replay
from sb3_gauss.replay.conforming import conform


class DemonstrationReplay:
    """The demonstrations of an off-policy model, in a replay buffer of their own that is never overwritten."""

    def __init__(self, model: Any) -> None:
        self.source = model.demonstrations
        data = conform(self.source, model)
        missing = [name for name in ("rewards", "next_observations") if getattr(data, name) is None]
        missing += ["terminated"] if data.terminated is None and data.truncated is None else []
        if missing:
            raise ValueError(
                f"The demonstrations lack {' and '.join(missing)}, which the critic learns from. "
                "Add that, or give them to sb3_gauss.imitation.clone, which needs only observations and actions."
            )
        space, ends = model.observation_space, data.episode_ends()
        kind = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
        self.buffer: Any = kind(len(data), space, model.actor.action_space, model.device)
        columns = dict(
            observations=data.observations,
            next_observations=data.next_observations,
            actions=model.policy.scale_action(data.actions) if model.policy.squash_output else data.actions,
            rewards=data.rewards,
            dones=ends,
            timeouts=ends if data.terminated is None else ends & ~data.terminated,
        )
        for name, column in columns.items():
            for key, stored in split_keys(getattr(self.buffer, name)).items():
                stored[:] = split_keys(column)[key].reshape(stored.shape)
        self.buffer.full = True


def read_demonstrations(model: Any) -> DemonstrationReplay | None:
    """Return the model's demonstrations. They are read and checked whenever its argument has changed."""
    if model.demonstrations is None:
        model._demo_replay = None
    elif getattr(model, "_demo_replay", None) is None or model._demo_replay.source is not model.demonstrations:
        model._demo_replay = DemonstrationReplay(model)
    return model._demo_replay


def sample_mixed(model: Any, batch_size: int) -> Batch:
    """Draw a batch of n-step transitions, of which ``demo_ratio`` are demonstrations if the model has any."""
    shown, normalize = read_demonstrations(model), model.get_vec_normalize_env()
    n_shown = 0 if shown is None else round(model.demo_ratio * batch_size)
    parts = [(model.replay_buffer, batch_size - n_shown), *([(shown.buffer, n_shown)] if shown else [])]
    batches = [replay.sample(buffer, size, model.n_steps, model.gamma, normalize) for buffer, size in parts if size]
    return batches[0] if len(batches) == 1 else Batch(*map(_concatenate, *batches))


def _concatenate(first: Any, second: Any) -> Any:
    return combine_keys(lambda parts: th.cat([part.to(parts[0].dtype) for part in parts]), [first, second])
