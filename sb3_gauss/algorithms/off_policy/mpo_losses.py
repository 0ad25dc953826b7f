"""MPO's losses, as pure functions of tensors. B states, N sampled actions, D action dimensions, A discrete actions."""

import math
from typing import NamedTuple

import torch as th


class EStep(NamedTuple):
    """The improved policy, as weights over actions, and the loss of its temperature."""

    weights: th.Tensor  # [N, B], summing to 1 over N; no gradient
    loss: th.Tensor  # its derivative in the temperature is target_kl - kl
    kl: th.Tensor  # the KL divergence of the weights from the prior, averaged over the states


def e_step(values: th.Tensor, temperature: th.Tensor, target_kl: float, log_prior: th.Tensor | None = None) -> EStep:
    """Weight actions by ``prior * exp(values / temperature)``.

    :param values: ``[N, B]``
    :param temperature: a positive scalar
    :param target_kl: the target for the KL divergence of the weights from the prior
    :param log_prior: ``[N, B]``; None for actions that were sampled from the policy, which are equally likely
    """
    with th.no_grad():
        prior = -math.log(len(values)) if log_prior is None else log_prior
        best = values.amax(0)  # subtracted first, because values / temperature can exceed float32's precision
        logits = (values - best) / temperature + prior
        log_normalizer = logits.logsumexp(0)
        log_weights = logits - log_normalizer
        weights = log_weights.exp()
        kl = (weights * (log_weights - prior)).sum(0).mean()
        dual = temperature * (target_kl + log_normalizer.mean()) + best.mean()
    # Attach the dual function's derivative in closed form. Autograd would lose precision by subtracting large terms.
    return EStep(weights, (dual + (temperature - temperature.detach()) * (target_kl - kl)).sum(), kl)


def bound_penalty(actions: th.Tensor) -> th.Tensor:
    """Return minus each action's distance from [-1, 1]^D: ``[N, B, D]`` to ``[N, B]``."""
    return -th.linalg.vector_norm(actions - actions.clamp(-1, 1), dim=-1)


def weighted_likelihood_loss(log_probs: th.Tensor, weights: th.Tensor) -> th.Tensor:
    """Return the M-step's loss, the cross-entropy from the weights to the policy. Both are ``[N, B]``."""
    return -(weights * log_probs).sum(0).mean()


def sampled_likelihood_loss(log_probs: th.Tensor, weights: th.Tensor, kl: th.Tensor) -> th.Tensor:
    """Return the M-step's loss for actions that were sampled from the old policy, with less noise in its gradient.

    The weights are close to uniform, so most of the plain loss fits the policy to the noise of its own samples. For
    uniform weights, the loss's expectation is known: it is the KL from the old policy, plus a constant. So only the
    weights' deviations from uniform are applied to the samples, and the gradient keeps its expectation.

    :param log_probs: ``[N, B]``
    :param weights: ``[N, B]``, with the same sum in every state
    :param kl: the KL divergence from the old policy to the new one, averaged over the states
    """
    return weighted_likelihood_loss(log_probs, weights - weights.mean(0)) + weights.sum(0).mean() * kl


def trust_region_loss(kl: th.Tensor, dual: th.Tensor, target_kl: float) -> th.Tensor:
    """Return the Lagrangian terms of the constraint ``kl <= target_kl``.

    The policy minimises ``dual * kl``, and the dual grows while the KL is above its target.
    ``kl`` and ``dual`` have one element per constraint.
    """
    return (dual.detach() * kl + dual * (target_kl - kl.detach())).sum()
