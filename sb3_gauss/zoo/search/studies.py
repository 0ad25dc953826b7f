"""Read the trials of a stored Optuna study."""

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER

from sb3_gauss.zoo.trials import Changes, flatten, named

CHANGES = "hyperparams"  # the attribute of a trial that holds its changes to the config


def load_study(storage: str, name: str | None) -> optuna.Study:
    """Open a study in the Zoo's ``--storage``, which is a journal file or the URL of a database."""
    journal = JournalStorage(JournalFileBackend(storage)) if storage.endswith(".log") else None
    try:
        return optuna.load_study(study_name=name, storage=journal or storage)
    except KeyError:
        raise ValueError(f"{storage} has no study named {name!r}. Check --storage and --study-name.") from None


def stored_changes(study: optuna.Study, number: int, algo: str) -> Changes:
    """Return the changes that trial ``number`` made to the config."""
    trials = study.trials
    if not 0 <= number < len(trials):
        raise ValueError(f"The study {study.study_name!r} has no trial {number}. Use one below {len(trials)}.")
    if CHANGES in trials[number].user_attrs:
        return trials[number].user_attrs[CHANGES]
    try:  # the plain Zoo stores only the parameters of the whole built-in space
        return named(flatten(HYPERPARAMS_CONVERTER[algo](trials[number].params)))
    except KeyError:
        raise ValueError(f"Trial {number} has no valid settings for {algo}. Use another.") from None
