"""The optional terms of PPO's loss: penalties on the actor's mean, which is ``[B, D]`` in normalised units."""

import torch as th

from sb3_gauss.algorithms.ppo.minibatches import Minibatch
from sb3_gauss.algorithms.ppo.symmetry import Symmetry
from sb3_gauss.policies.on_policy import GaussPolicy


def smoothness_loss(mean: th.Tensor, next_mean: th.Tensor, has_next: th.Tensor) -> th.Tensor:
    """Return the temporal term of CAPS (Mysore et al. 2021), averaged over the rows where ``has_next`` is True."""
    return ((next_mean - mean).square().sum(-1) * has_next).sum() / has_next.sum().clamp(min=1)


def symmetry_loss(mean_of_mirrored: th.Tensor, mirrored_mean: th.Tensor) -> th.Tensor:
    """Return the squared distance of the mean in the mirrored state from the mirrored mean, which is a fixed target."""
    return (mean_of_mirrored - mirrored_mean.detach()).square().sum(-1).mean()


def penalties(policy: GaussPolicy, batch: Minibatch, symmetry: Symmetry | None) -> dict[str, th.Tensor]:
    """Return each penalty that has a weight."""
    found = {}
    if "bounds_loss" in batch.weights:
        found["bounds_loss"] = policy.excess_of_mean(batch.obs).square().sum(-1).mean()
    if "smoothness_loss" in batch.weights or "symmetry_loss" in batch.weights:
        mean = policy.normalized_action(batch.obs)
    if "smoothness_loss" in batch.weights:
        next_mean = policy.normalized_action(batch.next_obs)
        found["smoothness_loss"] = smoothness_loss(mean, next_mean, batch.has_next)
    if symmetry is not None and "symmetry_loss" in batch.weights:
        image = policy.scaling.from_env(symmetry.mirror_actions(policy.scaling.to_env(mean.detach())))
        found["symmetry_loss"] = symmetry_loss(policy.normalized_action(batch.mirrored_obs), image)
    return found
