"""Behaviour cloning."""

from typing import Any

import numpy as np
from tqdm.auto import trange

from sb3_gauss.checks import check_int, check_number
from sb3_gauss.imitation.student import Episodes, Student, check_student, split_episodes
from sb3_gauss.replay.conforming import conform


def clone(
    model: Any,
    demonstrations: Any,
    epochs: int = 100,
    *,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    held_out: float = 0.1,
    progress_bar: bool = True,
) -> dict[str, float]:
    """Fit the normaliser and the actor to demonstrations. The next ``learn`` fits the critic before the actor moves.

    A std that you did not choose is lowered to 0.2, or to 0.1 for a Beta distribution, whose mean could not otherwise
    come near a bound. A squashed mean aims at 99% of the range, so that its tanh does not saturate.

    :param model: an algorithm of sb3-gauss, or one of SB3's with ``GaussPolicy`` or ``RecurrentGaussPolicy``
    :param demonstrations: a :class:`Demonstrations`, or the path of its file
    :param epochs: passes over the demonstrations
    :param batch_size: by default a fiftieth of the steps, from 16 to 256
    :param learning_rate: Adam's first rate, which falls to 0; by default 3e-3, or 1e-3 if the actor reads an image
    :param held_out: the share of the episodes that is not learned from, but at least one unless it is 0
    :param progress_bar: show the progress and the error
    :return: ``train_error`` and, if anything is held out, ``held_out_error``: the root mean square error in normalised
        units, or the share of discrete actions that are wrong
    """
    epochs = check_int("epochs", epochs)
    check_student("model", model)
    data = conform(demonstrations, model.policy)
    student = Student(model, len(data), batch_size, learning_rate)
    train, test = _hold_out(split_episodes(data), check_number("held_out", held_out, 0, 1))
    if (n_rows := sum(map(len, train))) < 2:
        raise ValueError(f"Only {n_rows} of the steps are left to learn from. Give more, or lower held_out.")
    watched = "held_out_error" if test else "train_error"
    student.observe(data.observations)
    with student.learning(), trange(epochs, desc="Cloning", unit="epoch", disable=not progress_bar) as bar:
        for epoch in bar:
            student.fit(data, train, n_rows, (epoch / epochs, (epoch + 1) / epochs))
            bar.set_postfix({watched: (error := student.error(data, test or train))}, refresh=False)
        return {"train_error": student.error(data, train), watched: error}


def _hold_out(episodes: Episodes, share: float) -> tuple[Episodes, Episodes]:
    """Split off random episodes; or the end of the only one. Random steps would be too like their neighbours."""
    if share == 0:
        return episodes, []
    if len(episodes) == 1:
        cut = len(episodes[0]) - max(round(share * len(episodes[0])), 1)
        return [episodes[0][:cut]], [episodes[0][cut:]]
    shuffled, count = [episodes[i] for i in np.random.permutation(len(episodes))], max(round(share * len(episodes)), 1)
    return shuffled[count:], shuffled[:count]
