"""Read a rollout: as a whole, in chunks, and as PPO's minibatches."""

import functools
import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.utils import obs_as_tensor

from sb3_gauss.algorithms.ppo.symmetry import mirror_dtype
from sb3_gauss.keys import combine_keys, join_keys, map_keys, n_rows, split_keys

_MAX_COPY = 2**26  # a rollout whose observations have more elements is too large to be shuffled as a copy
_IMAGE_CHUNK, _CHUNK = 1024, 4096  # observations per forward pass, to limit the memory


class Minibatch(NamedTuple):
    """Rows of a rollout. Values, advantages and returns are in the units that the critic learns in."""

    obs: Any
    actions: th.Tensor
    old_values: th.Tensor
    old_log_probs: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor
    next_obs: Any = None  # only with smoothness_coef
    has_next: Any = None  # whether next_obs belongs to the same episode
    mirrored_obs: Any = None  # only with symmetry
    # These two are tensors, so that a schedule or a callback can change them without a recompilation.
    clip_ranges: Any = None  # clip_range and clip_range_vf
    weights: Any = None  # the coefficient of each term that the loss includes, by name


def in_chunks(function: Callable[..., Any], obs: Any, device: th.device) -> Iterator[Any]:
    """Yield ``function(obs)`` for consecutive rows of ``obs``, as tensors and without gradients."""
    size = _IMAGE_CHUNK if any(part.ndim > 2 for part in split_keys(obs).values()) else _CHUNK
    for start in range(0, n_rows(obs), size):
        rows = slice(start, start + size)
        tensors = obs_as_tensor(map_keys(itemgetter(rows), obs), device)
        with th.no_grad():
            result = function(tensors)
        yield result


def is_stock(buffer: Any) -> bool:
    """Tell whether ``buffer`` is one of SB3's own rollout buffers, and not a subclass."""
    return type(buffer) in (RolloutBuffer, DictRolloutBuffer)


def flat_observations(buffer: Any) -> Any:
    """Return the observations of a rollout as one batch."""
    if buffer.generator_ready:  # SB3 has flattened them to draw minibatches
        return buffer.observations
    return map_keys(lambda x: x.reshape(-1, *x.shape[2:]), buffer.observations)


def as_scored(actions: th.Tensor, space: spaces.Space) -> th.Tensor:
    """Return stored actions in the form that ``evaluate_actions`` takes."""
    return actions.long().flatten() if isinstance(space, spaces.Discrete) else actions.float()


def _samples(buffer: Any, n_epochs: int, size: int | None, resets: Any, pairs: bool) -> Iterator[tuple[Any, ...]]:
    """Yield SB3's samples of ``size`` rows, or of a whole epoch if that is None.

    With ``pairs``, each sample is followed by its ``next_obs`` and ``has_next``.
    """
    if resets is None and not pairs:
        yield from ((data,) for _ in range(n_epochs) for data in buffer.get(size))
        return
    if not buffer.generator_ready:
        next(buffer.get(1))  # this flattens the arrays, so that each environment's steps follow one another
    count = buffer.returns.size
    has_next = np.pad(buffer.episode_starts[1:] == 0, ((0, 1), (0, 0))).T.ravel()
    take = buffer._get_samples if size else functools.partial(_take, buffer._get_samples(np.arange(count)))
    for _ in range(n_epochs):
        order = np.random.permutation(count)
        if resets is not None:  # replace these rows by others, because a smaller minibatch would be compiled again
            is_reset = resets.T.ravel()[order]
            order[is_reset] = np.random.choice(order[~is_reset], is_reset.sum())
        for rows in np.split(order, range(size, count, size)) if size else [order]:
            following = (take(rows + has_next[rows]).observations, buffer.to_torch(has_next[rows])) if pairs else ()
            yield take(rows), *following


def _take(samples: Any, rows: np.ndarray) -> Any:
    """Return some rows of SB3's samples. On a large rollout, torch gathers them several times faster than NumPy."""
    index = th.as_tensor(rows, device=samples.returns.device)
    return type(samples)(*(map_keys(lambda part: part.index_select(0, index), column) for column in samples))


def _split(column: Any, size: int) -> list[Any]:
    parts = {key: part.split(size) for key, part in split_keys(column).items()}
    return [join_keys(dict(zip(parts, chunk, strict=True))) for chunk in zip(*parts.values(), strict=True)]


class Rollout(NamedTuple):
    """The steps of a rollout buffer that can be learned from."""

    buffer: Any
    skipped: np.ndarray | None = None  # [n_steps, n_envs]: True for the rows that are no transitions

    @staticmethod
    def blank(like: RolloutBuffer, batch_size: int) -> "Rollout":
        """Return a rollout of zeros that gives one minibatch of each size that the buffer ``like`` gives."""
        rows = like.buffer_size * like.n_envs
        kind: type[RolloutBuffer] = (
            DictRolloutBuffer if isinstance(like.observation_space, spaces.Dict) else RolloutBuffer
        )
        buffer = kind(min(rows, batch_size + rows % batch_size), like.observation_space, like.action_space, like.device)
        buffer.full = True
        return Rollout(buffer)

    def values_and_returns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the critic's estimates and their targets, flat."""
        buffer = self.buffer
        if self.skipped is None:
            return buffer.values.ravel(), buffer.returns.ravel()
        kept = ~(self.skipped.T if buffer.generator_ready else self.skipped).ravel()
        return buffer.values.ravel()[kept], buffer.returns.ravel()[kept]

    def minibatches(self, n_epochs: int, batch_size: int, mean: float, std: float, pairs: bool) -> Iterator[Minibatch]:
        """Yield the minibatches of an update, with values and returns standardised by ``mean`` and ``std``."""
        buffer = self.buffer
        # Splitting one shuffled copy of a small rollout gives the same minibatches as SB3 draws, in less time.
        shapes = split_keys(buffer.obs_shape).values()
        is_small = is_stock(buffer) and all(len(shape) < 3 for shape in shapes)
        is_small = is_small and buffer.returns.size * sum(map(math.prod, shapes)) <= _MAX_COPY
        for data, *following in _samples(buffer, n_epochs, None if is_small else batch_size, self.skipped, pairs):
            values, returns = (data.old_values - mean) / std, (data.returns - mean) / std
            actions = as_scored(data.actions, buffer.action_space)
            columns = data.observations, actions, values, data.old_log_prob, data.advantages / std, returns, *following
            for rows in zip(*(_split(x, batch_size) for x in columns), strict=True) if is_small else [columns]:
                yield Minibatch(*rows)


def with_mirror_image(batch: Minibatch, actions: th.Tensor) -> Minibatch:
    """Append ``mirrored_obs`` and the mirrored ``actions``, and repeat the other columns for them."""
    obs = combine_keys(th.cat, [batch.obs, batch.mirrored_obs])
    same = (th.cat([x, x]) for x in (batch.old_values, batch.old_log_probs, batch.advantages, batch.returns))
    return Minibatch(obs, th.cat([batch.actions, actions]), *same)


def mirrored(mirror: Any, batch: Any, space: Any) -> Any:
    """Apply a mirror to stored rows, which it receives in the shape and dtype that it was checked with."""
    parts, spaces = split_keys(batch), split_keys(space)
    given = {key: x.reshape(x.shape[0], *spaces[key].shape).to(mirror_dtype(spaces[key])) for key, x in parts.items()}
    image = split_keys(mirror(join_keys(given)))
    return join_keys({key: image[key].reshape(x.shape).to(x.dtype) for key, x in parts.items()})
