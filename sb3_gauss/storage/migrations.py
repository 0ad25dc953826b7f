"""Bring a saved model from an earlier release to this one: its arguments, its policy's options and its state dict.

The order of the parameters has never changed, so the state of an optimizer needs no migration.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from sb3_gauss.networks.normalizer import ObservationNormalizer, can_compensate
from sb3_gauss.networks.statistics import as_float32_terms, from_float32_terms
from sb3_gauss.networks.values import MAX_VALUE

FORMAT_VERSION = 4  # of a model archive, and of the policy's state dict in it
_EPSILON_1 = 1e-8  # format 1 added this to every variance

# By the name of a class: each argument or option that an earlier release lacks, with the value that reproduces it.
_ADDED: dict[str, dict[str, Any]] = {
    "OffPolicyActorCritic": dict(
        random_steps=0,
        recency=0.0,
        noise_color=0.0,
        normalize_rewards="auto",
        actor_averaging=0.0,
        demonstrations=None,
        demo_ratio=0.5,
    ),
    "SAC": dict(ent_coef_learning_rate=None),
    "MPO": dict(policy_delay=1),
    "TD3": dict(saturation_coef=0.0),
    "PPO": dict(  # these values make it SB3's algorithm
        adaptive_kl=None,
        critic_learning_rate=None,
        normalize_returns=None,  # as the policy has it, which in format 3 and before is False
        separate_clipping=False,
        bounds_coef=0.0,
        smoothness_coef=0.0,
        symmetry=None,
        precision="float32",
    ),
    "ConfiguredPolicy": dict(normalizer=dict(clip=10.0, min_std=0.0)),
    "OnPolicyBase": dict(std_rate=1.0, normalize_returns=False),
    "ActorCritic": dict(n_atoms=None, weight_norm=False, plain_actor=False, critic_class=None, action_scale="auto"),
    "MPOPolicy": dict(plain_actor=True, std_dual=10.0),
    "VIRELPolicy": dict(shares_residual=False),
}


def added_since_first_release(cls: type) -> dict[str, Any]:
    """Return the arguments of an algorithm, or the options of a policy, that a saved one may lack."""
    added: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("sb3_gauss."):
            added |= _ADDED.get(base.__name__, {})
    return added


def migrate_options(policy_class: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return saved ``policy_kwargs`` in today's terms. Off-policy, ``layer_norm`` once stood for a ``norm``."""
    options = dict(options)
    if "norm" in getattr(policy_class, "option_keys", ()) and ("layer_norm" in options or "norm" in options):
        layer_norm = options.pop("layer_norm", True)
        if options.get("norm", "auto") == "auto":
            options["norm"] = "layer" if layer_norm else None
    return options


def migrate_defaults(policy_class: type, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that a policy was saved with, in today's terms."""
    defaults = added_since_first_release(policy_class) | migrate_options(policy_class, recorded)
    return defaults | {"normalizer": {"weighted": False, **defaults["normalizer"]}}


def migrate_state(policy: Any, state: dict[str, Any], prefix: str) -> None:
    """Rewrite, in place, the entries of ``state`` that are in an earlier format. ``prefix`` is the policy's own.

    An old format is known by the names that it has, and never by those that it lacks, as any partial state dict does.
    """
    if f"{prefix}initial_weight_sums" not in state:
        _from_format_1(policy, state, prefix)
    _from_format_2(policy, state, prefix)
    _from_format_3(state, prefix)


def _from_format_3(state: dict[str, Any], prefix: str) -> None:
    """Let each observation in the sample stand for its own neighbour in time."""
    name = f"{prefix}statistics._extra_state"
    if name in state and state[name].dim() == 1:
        state[name] = th.stack([state[name]] * 2, dim=1)


def _from_format_2(policy: Any, state: dict[str, Any], prefix: str) -> None:
    """Replace the running moments of the observations by a sample, and those of the returns by a ``ValueRange``."""
    statistics = policy.statistics
    names = {key: f"{prefix}statistics.parts.{i}._extra_state" for i, key in enumerate(statistics.options.shapes)}
    if all(name in state for name in names.values()):
        migrated, mean, std = copy.deepcopy(statistics), {}, {}
        for key, name in names.items():
            mean[key], std[key], count = from_float32_terms(state.pop(name))
        if names:
            migrated.assume_normal(mean, std, count.flat[0])
        state.setdefault(f"{prefix}statistics._extra_state", migrated.get_extra_state())
    if f"{prefix}return_moments" in state:
        largest_return = state.pop(f"{prefix}return_moments")[-1]
        state[f"{prefix}value_range._extra_state"] = (largest_return > 0).float()
        state[f"{prefix}value_range.ceiling"] = MAX_VALUE * state[f"{prefix}critic.scale"]
        state[f"{prefix}value_range.floor"] = th.zeros(())
        if (name := f"{prefix}log_ent_coef") in state:
            # It was in units of the critic's scale, and took the start in "auto_0.1" only at the first update.
            unset = largest_return == 0 and th.isclose(state[name].exp(), th.tensor(0.01))
            in_reward_units = state[name] + state[f"{prefix}critic.scale"].log()
            state[name] = policy.log_ent_coef.detach().clone() if unset else in_reward_units


def _from_format_1(policy: Any, state: dict[str, Any], prefix: str) -> None:
    """Rename the layers, unpack the normaliser, and add what format 2 introduced."""
    own = policy.state_dict(prefix=prefix)
    old_keys = [key for key in state if key.startswith(prefix) and key not in own]
    for key in old_keys:
        if match := re.fullmatch(rf"{re.escape(prefix)}normalizer\.(parts\.\d+)\.table", key):
            _unpack_normalizer(policy, state, prefix, match[1])
        elif match := re.fullmatch(r"(.+?)(\.tower)?\.layers\.(\d+\.\w+)", key):
            owners = [f"{match[1]}.{name}" for name in ("mu", "logits", "shared_net")] if match[2] else [match[1]]
            if new := next((name for owner in owners if (name := f"{owner}.{match[3]}") in own), None):
                state[new] = state.pop(key)
    if (clock := state.get(f"{prefix}clock._extra_state")) is not None and clock.dim() == 1:
        state[f"{prefix}clock._extra_state"] = as_float32_terms(clock.tolist())
    if any(key not in state for key in old_keys):
        # Format 1 does not record whether the weights were trained, so assume that they were. The exception is a policy
        # that was still collecting its first statistics and whose layers cannot be adjusted to them. It counts as
        # untrained, so that it switches the statistics on as it would have in format 1.
        networks = policy.normalized_networks()
        collecting = any(key.startswith(f"{prefix}statistics.") and state[key][:, 2].any() for key in state)
        active = any(key.endswith("normalizer.parts.0._extra_state") and state[key] for key in state)
        as_new = collecting and not active and not all(map(can_compensate, networks))
        state[f"{prefix}initial_weight_sums"] = th.full([len(networks)], 0.0 if as_new else -1.0)
        state[f"{prefix}pretrained"] = th.zeros(())
        if hasattr(policy, "value_range"):
            state[f"{prefix}return_moments"] = th.zeros(4)
            state[f"{prefix}critic.scale"] = state[f"{prefix}critic_target.scale"] = th.ones(())


def _unpack_normalizer(policy: nn.Module, state: dict[str, Any], prefix: str, part: str) -> None:
    """Unpack format 1's single normaliser, stored as one tensor, into the statistics and each network's normaliser."""
    mean, inverse_std, offset, _, clip = state.pop(f"{prefix}normalizer.{part}.table")
    *moments, count = state.pop(f"{prefix}normalizer.{part}._extra_state").cpu()
    std = (moments[1] + _EPSILON_1).sqrt()
    state[f"{prefix}statistics.{part}._extra_state"] = as_float32_terms(th.stack([moments[0], std, count]).numpy())
    active = (clip < th.finfo(clip.dtype).max).all().float()
    for name, module in policy.named_modules():
        if isinstance(module, ObservationNormalizer):
            keys = module.get_submodule(part).state_dict(prefix=f"{prefix}{name}.{part}.")
            state.update(zip(keys, (mean, inverse_std, offset, active), strict=True))
