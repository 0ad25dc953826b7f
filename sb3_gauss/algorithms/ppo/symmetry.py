"""Mirrors of observations and actions, for PPO's ``symmetry`` (Mittal et al. 2024)."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_gauss.checks import check_bool, check_keys, check_number, resolve
from sb3_gauss.keys import join_keys, map_keys, split_keys
from sb3_gauss.networks.scaling import HUGE

#: Maps a batch of tensors, in the environment's units, to its mirror image.
Mirror = Callable[[Any], Any]
_N_PROBES = 32


@dataclass(frozen=True)
class Symmetry:
    """The parsed ``symmetry``."""

    observation: Mirror
    action: Mirror
    augment: bool
    loss_coef: float
    action_dtype: th.dtype
    action_shape: tuple[int, ...]  # torch.compile cannot trace a Gymnasium space

    def mirror_actions(self, actions: th.Tensor) -> th.Tensor:
        """Apply the action's mirror to rows as a rollout stores them."""
        image = self.action(actions.reshape(actions.shape[0], *self.action_shape).to(self.action_dtype))
        return image.reshape(actions.shape).to(actions.dtype)


class SignedPermutation:
    """``mirrored[i] = sign[i] * x[permutation[i]]`` on the flattened rows of a batch."""

    def __init__(self, permutation: th.Tensor, sign: th.Tensor) -> None:
        self.permutation, self.sign = permutation, sign

    def __call__(self, x: th.Tensor) -> th.Tensor:
        return (x.reshape(x.shape[0], -1)[:, self.permutation] * self.sign).to(x.dtype).reshape(x.shape)


def parse_symmetry(given: Any, observations: spaces.Space, actions: spaces.Space, device: th.device) -> Symmetry | None:
    """Parse the argument ``symmetry``, and check its mirrors on samples of both spaces."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        check_keys("symmetry", given, ("observation", "action", "augment", "loss_coef"))
    if not isinstance(given, Mapping) or not {"observation", "action"} <= given.keys():
        raise ValueError(f"symmetry={given!r} is not valid. Give both mirrors: dict(observation=..., action=...).")
    augment = check_bool("symmetry['augment']", given.get("augment", True))
    loss_coef = check_number("symmetry['loss_coef']", given.get("loss_coef", 0.0), 0)
    if not augment and not loss_coef:
        raise ValueError("symmetry does nothing with augment=False and loss_coef=0. Set one, or pass symmetry=None.")
    if loss_coef and not isinstance(actions, spaces.Box):
        raise ValueError(f"symmetry['loss_coef'] needs a Box action space, not {actions}. Use augment alone.")
    mirrors = []
    for key, space in (("observation", observations), ("action", actions)):
        mirrors.append(_parse_mirror(f"symmetry[{key!r}]", given[key], space, device))
        _check_mirror(f"symmetry[{key!r}]", mirrors[-1], space, device)
    action_dtype = th.float32 if isinstance(actions, spaces.Box) else mirror_dtype(actions)
    return Symmetry(mirrors[0], mirrors[1], augment, loss_coef, action_dtype, actions.shape or ())


def mirror_dtype(space: Any) -> th.dtype:
    """Return the dtype in which a mirror receives values of ``space``, both when it is checked and in training."""
    return th.float32 if space.dtype.kind == "f" else getattr(th, space.dtype.name)


def _parse_mirror(name: str, given: Any, space: spaces.Space, device: th.device) -> Mirror:
    given = resolve(name, given) if isinstance(given, str) else given
    if callable(given):
        return given
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name}={given!r} is not a mirror. Give a function of a batch of tensors, its dotted path, "
            "or dict(permutation=..., sign=...). An empty dict leaves the values as they are."
        )
    if isinstance(space, spaces.Dict):
        if set(given) != set(space.keys()):
            raise ValueError(
                f"{name} has the keys {list(given)}. Give a mirror for each key of the space, {list(space.keys())}; "
                "an empty dict leaves a key as it is."
            )
        mirrors = {key: _parse_mirror(f"{name}[{key!r}]", given[key], part, device) for key, part in space.items()}
        return lambda obs: {key: mirrors[key](part) for key, part in obs.items()}
    is_discrete = isinstance(space, spaces.Discrete)
    check_keys(name, given, ("permutation",) if is_discrete else ("permutation", "sign"))
    size = int(space.n) if isinstance(space, spaces.Discrete) else math.prod(space.shape or ())
    permutation, sign = (np.ravel(x).tolist() for x in (given.get("permutation", range(size)), given.get("sign", 1)))
    if len(permutation) != size or set(permutation) != set(range(size)):
        raise ValueError(f"{name} has permutation={permutation}. For {space}, list each of 0 to {size - 1} once.")
    if ("sign" in given and len(sign) != size) or not set(sign) <= {1, -1}:
        raise ValueError(f"{name} has sign={sign}. For {space}, give {size} values, each 1 or -1.")
    order = th.tensor(permutation, device=device).long()
    if is_discrete:  # the permutation maps the space's values, not positions
        return lambda x: order[x.long()].to(x.dtype)
    return SignedPermutation(order, th.tensor(sign, dtype=th.float32, device=device))


def _probes(space: Any) -> np.ndarray:
    space = copy.deepcopy(space)  # sampling must not advance the random generator of the user's space
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        low, high = (np.where(abs(x) < HUGE, x, np.sign(x) * HUGE) for x in (space.low, space.high))
        shares = np.random.default_rng(0).uniform(size=(_N_PROBES, *space.shape)).round(1)  # some lie on a bound
        is_open = (abs(low) == HUGE) | (abs(high) == HUGE)
        return np.where(is_open, 2 * shares - 1, low + shares * (high - low)).clip(low, high).astype(np.float32)
    space.seed(0)
    return np.stack([space.sample() for _ in range(_N_PROBES)])


def _check_mirror(name: str, mirror: Mirror, space: spaces.Space, device: th.device) -> None:
    """Refuse a mirror that leaves the space, or is not its own inverse."""
    probes = map_keys(lambda part: th.as_tensor(_probes(part), device=device), space)
    try:
        given = map_keys(th.clone, probes)
        once = split_keys(mirror(given))
        twice = split_keys(mirror(join_keys({key: part.clone() for key, part in once.items()})))
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name} fails on a batch from {space} ({error!r}). It must map a batch of torch tensors to another."
        ) from error
    for key, part in split_keys(space).items():
        label, x = name if key is None else f"{name}[{key!r}]", split_keys(probes)[key]
        if not th.equal(split_keys(given)[key], x):
            raise ValueError(f"{label} changes its input. Return a new tensor.")
        if key not in once or once[key].shape != x.shape:
            raise ValueError(f"{label} does not fit {part}. Return a batch of the shape that it is given.")
        original, image, back = (tensor.numpy(force=True).astype(np.float64) for tensor in (x, once[key], twice[key]))
        slack = 1e-4 * np.maximum(abs(original).max(0), abs(image).max(0))
        if isinstance(part, spaces.Box):
            fits = ((image >= part.low - slack) & (image <= part.high + slack)).all()
        else:
            fits = all(part.contains(row.astype(part.dtype)) for row in image)
        if not fits:
            raise ValueError(f"{label} does not fit {part}: it leads outside that space. Check the signs and bounds.")
        if (wrong := ~(abs(back - original) <= slack)).any():
            raise ValueError(
                f"{label} is not its own inverse: applied twice, it changes the elements "
                f"{np.flatnonzero(wrong.any(0))[:8].tolist()}. Swap elements in pairs, and give a pair the same sign."
            )
