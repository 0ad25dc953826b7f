"""Stop at a NaN or an infinity before it reaches the weights, and say where it came from."""

import math
from typing import Any

import numpy as np
import torch as th

FLOAT32_MAX = float(np.finfo(np.float32).max)


class NonFiniteError(ValueError):
    """A NaN or an infinity reached training. The weights are still finite and fit to save.

    It is a ``ValueError`` so that the RL Zoo prunes the Optuna trial and goes on with the search.
    """


def fits_float32(x: np.ndarray) -> bool:
    """Tell whether every element is finite, also once it is rounded to float32."""
    if x.dtype.kind != "f" or float(np.vdot(x, x)) <= FLOAT32_MAX:  # the quickest test, which nearly all steps pass
        return True
    return float(np.maximum.reduce(abs(x), None)) <= FLOAT32_MAX


def check_finite(
    field: str, batch: Any, step: int | None = None, first_env: int | None = 0, rows: str = "environment"
) -> None:
    """Raise :class:`NonFiniteError` unless a batch (an array or a dict of them, a row per environment) is finite.

    ``first_env`` is the number of the first row, or None if that is not known. ``rows`` says what the rows are.
    """
    if isinstance(batch, dict):
        for key, value in batch.items():
            check_finite(f"{field}[{key!r}]", value, step, first_env, rows)
    elif not fits_float32(batch):
        index = tuple(int(i) for i in np.argwhere(~(np.abs(batch, dtype=np.float64) <= FLOAT32_MAX))[0])
        element = f" at index {list(index[1:])}" if index[1:] else ""
        where = "" if first_env is None else f" of {rows} {first_env + index[0]}"
        when = "" if step is None else f" at step {step}"
        raise NonFiniteError(
            f"The {field}{where}{when} is not finite in float32: it has "
            f"{batch[index]}{element}. The weights are untouched. Fix the environment; VecCheckNan helps to find why."
        )


def check_transition(observation: Any, reward: np.ndarray | None, step: int, normalize: Any = None) -> None:
    """Raise :class:`NonFiniteError` unless what a ``VecEnv`` returned is finite. A reset has no ``reward``."""
    if normalize is not None:
        # One NaN spoils VecNormalize's output for every environment. Only the raw values show whose it was.
        check_transition(normalize.old_obs, None if reward is None else normalize.old_reward, step)
    check_finite("observation", observation, step)
    if reward is not None:
        check_finite("reward", reward, step)


def has_finite_weights(module: th.nn.Module) -> bool:
    """Tell whether every parameter of ``module`` is finite."""
    return all(parameter.isfinite().all() for parameter in module.parameters())


def gradient_norm(gradients: list[th.Tensor]) -> th.Tensor:
    """Return the joint norm of all gradients.

    It is finite only if the gradients and their squares are finite. The squares matter because Adam stores them.
    """
    return th.linalg.vector_norm(th.cat([gradient.ravel() for gradient in gradients]))


def check_gradients(gradients: list[th.Tensor]) -> None:
    """Raise :class:`NonFiniteError` unless the gradients are finite."""
    if gradients and not math.isfinite(gradient_norm(gradients).item()):
        raise NonFiniteError(
            "The gradient is not finite, so the update was not applied and the weights are fit to save. "
            "The usual cause is a NaN, infinite or huge reward (VecCheckNan finds it); "
            "otherwise lower the learning rate."
        )
