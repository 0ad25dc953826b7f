"""Penalties on the actor's mean, as pure functions. Means are ``[B, D]``, in normalised units."""

import torch as th


def smoothness_loss(mean: th.Tensor, next_mean: th.Tensor, has_next: th.Tensor) -> th.Tensor:
    """Return the temporal term of CAPS (Mysore et al. 2021), averaged over the rows where ``has_next`` is True."""
    return ((next_mean - mean).square().sum(-1) * has_next).sum() / has_next.sum().clamp(min=1)


def symmetry_loss(mean_of_mirrored: th.Tensor, mirrored_mean: th.Tensor) -> th.Tensor:
    """Return the squared distance of the mean in the mirrored state from the mirrored mean, which is a fixed target."""
    return (mean_of_mirrored - mirrored_mean.detach()).square().sum(-1).mean()
