"""Write the best trial of a search as a config that ``train -conf`` takes."""

import sys
from pathlib import Path
from typing import Any

import optuna
import yaml

from sb3_gauss.storage.files import atomic_path
from sb3_gauss.zoo.config import as_mapping
from sb3_gauss.zoo.fingerprint import without
from sb3_gauss.zoo.trials import Changes, class_name, with_changes

_PYTHON = """\
from sb3_gauss.zoo.config import load_entry
from sb3_gauss.zoo.trials import with_changes

entry, _ = load_entry({algo!r}, {env!r}, {conf!r})
hyperparams = {{{env!r}: with_changes(entry | {flags!r}, {changes!r})}}
"""


def write_best(
    stem: Path,
    trial: optuna.trial.FrozenTrial,
    changes: Changes,
    config: dict[str, Any],
    flags: dict[str, Any],
    **source: Any,
) -> Path:
    """Write ``stem.yml``. If ``config`` holds Python objects, write ``stem.py``, which reads them from their source.

    :param config: what the search began with, including the ``flags``
    :param source: ``algo``, ``env`` and ``conf``, by which its entry is found
    """
    entry = _named(with_changes(without(config, ["search"]), changes))
    if _is_plain(entry):
        suffix, text = ".yml", yaml.safe_dump({source["env"]: entry}, sort_keys=False, default_flow_style=None)
    else:
        flags = _named(flags)
        if objects := [key for key in flags if not _is_plain(flags[key])]:
            print(f"The best trial's config lacks -params {', '.join(objects)}. Pass that again.", file=sys.stderr)
        suffix, text = ".py", _PYTHON.format(flags=without(flags, objects), changes=changes, **source)
    path = stem.with_name(stem.name + suffix)
    with atomic_path(path) as temporary:
        header = f"# Trial {trial.number} of {source['algo']}, the best of its search: it scored {trial.value:.6g}.\n"
        temporary.write_text(header + text, encoding="utf-8")
    return path


def _named(entry: dict[str, Any]) -> dict[str, Any]:
    """Return ``entry`` with names in place of the classes that a config can name."""
    if not entry.get("policy_kwargs"):
        return entry
    options = as_mapping("policy_kwargs", entry["policy_kwargs"])
    for key, value in options.items():
        if isinstance(value, type) and key.endswith(("activation_fn", "_class")) and "<" not in class_name(value):
            options[key] = class_name(value)
    return entry | {"policy_kwargs": options}


def _is_plain(value: Any) -> bool:
    try:
        yaml.safe_dump(value)
    except yaml.YAMLError:
        return False
    return True
