"""Keep a crowd of noisy inputs from drowning the useful ones.

Standardising gives each input a variance of 1, so 80 noisy force sensors outweigh 20 joint angles. What sets the two
apart is that the state of a body changes smoothly, while noise is new at every step. But so is a random target, and
observations alone cannot tell that from noise. A few such inputs drown nothing, so only a crowd is turned down.
"""

import numpy as np

_REACH = 3.0  # standardised values are clipped here, so that a sensor's dropouts do not make it look like noise
_LASTING = 0.7  # the persistence from which an input has its full weight
_FEW = 8.0  # up to this many fleeting inputs have it too
_LIGHTEST = 0.1  # a network can still learn to use an input of this weight


def persistence(values: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return each column's correlation between standardised ``values`` and those one step away. A constant has 1."""
    values, neighbours = values.clip(-_REACH, _REACH), neighbours.clip(-_REACH, _REACH)
    change, variance = np.square(values - neighbours).mean(0), values.var(0) + neighbours.var(0)
    return 1 - np.divide(change, variance, out=np.zeros_like(change), where=variance > 0)


def input_weights(persistences: np.ndarray) -> np.ndarray:
    """Return the factors on standardised inputs that have these persistences. The largest factor is 1."""
    own = (persistences / _LASTING).clip(0, 1)
    n_fleeting = (1 - own).sum()
    weights = own.clip(min=max(_FEW / max(n_fleeting, _FEW), _LIGHTEST))
    return weights / weights.max(initial=_LIGHTEST)
