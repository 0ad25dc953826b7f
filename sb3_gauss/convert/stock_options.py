"""The options under which ``GaussPolicy`` is the same function as a given stock policy."""

import math
from collections.abc import Mapping
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.storage.vec_normalize import observation_moments

#: Options that would change the policy whatever their value, with what to do instead.
_REFUSED_OPTIONS = {
    "std_init": "Call model.policy.set_std(...) on the result.",
    "log_std_init": "Call model.policy.set_std(...) on the result.",
    "mean_activation": "Remove it: the stock mean has no activation.",
    "use_sde": "Remove it: the stock model decides that.",
    "squash_output": "Remove it: the stock model decides that.",
}


def _net_arch(stock: Any) -> dict[str, list[int]]:
    networks = dict(pi=stock.mlp_extractor.policy_net, vf=stock.mlp_extractor.value_net, shared=[])
    return {name: [x.out_features for x in net if isinstance(x, nn.Linear)] for name, net in networks.items()}


def matching_options(stock: Any, normalizer: VecNormalize | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ``policy_kwargs`` that describe the stock policy, updated with those that the user has ``given``."""
    for name, cure in _REFUSED_OPTIONS.items():
        if given.get(name) is not None and given[name] is not False:
            raise ValueError(f"{name}={given[name]!r} would change what the stock policy does. {cure}")
    if isinstance(family := given.get("distribution"), str) and family in FAMILIES and FAMILIES[family].bounded:
        raise _bounded(family)
    copied = ("activation_fn", "features_extractor_class", "features_extractor_kwargs", "share_features_extractor")
    options = {name: getattr(stock, name) for name in (*copied, "normalize_images", "optimizer_class")}
    if given.get("optimizer_class", stock.optimizer_class) is stock.optimizer_class:
        # If the stock policy was given optimizer_kwargs without eps, it uses torch's default eps and not SB3's.
        eps = {"eps": stock.optimizer.defaults["eps"]} if stock.optimizer_class is th.optim.Adam else {}
        options["optimizer_kwargs"] = {**eps, **stock.optimizer_kwargs}
    if stock.use_sde:
        options |= {name: stock.dist_kwargs[name] for name in ("full_std", "use_expln", "squash_output")}
    elif isinstance(stock.action_space, spaces.Box):
        options["log_std_init"] = stock.log_std.tolist()
    options |= {"preset": "stock", **{name: value for name, value in given.items() if name not in _REFUSED_OPTIONS}}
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
        stock["min_std"] = math.sqrt(normalizer.epsilon)
    wanted = given.get("normalize_observations", bool(stock))
    if isinstance(wanted, Mapping) and stock and all(stock.get(k, value) == value for k, value in wanted.items()):
        return {**stock, **wanted}
    if wanted is not bool(stock):
        raise ValueError(
            f"normalize_observations={wanted!r} differs from the stock run's normalisation ({stock or 'none'}). "
            "Remove it. To stop the statistics from changing, use dict(frozen=True)."
        )
    return stock or False


def check_same_network(stock: Any, policy: Any, given: Mapping[str, Any]) -> None:
    """Refuse the first option that makes the policy a different function from the stock one.

    This compares the built modules, so it does not matter how an option was written.
    """
    if (
        isinstance(policy.action_net, ActionHead) and policy.action_net.family.bounded and not stock.use_sde
    ):  # a user's own class
        raise _bounded(given["distribution"])
    same = {
        "net_arch": all(policy.net_arch[name] == widths for name, widths in _net_arch(stock).items()),
        "layer_norm": not policy._layers.layer_norm,
        "features_extractor_kwargs": repr(policy.features_extractor) == repr(stock.features_extractor),
    }
    for name in ("full_std", "use_expln") if stock.use_sde else ():
        same[name] = getattr(policy.action_dist, name) == getattr(stock.action_dist, name)
    same["clip_mean"] = not given.get("clip_mean")
    for name in ("activation_fn", "features_extractor_class", "share_features_extractor", "normalize_images"):
        same[name] = getattr(policy, name) == getattr(stock, name)
    for name, value in given.items():
        if not same.get(name, True):
            raise ValueError(f"{name}={value!r} is another architecture than the stock policy's. Remove it.")
