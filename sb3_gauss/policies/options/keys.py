"""``actor_keys`` and ``critic_keys``: which parts of a Dict observation each network reads."""

from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from torch import nn

from sb3_gauss.policies.options.head import Options

OBSERVATION_KEYS = ("actor_keys", "critic_keys")


def parse_keys(options: Options, space: spaces.Space) -> tuple[Any, Any]:
    """Return the spaces that the actor and the critic read. Their keys keep the order that they have in ``space``."""
    actor, critic = (_subspace(name, options.get(name), space) for name in OBSERVATION_KEYS)
    if actor is critic or set(actor.keys()) == set(critic.keys()):
        return actor, actor
    given = options.maps[0]
    arch = given.get("net_arch")
    arch = arch[0] if isinstance(arch, list | tuple) and len(arch) == 1 else arch
    shares = {f"{name}=True": given.get(name) for name in ("share_features_extractor", "shared_lstm")}
    shares["net_arch['shared']"] = isinstance(arch, dict) and arch.get("shared")
    for name in filter(shares.get, shares):
        raise ValueError(
            f"{name} cannot be used while the actor reads {list(actor.keys())} and the critic {list(critic.keys())}: "
            "they can share no layer. Remove it."
        )
    return actor, critic


def _subspace(name: str, keys: Any, space: spaces.Space) -> Any:
    if keys is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"{name}={keys!r} needs a Dict observation space, and {space} has no keys. Remove it.")
    known = list(space.keys())
    if not isinstance(keys, list | tuple) or not keys or any(key not in known for key in keys):
        raise ValueError(f"{name}={keys!r} is not valid. Give a list of one or more of the space's keys: {known}.")
    return spaces.Dict([(key, part) for key, part in space.items() if key in keys])


@dataclass(frozen=True)
class KeepKeys:
    """A forward pre-hook that passes only these keys to a features extractor."""

    keys: tuple[str, ...]

    def __call__(self, extractor: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return ({key: args[0][key] for key in self.keys}, *args[1:])
