"""Running observation statistics that live in the policy, so that they are saved, loaded and exported with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from sb3_gauss.keys import split_keys

EPSILON = 1e-8  # added to the variance
_FOLD_EVERY = 256  # batches
_MAX_UNFOLDED = 2**23  # numbers: 256 batches of float images would take gigabytes


@dataclass(frozen=True)
class NormalizerOptions:
    """The parsed ``normalize_observations``. The key None stands for an observation that is not a Dict."""

    keys: tuple[str | None, ...] = ()
    clip: float = 10.0
    frozen: bool = False


class Standardizer(nn.Module):
    """Standardises one Box. Observing and applying are apart: ``forward`` changes only at ``commit``."""

    table: th.Tensor  # the mean, 1 / std, what rounding the mean to float32 loses, and the limits of the clip

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.clip = clip
        self.running = RunningMeanStd(epsilon=0, shape=shape)  # no prior, which would swamp a small variance
        self._unfolded: list[np.ndarray] = []
        identity = (0.0, 1.0, 0.0, th.finfo().min, th.finfo().max)  # raw observations are not clipped
        self.register_buffer("table", th.stack([th.full(shape, value) for value in identity]))

    def observe(self, batch: np.ndarray) -> None:
        """Count a batch of observations."""
        self._unfolded.append(batch.astype(np.float64))
        waiting = len(self._unfolded)
        if waiting == _FOLD_EVERY or waiting * batch.size > _MAX_UNFOLDED:
            self._fold()

    def _fold(self) -> None:
        if self._unfolded:
            self.running.update(np.concatenate(self._unfolded))
            self._unfolded.clear()

    def commit(self) -> None:
        """Start to use all that has been observed."""
        self._fold()
        if self.running.count > 0:
            mean, inverse_std = self.running.mean, (self.running.var + EPSILON) ** -0.5
            offset, clip = (mean.astype(np.float32) - mean) * inverse_std, np.full_like(mean, self.clip)
            self.table.copy_(th.from_numpy(np.array([mean, inverse_std, offset, -clip, clip], dtype=np.float32)))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if (self.table[4] < th.finfo(self.table.dtype).max).all():  # in use: the option counts, not the saved clip
            self.table[3], self.table[4] = -self.clip, self.clip

    def get_extra_state(self) -> th.Tensor:
        running = self.running.copy()  # saving must not change where the batches are folded, and so the rounding
        if self._unfolded:
            running.update(np.concatenate(self._unfolded))
        return th.tensor(np.stack([running.mean, running.var, np.full_like(running.mean, running.count)]))

    def set_extra_state(self, state: th.Tensor) -> None:
        self.running.mean, self.running.var, count = state.cpu().numpy().copy()
        self.running.count = float(count.flat[0])
        self._unfolded.clear()

    def forward(self, x: th.Tensor) -> th.Tensor:
        mean, inverse_std, offset, low, high = self.table.unbind()
        return th.addcmul(offset, x - mean, inverse_std).clamp_(low, high)


class ObservationNormalizer(nn.Module):
    """One :class:`Standardizer` for each of the chosen keys. With no keys it does nothing."""

    def __init__(self, space: spaces.Space, options: NormalizerOptions) -> None:
        super().__init__()
        self.frozen = options.frozen
        boxes = split_keys(space)
        self.by_key = {key: Standardizer(boxes[key].shape, options.clip) for key in options.keys}
        self.parts = nn.ModuleList(self.by_key.values())  # a key need not be a valid module name

    def attach(self, extractor: nn.Module) -> None:
        """Normalise whatever ``extractor`` is called with. SB3 reaches it by several ways, and only this covers all."""
        if self.by_key:
            extractor.register_forward_pre_hook(self._before_extractor)

    def _before_extractor(self, extractor: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (self.forward(args[0]), *args[1:])

    def observe(self, observation: Any) -> None:
        """Count a batch of raw observations: an array, or a dict of them."""
        if not self.frozen:
            for key, part in self.by_key.items():
                part.observe(observation if key is None else observation[key])

    def commit(self) -> None:
        """Start to use all that has been observed."""
        if not self.frozen:
            for part in self.by_key.values():
                part.commit()

    def forward(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self.by_key[key].forward(x) if key in self.by_key else x for key, x in observation.items()}
        return self.by_key[None].forward(observation) if self.by_key else observation
