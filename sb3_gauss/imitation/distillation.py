"""Distillation on the student's own states, as in DAgger."""

import math
from contextlib import ExitStack
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sb3_gauss.checks import check_int
from sb3_gauss.imitation.acting import Agent, Step, as_rows, raw_env, run
from sb3_gauss.imitation.student import Student, check_student, split_episodes
from sb3_gauss.keys import map_keys
from sb3_gauss.replay.conforming import conform
from sb3_gauss.storage.transitions import Transitions

_MAX_ROUNDS, _MIN_ROUND = 20, 100  # rounds of acting and fitting, and the steps in each


def distill(
    student: Any,
    teacher: Any,
    total_timesteps: int,
    *,
    epochs: int = 100,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    progress_bar: bool = True,
) -> dict[str, float]:
    """Let the student act in its environment, and learn the teacher's action in each state that it reaches.

    Acting and fitting alternate in up to 20 rounds, and each fit draws on all steps so far. The student is left as by
    :func:`clone`.

    :param student: a model that :func:`clone` takes, with an environment. It reads only its ``actor_keys``
    :param teacher: a model, or a function from one observation to one action. It is given the whole observation
    :param total_timesteps: the student's steps, rounded up to a multiple of its environments. They are kept in memory,
        and do not count in ``num_timesteps``
    :param epochs: how often a step is learned from, on average
    :param batch_size: as for :func:`clone`
    :param learning_rate: as for :func:`clone`
    :param progress_bar: show the progress and the error
    :return: ``train_error`` as from :func:`clone`, and ``held_out_error``, which is that on the steps of the last
        round before they were learned from
    """
    total_timesteps, epochs = check_int("total_timesteps", total_timesteps, 2), check_int("epochs", epochs)
    check_student("student", student)
    learner = Student(student, total_timesteps, batch_size, learning_rate)
    if student.env is None:
        raise ValueError("The student has no environment to act in. Pass env to load, or call set_env.")
    env, _ = raw_env(student.env)
    source = run(env, Agent("student", student, deterministic=False), Agent("teacher", teacher, deterministic=True))
    length = math.ceil(total_timesteps / env.num_envs)
    n_rounds = min(max(total_timesteps // _MIN_ROUND, 1), _MAX_ROUNDS, length)
    student.set_env(student.env)  # so that the next learn() starts from a reset

    steps: list[Step] = []
    with ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=length * env.num_envs, desc="Distilling", disable=not progress_bar))
        for index, count in enumerate(map(len, np.array_split(range(length), n_rounds))):
            steps += [step | dict(round=np.full(env.num_envs, index)) for step in islice(source, count)]
            rows = as_rows(steps)
            new = rows.pop("round") == index
            data = conform(Transitions(**rows), student.policy)
            learner.observe(map_keys(itemgetter(new), data.observations))
            if index == 0:  # only now is the teacher known to fit
                stack.enter_context(learner.learning())
            episodes = split_episodes(data)
            error = learner.error(data, episodes, counted=new)
            learner.fit(data, episodes, epochs * new.sum(), (index / n_rounds, (index + 1) / n_rounds))
            bar.set_postfix(held_out_error=error, refresh=False)
            bar.update(count * env.num_envs)
        return {"train_error": learner.error(data, episodes), "held_out_error": error}
