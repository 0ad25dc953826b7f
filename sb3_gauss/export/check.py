"""Check that an exported file gives the same actions as ``predict``."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import rescale_box

from sb3_gauss.convert.probes import N_PROBES, TOLERANCE, action_range, policy_moments, probe_observations
from sb3_gauss.export.graph import PolicyGraph
from sb3_gauss.export.source import Source
from sb3_gauss.export.tracing import Arrays, Runner
from sb3_gauss.keys import join_keys
from sb3_gauss.policies.base import ConfiguredPolicy


def probe_inputs(source: Source, graph: PolicyGraph) -> Arrays:
    """Return a batch for each input of the graph."""
    moments = policy_moments(source.policy.statistics) if isinstance(source.policy, ConfiguredPolicy) else {}
    moments |= {key: value for key, value in source.moments.items() if key not in source.channels_last}
    inputs = list(probe_observations(source.raw_spaces(), moments).values())
    if graph.state_shape is not None:
        layers, width = graph.state_shape
        inputs += list(np.random.default_rng(0).uniform(-1, 1, (2, layers, N_PROBES, width)).astype(np.float32))
    return inputs


def check_file(run: Runner, source: Source, inputs: Arrays) -> None:
    """Raise unless the file gives what ``predict`` does, for the whole batch and for its first row alone."""
    n_keys = len(source.raw_spaces())
    first_row = [array[:1] for array in inputs[:n_keys]] + [array[:, :1].copy() for array in inputs[n_keys:]]
    for batch in (inputs, first_row):
        observation, state = _as_in_training(source, batch[:n_keys]), tuple(batch[n_keys:]) or None
        expected, next_state = source.original.predict(observation, state, deterministic=True)
        actions, *states = run(batch)
        _check_actions(actions, _as_executed(source, expected), source.action_space)
        for got, wanted in zip(states, next_state or (), strict=True):
            _check_close("LSTM state", got, wanted, 2 * np.abs(wanted).max().clip(min=1))


def _as_in_training(source: Source, arrays: Arrays) -> Any:
    """Preprocess raw observations as in training. This uses NumPy, to be independent of the graph under test."""
    parts = dict(zip(source.raw_spaces(), arrays, strict=True))
    for key in source.channels_last:
        parts[key] = np.moveaxis(parts[key], -1, 1)
    for normalization in source.normalizations:
        key, moments, clip = normalization.key, normalization.moments, normalization.clip
        if key in parts:
            standardized = (parts[key] - moments.mean) / np.sqrt(moments.var + normalization.epsilon)
            parts[key] = standardized.clip(-clip, clip).astype(np.float32)
    return join_keys(parts)


def _as_executed(source: Source, actions: np.ndarray) -> np.ndarray:
    """Pass the actions of ``predict`` through the function that Gymnasium's ``RescaleAction`` applies."""
    for rescaling in source.wrappers.rescalings:
        _, _, to_inner = rescale_box(rescaling.inner, rescaling.outer.low, rescaling.outer.high)
        actions = to_inner(actions).clip(rescaling.inner.low, rescaling.inner.high)
    return actions


def _check_actions(actions: np.ndarray, expected: np.ndarray, space: spaces.Space) -> None:
    if not np.isfinite(expected).all():
        raise ValueError("The policy's actions are not finite, so nothing was written. Export an earlier checkpoint.")
    if isinstance(space, spaces.Box):
        _check_close("action", actions, expected, action_range(space, expected))
        return
    wrong = (actions != expected).reshape(len(expected), -1).any(1).sum()
    allowed = 1 if len(expected) > 1 else 0  # a tie between two logits can fall either way
    if wrong > allowed:
        raise ValueError(_mismatch(f"action differs from predict's for {wrong} of {len(expected)} observations"))


def _check_close(name: str, got: np.ndarray, wanted: np.ndarray, width: np.ndarray) -> None:
    # On a Box such as [1000, 1001], neighbouring floats are further apart than the tolerance.
    allowed = np.maximum(TOLERANCE * width, np.spacing(np.abs(wanted).astype(np.float32)))
    error = np.abs(got.astype(np.float64) - wanted)
    if not (error <= allowed).all():
        worst = (error / np.where(width > 0, width, 1)).max()
        raise ValueError(_mismatch(f"{name} differs from predict's by {worst:.1e} of its range, over {TOLERANCE:g}"))


def _mismatch(how: str) -> str:
    return (
        f"The exported {how}, so nothing was written. Look for a custom part that draws random numbers, keeps a "
        "state or overrides predict, and for observations so large that float32 rounding shows."
    )
