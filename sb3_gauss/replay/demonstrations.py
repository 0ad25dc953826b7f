"""Put demonstrations into a replay buffer."""

from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_gauss.keys import split_keys
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.replay.conforming import conform


def demonstration_buffer(demonstrations: object, policy: ActorCritic) -> ReplayBuffer:
    """Return a full buffer of the demonstrations, or of those in a file. Refuse those that do not fit the policy."""
    data = conform(demonstrations, policy)
    missing = [name for name in ("rewards", "next_observations") if getattr(data, name) is None]
    missing += ["terminated"] if data.terminated is None and data.truncated is None else []
    if missing:
        raise ValueError(
            f"The demonstrations lack {' and '.join(missing)}, which the critic learns from. "
            "Add that, or give them to sb3_gauss.imitation.clone, which needs only observations and actions."
        )
    space, ends = policy.observation_space, data.episode_ends()
    kind: type[ReplayBuffer] = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
    buffer = kind(len(data), space, policy.actor.action_space, policy.device)
    columns = dict(
        observations=data.observations,
        next_observations=data.next_observations,
        actions=policy.scale_action(data.actions) if policy.squash_output else data.actions,
        rewards=data.rewards,
        dones=ends,
        timeouts=ends if data.terminated is None else ends & ~data.terminated,
    )
    for name, column in columns.items():
        for key, stored in split_keys(getattr(buffer, name)).items():
            stored[:] = split_keys(column)[key].reshape(stored.shape)
    buffer.full = True
    return buffer
