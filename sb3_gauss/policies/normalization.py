"""Decide when a policy's observation statistics take effect, and keep a trained policy acting as it did."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_gauss.finite import check_finite
from sb3_gauss.keys import as_numpy, n_rows
from sb3_gauss.networks.normalizer import Standardizations, Standardizer, can_compensate, compensate
from sb3_gauss.networks.statistics import ObservationStatistics
from sb3_gauss.policies.hand_over import NoHandOver

_EXTREME = 200.0  # newly initialised weights learn badly from raw observations above this size or below its inverse
_CANNOT_COMPENSATE = (
    "The policy has been trained, and its features extractor or first layers cannot be adjusted to new observation "
    "statistics. Call policy.fit_normalizer before any training or loading of weights"
)


@dataclass(frozen=True)
class Branch:
    """The actor or the critic of an on-policy policy, with the attributes that the normaliser expects of a network."""

    policy: nn.Module
    features_extractor: nn.Module
    input_layers: Callable[[], list[Any]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.policy, name)


class NormalizingPolicy(BasePolicy):
    """A policy that counts observations in ``statistics``, and hands the result to the normalisers of its networks."""

    statistics: ObservationStatistics
    hand_over: NoHandOver = NoHandOver()

    def _note_initial_weights(self) -> None:
        """Call this once the networks are built. Users train them in ways that only the weights can show."""
        self.initial_weight_sums = nn.Buffer(self._weight_sums())
        self.pretrained = nn.Buffer(th.zeros(()))  # 1 if it had been trained before its first step in an environment

    @property
    def device(self) -> th.device:
        """The device of the policy's tensors. SB3 would search the modules for a parameter at each prediction."""
        try:
            return self.pretrained.device
        except AttributeError:  # it is still being built
            return super().device

    def normalized_networks(self) -> list[Any]:
        """Return the modules that have a ``normalizer``, a ``features_extractor`` and ``input_layers``."""
        raise NotImplementedError

    def _weight_sums(self) -> th.Tensor:
        def total(network: nn.Module) -> float:
            matrices = [parameter.detach().cpu() for parameter in network.parameters() if parameter.dim() > 1]
            return sum(matrix.abs().sum(dtype=th.float64).item() for matrix in matrices)

        return th.tensor([total(network) for network in self.normalized_networks()], device=self.device)

    def _trained_networks(self) -> list[Any]:
        """Return the networks whose weights have changed since they were built, by whatever means."""
        initial = self.initial_weight_sums  # -1 once a change has been seen, and 0 where it is yet to be measured
        if (initial >= 0).any():
            sums = self._weight_sums()[: len(initial)]
            initial.copy_(th.where((initial == 0) | (initial == sums), sums, -1))
        return [network for network, changed in zip(self.normalized_networks(), initial < 0, strict=False) if changed]

    def is_trained(self) -> bool:
        """Tell whether any weights have changed since the policy was built."""
        return bool(self._trained_networks())

    def _use_statistics(self, preserved: list[Any]) -> None:
        """Give all networks the present statistics, and adjust the first layers of those in ``preserved``."""
        new = self.statistics.standardizations()
        if preserved:
            new = preserved[0].normalizer.keeping_scales(new)
        for network in preserved:
            self._compensate(network, new)
        for network in self.normalized_networks():
            network.normalizer.use(new)
        self.statistics.mark_used()

    def _compensate(self, network: Any, new: Standardizations) -> None:
        compensate(network, new)

    def note_first_step(self) -> None:
        """Record whether the policy was trained before its first step, so that new statistics do not undo that."""
        self.pretrained.fill_(self.is_trained())

    def observe(self, observations: Any, neighbours: Any = None) -> None:
        """Count a batch of raw observations. The policy acts as before until :meth:`commit_statistics`.

        :param neighbours: for each, the one a step before or after it, which shows how much of each input persists
        """
        if not self.statistics.frozen:
            self.statistics.observe(observations, neighbours)

    def commit_statistics(self) -> None:
        """Normalise by all that has been observed, if enough of that is new.

        If the policy has been trained, its first layers are adjusted to the first statistics, so that it acts as
        before. If it was trained before its first step in an environment, they are adjusted to all later ones too.
        """
        if not self.statistics.has_news:
            return
        first = not all(network.normalizer.active for network in self.normalized_networks())
        preserved = self._trained_networks() if first or self.pretrained > 0.5 else []
        if all(map(can_compensate, preserved)):
            self._use_statistics(preserved)
            if first and preserved:
                self._warn_of_extreme_units()
        elif first:
            warnings.warn(f"{_CANNOT_COMPENSATE}. For now, its observations are left as they are.", stacklevel=2)
            self.statistics.frozen = True
        elif not self.hand_over.cloned:  # a clone that cannot be adjusted keeps the statistics that it was fitted under
            self._use_statistics([])

    @contextmanager
    def as_in_update(self) -> Iterator[None]:
        """Take the branches that an update will take, for compiling it early: train mode, and a normaliser in use."""
        parts = [module for module in self.modules() if isinstance(module, Standardizer)]
        was_active, modes = [part.active for part in parts], {module: module.training for module in self.modules()}
        self._enter_train_mode()
        for part in parts:
            part.active |= not self.statistics.frozen
        try:
            yield
        finally:
            for part, active in zip(parts, was_active, strict=True):
                part.active = active
            for module, mode in modes.items():
                module.training = mode

    def _enter_train_mode(self) -> None:
        raise NotImplementedError

    def _warn_of_extreme_units(self) -> None:
        found = self.statistics.standardizations().values()
        sizes = [np.hypot(part.centre, part.scale * part.varies).max() for part in found]
        if not all(size == 0 or 1 / _EXTREME < size < _EXTREME for size in sizes):
            warnings.warn(
                "The policy's weights changed before it had observation statistics, so it goes on acting as it does on "
                "raw observations, whose size is far from 1. If you only initialised or replaced layers, that slows "
                "learning: call policy.fit_normalizer first.",
                stacklevel=2,
            )

    def fit_normalizer(self, observations: Any) -> None:
        """Set the observation statistics from data. A policy that has been trained goes on acting as it did.

        A policy counts as trained once its weights have changed in any way, so call this before an initialisation of
        your own. Its first layers are adjusted to the new statistics. That is impossible, and so refused, behind a
        features extractor or ``mlp_extractor`` of your own, under ``spectral_norm``, and under weight norm without
        batch norm.

        :param observations: a batch, as for ``predict``. Later training adds to the statistics unless they are frozen
        """
        if not self.statistics.width:
            raise ValueError("This policy normalises no observations. Check normalize_observations and the space.")
        batch = as_numpy(super().obs_to_tensor(observations)[0])
        check_finite("observation", batch, rows="row")
        if n_rows(batch) < 2:
            raise ValueError("fit_normalizer needs a batch of at least two observations, one in each row.")
        trained = self._trained_networks()
        if not all(map(can_compensate, trained)):
            raise ValueError(f"{_CANNOT_COMPENSATE}.")
        self.statistics.clear()
        self.statistics.observe(batch)
        self._use_statistics(trained)
