"""Which runs may be pooled: the seeds of an arm need the same config and the same defaults, and all arms one test."""

from collections.abc import Sequence

from sb3_gauss.compare.defaults import changed_defaults, in_effect
from sb3_gauss.compare.folder import Folder, Record
from sb3_gauss.compare.setup import EVALUATION_KEYS, Setup
from sb3_gauss.zoo.config.fingerprint import differences
from sb3_gauss.zoo.config.values import without

_SHARED_BY_ARMS = ("steps", *EVALUATION_KEYS)


def check_config(folder: Folder, setup: Setup) -> None:
    """Refuse a config that cannot be compared with the finished runs on its environment."""
    rivals = [run for arm in folder.seeds for run in folder.finished(arm, setup.env)]
    if not rivals:
        return
    config = setup.config
    # Even a new arm must have the same number of steps and the same evaluation as the others.
    shared = {name: value for name, value in rivals[0]["config"].items() if name in _SHARED_BY_ARMS}
    fair = without(config, _SHARED_BY_ARMS) | shared
    earlier = [run["config"] for run in folder.finished(setup.arm, setup.env)] or [fair]
    changes = differences(*((old, config) for old in earlier))
    if not changes:
        return
    cure = "Use a new folder."
    if config == fair:
        cure = "Undo the change, give the arm a new name, leave it out with --arms, or use a new folder."
    raise ValueError(f"Arm {setup.arm!r} on {setup.env} differs from the runs in {folder.path}: {changes}. {cure}")


def check_same_code(folder: Folder, setup: Setup) -> None:
    """Refuse to add to an arm whose finished runs, on any environment, were trained otherwise than a new one is."""
    for env in folder.seeds[setup.arm]:
        for run in folder.finished(setup.arm, env):
            reason = _changed_code(run, setup)
            if reason:
                raise ValueError(
                    f"Arm {setup.arm!r} can take no more runs, because they could not be pooled with "
                    f"{folder.record_file((setup.arm, env, run['seed']))}: {reason}. "
                    "Give the arm a new name, or remove its files from runs/."
                )


def _changed_code(run: Record, setup: Setup) -> str:
    """Describe why ``setup`` would not train as a finished run of its arm did, or return an empty string."""
    changes = changed_defaults(run["defaults"], in_effect(setup.defaults, run["config"].get("hyperparams", {})))
    if changes:
        return f"its defaults may have changed ({changes})"
    if run["version"] < 3 and setup.defaults:
        return "an earlier release recorded only some of its defaults"
    if run["env"] == setup.env and run["config"] != setup.config:  # check_config has compared all that was recorded
        return "a function in its config was recorded without a hash of its text"
    if fell_below_zero(run):
        return "its linear schedule ended below 0"
    return ""


def trained_alike(run: Record, setup: Setup) -> bool:
    """Tell whether an earlier attempt trained with the settings of ``setup``. Its evaluation may differ."""
    if changed_defaults(run["defaults"], in_effect(setup.defaults, setup.hyperparams)):
        return False
    return without(run["config"], EVALUATION_KEYS) == without(setup.config, EVALUATION_KEYS)


def mixed_defaults(runs: Sequence[Record]) -> dict[int, str]:
    """Return, by seed, how the defaults of an arm's runs differ from the first one's. A copied record may."""
    changes = {run["seed"]: changed_defaults(runs[0]["defaults"], run["defaults"]) for run in runs}
    return {seed: change for seed, change in changes.items() if change}


def fell_below_zero(run: Record) -> bool:
    """Tell whether a finished run had a linear schedule that ended below 0, as was possible before format 3."""
    settings = map(str, run["config"].get("hyperparams", {}).values())
    linear = any(value.startswith("lin_") or "SimpleLinearSchedule" in value for value in settings)
    return linear and run["version"] < 3 and run["steps"] > run["config"]["steps"]
