"""Coloured exploration noise (Eberhard et al. 2023), which keeps its direction for longer than white noise does."""

import numpy as np

LENGTH = 1000  # steps of one sequence


def colored_sequences(color: float, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Return independent sequences, ``[LENGTH, *shape]``, of variance 1 whose power falls as ``frequency^-color``."""
    amplitudes = np.arange(LENGTH // 2 + 1).clip(min=1) ** (-color / 2)
    amplitudes[[0, -1]] *= np.sqrt(2)  # these two have no imaginary part
    variance = 4 * np.square(amplitudes[1:-1]).sum() + np.square(amplitudes[[0, -1]]).sum()
    draws = np.random.default_rng(seed).standard_normal((*shape, len(amplitudes), 2), np.float32)
    spectrum = draws.view(np.complex64)[..., 0] * (amplitudes / np.sqrt(variance)).astype(np.float32)
    return np.moveaxis(np.fft.irfft(spectrum, norm="forward"), -1, 0)


class ColoredNoise:
    """Hands out one value of a sequence at each step, for each environment and action dimension.

    :param state: the seed of the present sequences and how many of their values are used. It is plain data, which is
        saved with the model and changed in place
    """

    def __init__(self, state: list[int]) -> None:
        self._state = state
        self._made_for: object = None

    def restart(self) -> None:
        """Begin a new sequence at the next step."""
        self._state[1] = LENGTH

    def draw(self, color: float, shape: tuple[int, ...]) -> np.ndarray:
        """Return the next values."""
        if self._state[1] >= LENGTH:
            self._state[:] = int(np.random.randint(2**31 - 1)), 0
        seed, used = self._state
        if self._made_for != (color, shape, seed):
            self._sequences, self._made_for = colored_sequences(color, shape, seed), (color, shape, seed)
        self._state[1] += 1
        return np.ascontiguousarray(self._sequences[used])
