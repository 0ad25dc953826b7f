"""Penalties on the actor's mean, as pure functions. Means are ``[B, D]``, in normalised units."""

import torch as th


def smoothness_loss(mean: th.Tensor, next_mean: th.Tensor, has_next: th.Tensor) -> th.Tensor:
    """Return the temporal term of CAPS (Mysore et al. 2021), over the rows, ``[B]``, that have a next observation."""
    return ((next_mean - mean).square().sum(-1) * has_next).sum() / has_next.sum().clamp(min=1)


def symmetry_loss(mean_of_mirrored: th.Tensor, mirrored_mean: th.Tensor) -> th.Tensor:
    """Return how far the mean in the mirrored state is from the mirrored mean, which gets no gradient."""
    return (mean_of_mirrored - mirrored_mean.detach()).square().sum(-1).mean()
