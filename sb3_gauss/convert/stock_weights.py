"""Carry a stock policy's weights, optimizer state and statistics over to a ``GaussPolicy``, and check the result."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_gauss.convert.probes import TOLERANCE, action_range, probe_observations
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.normalizer import Standardization
from sb3_gauss.storage.vec_normalize import observation_moments


def _matching_weights(stock: Any, policy: Any) -> Iterator[tuple[th.Tensor, th.Tensor]]:
    """Yield each stock parameter with its counterpart, except the mean layer and the std of a Box action space."""
    head, mlp = policy.action_net, stock.mlp_extractor
    pairs = [
        ([stock.pi_features_extractor], policy.pi_features_extractor),
        ([stock.vf_features_extractor], policy.vf_features_extractor),
        ([mlp.value_net, stock.value_net], policy.value_net),
        ([mlp.policy_net], head.trunk) if isinstance(head, ActionHead) else ([mlp.policy_net, stock.action_net], head),
    ]
    for old, new in pairs:
        yield from zip(nn.ModuleList(old).parameters(), new.parameters(), strict=True)


@th.no_grad()
def copy_weights(stock: Any, policy: Any) -> None:
    """Copy the weights. Also copy the optimizer's state for each parameter whose gradient is unchanged."""
    for name in ("pi_features_extractor", "vf_features_extractor"):  # for their buffers
        getattr(policy, name).load_state_dict(getattr(stock, name).state_dict())
    pairs = list(_matching_weights(stock, policy))
    for old, new in pairs:
        new.copy_(old)

    if isinstance(head := policy.action_net, ActionHead):
        # action = centre + scale * u, so the layer that gave the action must give u.
        scaling, (weight, bias) = policy.scaling, head.mean_net.parameters()
        centre, scale = (weight.new_tensor(x) for x in (scaling.centre, scaling.scale))
        if stock.squash_output:  # then it gives u already, before the tanh
            centre, scale = th.zeros_like(centre), th.ones_like(scale)
        weight.copy_(stock.action_net.weight[scaling.index] / scale[:, None])
        bias.copy_((stock.action_net.bias[scaling.index] - centre) / scale)
        if not scaling.has_constants and (scale == 1).all():
            pairs += [(stock.action_net.weight, weight), (stock.action_net.bias, bias)]
        if stock.use_sde:
            policy.log_std.copy_(stock.log_std[:, scaling.index] if head.family.full_std else stock.log_std)
            pairs += [(stock.log_std, policy.log_std)]
        elif head.source == "global" and head.std.options.parameterization == "log_std":
            pairs += [(stock.log_std, head.spread_net.bias)]  # a shifted log_std, with the same gradient

    if isinstance(policy.optimizer, type(stock.optimizer)):
        for old, new in pairs:
            if old in stock.optimizer.state and old.shape == new.shape:
                state = copy.deepcopy(stock.optimizer.state[old])
                policy.optimizer.state[new] = {
                    name: value.to(new.device) if th.is_tensor(value) else value for name, value in state.items()
                }


def copy_statistics(normalizer: VecNormalize | None, policy: Any) -> None:
    """Move the observation statistics of a ``VecNormalize`` into the policy."""
    moments = observation_moments(normalizer)
    if normalizer is None or not moments:
        return
    mean = {key: part.mean for key, part in moments.items()}
    std = {key: np.sqrt(part.var + normalizer.epsilon) for key, part in moments.items()}
    policy.statistics.assume_normal(mean, std, count=min(part.count for part in moments.values()))
    policy.normalizer.use({key: Standardization(mean[key], std[key], std[key] > 0) for key in moments})


@th.no_grad()
def warn_of_differences(stock: Any, normalizer: VecNormalize | None, policy: Any) -> None:
    """Warn if the converted policy's actions or values differ from the stock policy's.

    That can happen because the policy normalises in float32, and ``VecNormalize`` in float64.
    """
    raw = join_keys(probe_observations(split_keys(stock.observation_space), observation_moments(normalizer)))
    results = []
    for one, observation in ((stock, normalizer.normalize_obs(raw) if normalizer else raw), (policy, raw)):
        actions = one.predict(observation, deterministic=True)[0]
        results.append((actions, one.predict_values(one.obs_to_tensor(observation)[0]).cpu().numpy()))
    (actions, values), (new_actions, new_values) = results
    error = np.abs(new_values - values).max() / max(np.abs(values).max(), 1)
    if isinstance(stock.action_space, spaces.Box):
        width = action_range(stock.action_space, actions)
        error = max(error, (np.abs(new_actions - actions) / np.where(width > 0, width, 1)).max())
    if not error <= TOLERANCE:
        warnings.warn(
            f"The converted policy differs from the stock one by {error:.1e} of the range of its actions or values. "
            "It computes in float32, which loses precision for values whose mean is far larger than their std.",
            stacklevel=4,
        )
