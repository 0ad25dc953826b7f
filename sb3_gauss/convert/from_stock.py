"""Convert a stock PPO checkpoint to a PPO with ``GaussPolicy`` that has the same actions and values."""

import inspect
import os
import warnings
from typing import Any

from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_gauss.algorithms.ppo import ppo
from sb3_gauss.checks import check_keys
from sb3_gauss.convert.stock_options import check_same_network, matching_options
from sb3_gauss.convert.stock_weights import copy_statistics, copy_weights, warn_of_differences
from sb3_gauss.envs.wrapping import unwrap_raw, wrap_env
from sb3_gauss.keys import split_keys
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.storage.archives import inspect_archive, read_archive
from sb3_gauss.storage.migrations import added_since_first_release
from sb3_gauss.storage.vec_normalize import (
    check_takes_statistics,
    observation_moments,
    read_vec_normalize,
    trained_under_vec_normalize,
)

_NOT_HYPERPARAMETERS = ("policy", "env", "policy_kwargs", "stats_window_size", "_init_setup_model")
_HYPERPARAMETERS = [name for name in inspect.signature(PPO).parameters if name not in _NOT_HYPERPARAMETERS]
_PROGRESS = ("num_timesteps", "_n_updates", "_total_timesteps", "_current_progress_remaining")


def from_stock(
    path: str | os.PathLike[str],
    env: GymEnv | str,
    *,
    vec_normalize: VecNormalize | str | os.PathLike[str] | None = None,
    custom_objects: dict[str, Any] | None = None,
    **policy_kwargs: Any,
) -> ppo.PPO:
    """Return a stock PPO checkpoint as our ``PPO``, set up as SB3's: the same actions, std and values.

    Hyperparameters, step count and optimizer state carry over. Observation statistics move into the policy, so the
    result takes raw observations. Reward statistics stay in a ``VecNormalize`` around its environment.

    The original may have any of SB3's three policies, with any features extractor. It is refused if it was trained
    under ``VecNormalize`` and the statistics are missing, or if that normalised images or frames that were then
    stacked. A warning says if the actions differ, as they do for a float64 observation whose size is far above its
    spread.

    :param path: the archive. It is a pickle: open only one that you trust
    :param env: the environment to go on with. A ``VecNormalize`` around it is left as it is, and is not used further
    :param vec_normalize: the run's ``VecNormalize``, or its file; by default the one around ``env``
    :param custom_objects: values to use in place of the archive's, as in ``PPO.load``. A hyperparameter that cannot
        be unpickled and is not given here takes PPO's default, and a warning names it
    :param policy_kwargs: options of ``GaussPolicy`` to fine-tune with: ``std_bounds``, which must include the old std,
        ``std_schedule``, which counts from here, ``std_source``, ``parameterization``, ``covariance``,
        ``action_scale``, ``sample_prob``, ``distribution="student_t"``, frozen statistics, and the optimizer. One that
        would change the deterministic actions is refused
    """
    stock = _load_stock(path, custom_objects)
    # PPO adds VecTransposeImage again as the outermost wrapper. A saved VecNormalize fits the Zoo only in that order.
    raw_env, around_env = unwrap_raw(wrap_env(env))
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

    options = matching_options(stock.policy, normalizer, policy_kwargs)
    arguments = {name: getattr(stock, name) for name in _HYPERPARAMETERS}
    arguments["stats_window_size"] = stock._stats_window_size
    new_env = _normalize_rewards(raw_env, normalizer)
    try:
        as_in_sb3: dict[str, Any] = added_since_first_release(ppo.PPO) | dict(normalize_returns=False)
        model = ppo.PPO(GaussPolicy, new_env, policy_kwargs=options, **arguments, **as_in_sb3)
    except ValueError as error:
        reason = str(error).replace("log_std_init=", "The stock log_std=")  # the user did not pass that option
        raise ValueError(f"{path} cannot be converted with the options {policy_kwargs}. {reason}") from error
    check_same_network(stock.policy, model.policy, policy_kwargs)
    copy_weights(stock.policy, model.policy)
    copy_statistics(normalizer, model.policy)
    for name in _PROGRESS:
        setattr(model, name, getattr(stock, name))
    warn_of_differences(stock.policy, normalizer, model.policy)
    return model


def _load_stock(path: str | os.PathLike[str], custom_objects: dict[str, Any] | None) -> PPO:
    if not isinstance(custom_objects, dict | None):
        raise ValueError(f"custom_objects={custom_objects!r} is not valid. Give a dict, as dict(clip_range=0.1).")
    file, stored = inspect_archive(path, stamped=False)  # with the names that SB3 drops if it cannot unpickle them
    data, _ = read_archive(file, custom_objects)
    check_keys("custom_objects", custom_objects or (), sorted(stored))  # SB3 would ignore a misspelt name
    if data["policy_class"] not in PPO.policy_aliases.values() or "n_epochs" not in data:
        raise ValueError(
            f"{path} is not a stock PPO: its algorithm is another, or its policy ({data['policy_class'].__name__}) is. "
            "from_stock takes PPO with MlpPolicy, CnnPolicy or MultiInputPolicy."
        )
    stock = PPO.load(file, custom_objects=custom_objects)
    if lost := [name for name in _HYPERPARAMETERS if name in stored and name not in data]:
        defaults = ", ".join(f"{name}={inspect.signature(PPO).parameters[name].default!r}" for name in lost)
        warnings.warn(
            f"{path} has hyperparameters that cannot be unpickled here, so PPO's defaults replace them: {defaults}. "
            f"Pass the run's own values as custom_objects=dict({', '.join(f'{name}=...' for name in lost)}).",
            stacklevel=3,
        )
    return stock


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
    """Keep normalising rewards if the stock run did, because the critic has learned returns in those units."""
    if normalizer is None or not normalizer.norm_reward:
        return env
    same = {name: getattr(normalizer, name) for name in ("clip_reward", "gamma", "epsilon")}
    env = VecNormalize(env, norm_obs=False, **same)
    env.ret_rms = normalizer.ret_rms.copy()
    return env
