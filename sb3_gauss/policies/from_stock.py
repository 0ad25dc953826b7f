"""Turn a stock PPO checkpoint into a PPO with ``GaussPolicy`` that acts and values the same."""

import copy
import inspect
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage, unwrap_vec_normalize
from torch import nn

from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.normalizer import EPSILON
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.policies.probes import TOLERANCE, action_range, join_keys, probe_observations, split_keys
from sb3_gauss.policies.saved import (
    archive_path,
    check_takes_statistics,
    observation_moments,
    read_archive,
    read_vec_normalize,
    trained_under_vec_normalize,
)

_NOT_HYPERPARAMETERS = ("policy", "env", "policy_kwargs", "stats_window_size", "_init_setup_model")
_PROGRESS = ("num_timesteps", "_n_updates", "_total_timesteps", "_current_progress_remaining")
#: Options that would change the policy whatever their value, with what to do instead.
_DECIDED = {
    "std_init": "Call model.policy.set_std(...) on the result.",
    "log_std_init": "Call model.policy.set_std(...) on the result.",
    "mean_activation": "Remove it: the stock mean has no activation.",
    "use_sde": "For a state-dependent std, use std_source='head'.",
}


def from_stock(
    path: str | os.PathLike[str],
    env: GymEnv | str,
    *,
    vec_normalize: VecNormalize | str | os.PathLike[str] | None = None,
    **policy_kwargs: Any,
) -> PPO:
    """Return a stock PPO checkpoint as a PPO with ``GaussPolicy``: the same actions, std and values.

    Hyperparameters, step count and optimizer state carry over. Observation statistics move into the policy, so the
    result takes raw observations. Reward statistics stay in a ``VecNormalize`` around its environment.

    :param path: the archive. It is a pickle: open only one that you trust
    :param env: the environment to go on with. A ``VecNormalize`` around it is left as it is, and is not used further
    :param vec_normalize: the run's ``VecNormalize``, or its file; by default the one around ``env``
    :param policy_kwargs: options of ``GaussPolicy`` to fine-tune with, as ``std_bounds``, ``std_schedule`` or
        ``std_source``. One that would change the actions is refused
    """
    stock = _load_stock(path)
    raw_env, around_env = _peel(env)
    source = around_env if vec_normalize is None else vec_normalize
    if source is None and trained_under_vec_normalize(vars(stock)):
        raise ValueError(
            f"{path} was trained under VecNormalize. Pass its statistics as vec_normalize; "
            "the Zoo keeps them in ENV_ID/vecnormalize.pkl, beside the archive."
        )
    normalizer = None if source is None else read_vec_normalize(source)
    check_takes_statistics(vars(stock), normalizer)
    _check_statistics(normalizer, raw_env.observation_space, stock.policy.normalize_images)
    check_for_correct_spaces(PPO._wrap_env(raw_env), stock.observation_space, stock.action_space)

    options = _options(stock.policy, normalizer, policy_kwargs)
    arguments = {name: getattr(stock, name) for name in inspect.signature(PPO).parameters.keys() - _NOT_HYPERPARAMETERS}
    new_env = _normalize_rewards(raw_env, normalizer)
    try:
        model = PPO(
            GaussPolicy, new_env, policy_kwargs=options, stats_window_size=stock._stats_window_size, **arguments
        )
    except ValueError as error:
        reason = str(error).replace("log_std_init=", "The stock log_std=")  # the user did not pass that option
        raise ValueError(f"{path} cannot be converted with the options {policy_kwargs}. {reason}") from error
    _check_same_network(stock.policy, model.policy, policy_kwargs)
    _copy_weights(stock.policy, model.policy)
    _copy_statistics(normalizer, model.policy)
    for name in _PROGRESS:
        setattr(model, name, getattr(stock, name))
    _compare(stock.policy, normalizer, model.policy)
    return model


def _load_stock(path: str | os.PathLike[str]) -> PPO:
    file = archive_path(path)
    data, _ = read_archive(file)
    if data["policy_class"] not in PPO.policy_aliases.values() or "n_epochs" not in data:
        raise ValueError(
            f"{path} is not a stock PPO: its algorithm is another, or its policy ({data['policy_class'].__name__}) is. "
            "from_stock takes PPO with MlpPolicy, CnnPolicy or MultiInputPolicy."
        )
    if data.get("use_sde"):
        raise ValueError(
            f"{path} was trained with gSDE (use_sde=True), whose noise GaussPolicy cannot reproduce. "
            "Go on with the stock policy, or train anew with std_source='head'."
        )
    return PPO.load(file)


def _peel(env: GymEnv | str) -> tuple[VecEnv, VecNormalize | None]:
    """Return the environment with raw observations, and the ``VecNormalize`` that was around it."""
    inner, normalizer = PPO._wrap_env(maybe_make_env(env, verbose=0)), None
    # PPO transposes again, outside all else. Only that order fits a saved VecNormalize to the Zoo's environments.
    while isinstance(inner, VecNormalize) or (isinstance(inner, VecTransposeImage) and not inner.skip):
        normalizer = inner if isinstance(inner, VecNormalize) else normalizer
        inner = inner.venv
    if unwrap_vec_normalize(inner) is not None:
        raise ValueError(
            f"env has a {type(inner).__name__} around its VecNormalize, so the policy cannot take over the "
            "normalisation. Make VecNormalize the outermost wrapper; frames stacked after it cannot be carried over."
        )
    return inner, normalizer


def _check_statistics(normalizer: VecNormalize | None, space: spaces.Space, normalize_images: bool) -> None:
    parts = split_keys(space)
    for key, moments in observation_moments(normalizer).items():
        name = "the observation" if key is None else f"the key {key!r}"
        if key not in parts or parts[key].shape != moments.mean.shape:
            raise ValueError(
                f"The statistics of {name} have the shape {moments.mean.shape}, which does not fit {space}. "
                "Pass those of this run. Frames stacked after VecNormalize cannot be carried over."
            )
        if is_image_space(parts[key], normalized_image=not normalize_images):
            raise ValueError(
                f"VecNormalize normalised {name}, an image, which GaussPolicy never does. Go on with the stock "
                "policy, or train with norm_obs_keys that leave images out."
            )


def _normalize_rewards(env: VecEnv, normalizer: VecNormalize | None) -> VecEnv:
    """The critic has learned the returns of normalised rewards, so training must go on with those."""
    if normalizer is None or not normalizer.norm_reward:
        return env
    same = {name: getattr(normalizer, name) for name in ("clip_reward", "gamma", "epsilon")}
    env = VecNormalize(env, norm_obs=False, **same)
    env.ret_rms = normalizer.ret_rms.copy()
    return env


def _net_arch(stock: Any) -> dict[str, list[int]]:
    networks = dict(pi=stock.mlp_extractor.policy_net, vf=stock.mlp_extractor.value_net, shared=[])
    return {name: [x.out_features for x in net if isinstance(x, nn.Linear)] for name, net in networks.items()}


def _options(stock: Any, normalizer: VecNormalize | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ``policy_kwargs`` that describe the stock policy, under the user's."""
    for name, cure in _DECIDED.items():
        if given.get(name) is not None and given[name] is not False:
            raise ValueError(f"{name}={given[name]!r} would change what the stock policy does. {cure}")
    if isinstance(family := given.get("distribution"), str) and family in FAMILIES and FAMILIES[family].bounded:
        raise _bounded(family)
    copied = ("activation_fn", "features_extractor_class", "features_extractor_kwargs", "share_features_extractor")
    options = {name: getattr(stock, name) for name in (*copied, "normalize_images", "optimizer_class")}
    if given.get("optimizer_class", stock.optimizer_class) is stock.optimizer_class:
        # Where stock was given optimizer_kwargs without eps, it has torch's and not SB3's.
        eps = {"eps": stock.optimizer.defaults["eps"]} if stock.optimizer_class is th.optim.Adam else {}
        options["optimizer_kwargs"] = {**eps, **stock.optimizer_kwargs}
    if isinstance(stock.action_space, spaces.Box):
        options["log_std_init"] = stock.log_std.tolist()
    options |= {"preset": "stock", **{name: value for name, value in given.items() if name not in _DECIDED}}
    if options["preset"] != "stock":
        raise ValueError(f"preset={options['preset']!r} is another architecture than the stock policy's. Remove it.")

    if isinstance(options.get("net_arch") or {}, Mapping):
        options["net_arch"] = _net_arch(stock) | dict(options.get("net_arch") or {})
    options["normalize_observations"] = _normalizer_option(normalizer, given)
    return options


def _bounded(family: Any) -> ValueError:
    return ValueError(
        f"distribution={family!r} is a bounded family, which cannot act as the stock Gaussian does. "
        "Remove it, or train anew."
    )


def _normalizer_option(normalizer: VecNormalize | None, given: Mapping[str, Any]) -> Any:
    keys = list(observation_moments(normalizer))
    stock: dict[str, Any] = {}
    if normalizer is not None and keys:
        stock = dict(keys=None if keys == [None] else keys, clip=min(float(normalizer.clip_obs), 1e30))  # not inf
    wanted = given.get("normalize_observations", bool(stock))
    if isinstance(wanted, Mapping) and stock and all(stock.get(k, value) == value for k, value in wanted.items()):
        return {**stock, **wanted}
    if wanted is not bool(stock):
        raise ValueError(
            f"normalize_observations={wanted!r} differs from the stock run's normalisation ({stock or 'none'}). "
            "Remove it. To stop the statistics from changing, use dict(frozen=True)."
        )
    return stock or False


def _check_same_network(stock: Any, policy: Any, given: Mapping[str, Any]) -> None:
    """Refuse the first option that has made the policy another function. Built parts compare however they are spelt."""
    if isinstance(policy.action_net, ActionHead) and policy.action_net.family.bounded:  # a user's own class
        raise _bounded(given["distribution"])
    same = {
        "net_arch": all(policy.net_arch[name] == widths for name, widths in _net_arch(stock).items()),
        "layer_norm": not policy.value_net.options.layer_norm,
        "features_extractor_kwargs": repr(policy.features_extractor) == repr(stock.features_extractor),
    }
    for name in ("activation_fn", "features_extractor_class", "share_features_extractor", "normalize_images"):
        same[name] = getattr(policy, name) == getattr(stock, name)
    for name, value in given.items():
        if not same.get(name, True):
            raise ValueError(f"{name}={value!r} is another architecture than the stock policy's. Remove it.")


def _twin_weights(stock: Any, policy: Any) -> Iterator[tuple[th.Tensor, th.Tensor]]:
    """Yield each stock parameter with the one that plays its part, apart from the layer of a Box's mean and std."""
    head, mlp = policy.action_net, stock.mlp_extractor
    twins = [
        ([stock.pi_features_extractor], policy.pi_features_extractor),
        ([stock.vf_features_extractor], policy.vf_features_extractor),
        ([mlp.value_net, stock.value_net], policy.value_net),
        ([mlp.policy_net], head.trunk) if isinstance(head, ActionHead) else ([mlp.policy_net, stock.action_net], head),
    ]
    for old, new in twins:
        yield from zip(nn.ModuleList(old).parameters(), new.parameters(), strict=True)


@th.no_grad()
def _copy_weights(stock: Any, policy: Any) -> None:
    for name in ("pi_features_extractor", "vf_features_extractor"):  # for their buffers
        getattr(policy, name).load_state_dict(getattr(stock, name).state_dict())
    twins = list(_twin_weights(stock, policy))
    for old, new in twins:
        new.copy_(old)

    if isinstance(head := policy.action_net, ActionHead):
        # action = centre + scale * u, so the layer that gave the action must give u.
        scaling, (weight, bias) = policy.scaling, head.mean_net.weights()
        centre, scale = (th.as_tensor(x, device=policy.device) for x in (scaling.centre, scaling.scale))
        weight.copy_(stock.action_net.weight[scaling.index] / scale[:, None])
        bias.copy_((stock.action_net.bias[scaling.index] - centre) / scale)
        if not scaling.has_constants and (scale == 1).all():
            twins += [(stock.action_net.weight, weight), (stock.action_net.bias, bias)]
        if head.source == "global" and head.std.options.parameterization == "log_std":
            twins += [(stock.log_std, head.spread_net.weights()[0])]  # a shifted log_std, with the same gradient

    if isinstance(policy.optimizer, type(stock.optimizer)):
        for old, new in twins:
            if old in stock.optimizer.state and old.shape == new.shape:
                state = copy.deepcopy(stock.optimizer.state[old])
                policy.optimizer.state[new] = {
                    name: value.to(new.device) if th.is_tensor(value) else value for name, value in state.items()
                }


def _copy_statistics(normalizer: VecNormalize | None, policy: Any) -> None:
    for key, moments in observation_moments(normalizer).items():
        assert normalizer is not None
        part = policy.normalizer.by_key[key]
        part.running = moments.copy()
        part.running.var += normalizer.epsilon - EPSILON  # our epsilon is fixed, so the variance takes the difference
        part.commit()


@th.no_grad()
def _compare(stock: Any, normalizer: VecNormalize | None, policy: Any) -> None:
    """Warn if float32 could not hold what ``VecNormalize`` computes in float64."""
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
            "It computes in float32, which blurs an observation or action whose size is far above its spread.",
            stacklevel=4,
        )
