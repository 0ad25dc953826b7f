"""Write the best trial of a search as a config that ``train -conf`` takes."""

import sys
from dataclasses import dataclass
from pathlib import Path

import optuna
import yaml

from sb3_gauss.storage.files import atomic_path
from sb3_gauss.zoo.config.values import Config, as_mapping, without
from sb3_gauss.zoo.trials import Changes, class_name, with_changes

_PYTHON = """\
from sb3_gauss.zoo.config import load_entry
from sb3_gauss.zoo.trials import with_changes

flags = {flags!r}
entry, _ = load_entry({origin.algo!r}, {origin.env!r}, {origin.conf!r}, flags)
hyperparams = {{{origin.env!r}: with_changes(entry | flags, {changes!r})}}
"""


@dataclass(frozen=True)
class Origin:
    """What a search began with."""

    algo: str
    env: str
    conf: str | None  # with these three, ``load_entry`` finds the entry
    flags: Config
    config: Config  # the entry with the flags


def write_best(folder: Path, trial: optuna.trial.FrozenTrial, changes: Changes, origin: Origin) -> Path:
    """Write ``best_trial.yml``. For a config with Python objects, write ``best_trial.py``, which reads the original."""
    entry = _named(with_changes(without(origin.config, ["search"]), changes))
    if _is_plain(entry):
        path = folder / "best_trial.yml"
        text = yaml.safe_dump({origin.env: entry}, sort_keys=False, default_flow_style=None)
    else:
        flags = _named(origin.flags)
        objects = [key for key in flags if not _is_plain(flags[key])]
        if objects:
            print(f"The best trial's config lacks -params {', '.join(objects)}. Pass that again.", file=sys.stderr)
        path = folder / "best_trial.py"
        text = _PYTHON.format(origin=origin, flags=without(flags, objects), changes=changes)
    header = f"# Trial {trial.number} of {origin.algo}, the best of its search: it scored {trial.value:.6g}.\n"
    with atomic_path(path) as temporary:
        temporary.write_text(header + text, encoding="utf-8")
    return path


def _named(entry: Config) -> Config:
    """Return ``entry`` with names in place of the classes that a config can name."""
    if not entry.get("policy_kwargs"):
        return entry
    options = as_mapping("policy_kwargs", entry["policy_kwargs"])
    for key, value in options.items():
        if isinstance(value, type) and key.endswith(("activation_fn", "_class")) and "<" not in class_name(value):
            options[key] = class_name(value)
    return entry | {"policy_kwargs": options}


def _is_plain(value: object) -> bool:
    try:
        yaml.safe_dump(value)
    except yaml.YAMLError:
        return False
    return True
