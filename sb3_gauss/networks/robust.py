"""A mean and a std that neither a few outliers nor a sensor's code for "no reading" can spoil."""

import numpy as np

_FAR = 50.0  # times the lower quartile of the distances from the median, which for normal data is 16 std
_NEVER_FAR = 10.0  # a network copes with raw values this far apart, so they cannot hide the others
_REACH = 3.0  # times the 95th percentile of those distances, which for normal data is 6 std
_RARE, _COMMON = 0.025, 0.1  # the most that outliers may make up, and the least that a mode needs to be the centre


def _quantile(values: np.ndarray, counted: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Return quantiles of the counted values in each row, a column per share. They are infinite if none counts."""
    ordered = np.sort(np.where(counted, values, np.inf), axis=1)
    last = np.maximum(counted.sum(axis=1, keepdims=True) - 1, 0)
    return np.take_along_axis(ordered, (share * last).astype(int), axis=1)


def _thin_out_repeats(ordered: np.ndarray) -> np.ndarray:
    """Return a mask of sorted rows that counts a value with n copies sqrt(n) times."""
    position = np.arange(ordered.shape[1])
    is_new = np.diff(ordered, axis=1, prepend=-np.inf) > 0
    earlier_copies = position - np.maximum.accumulate(is_new * position, axis=1)
    is_square = np.sqrt(position + 1) % 1 == 0
    return is_square[earlier_copies]


def mean_and_std(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the std of each column of ``sample``. For well-behaved data, they are the usual ones.

    - Copies of one value, such as a code or the 0 of a contact sensor, count little towards the median and the std.
    - Values that are far from the bulk are left out, however many they are.
    - Of the others, the few that stand out are clipped.
    - If what was left out or clipped is common and varies, it is a second mode, such as the force in a contact. The
      first may then be only noise, so it is not amplified. A far wider second one that is nearer 0 is the centre.
    """
    values = np.sort(np.ascontiguousarray(sample.T, dtype=np.float64), axis=1)
    counted = _thin_out_repeats(values)
    median = _quantile(values, counted, 0.5)
    offsets = values - median
    distances = abs(offsets)
    differs = counted & (distances > 0)

    near = distances <= np.maximum(_FAR * _quantile(distances, differs, 0.25), _NEVER_FAR)
    reach = _REACH * _quantile(distances, differs & near, 0.95)
    clipped = offsets.clip(-reach, reach)
    mean = clipped.mean(axis=1, where=near, keepdims=True)
    std = np.sqrt(np.square(clipped - mean).mean(axis=1, where=near & counted))

    unique = (np.diff(values, axis=1, prepend=-np.inf) > 0) & (np.diff(values, axis=1, append=np.inf) > 0)
    common = np.quantile(distances * unique, 1 - _RARE, axis=1, keepdims=True)
    overall_std = (offsets * unique).clip(-common, common).std(axis=1)
    far, centre = unique & ~near, (median + mean).ravel()
    low, other, high = _quantile(values, far, np.array([0.25, 0.5, 0.75])).clip(max=1e300).T
    is_signal = (far.mean(axis=1) > _COMMON) & (high - low > 10 * std)
    centre = np.where(is_signal & (abs(other) < abs(centre)), other, centre)
    return centre, np.where(overall_std > 2 * std, np.maximum(std, np.minimum(overall_std, 1)), std)
