"""Find the hyperparameters of an algorithm on an environment."""

import runpy
import sys
from collections.abc import Mapping
from pathlib import Path

import rl_zoo3
from rl_zoo3 import ALGOS, exp_manager

from sb3_gauss import OffPolicyActorCritic
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.zoo.config.limits import check_size
from sb3_gauss.zoo.config.task import off_policy_settings
from sb3_gauss.zoo.config.values import Config
from sb3_gauss.zoo.config.yaml_file import read_yaml
from sb3_gauss.zoo.environments import import_packages

_PACKAGE = Path(__file__).parents[2]
ZOO_FOLDER = Path(rl_zoo3.__file__).parent / "hyperparams"
# In a wheel, our YAMLs are inside the package. In a checkout, they are beside it.
OUR_FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
NO_ENTRY = "constructor defaults"


def shipped_name(algo: str) -> str | None:
    """Return the name of the YAML to use for ``algo``, or None if there is none.

    An algorithm without its own YAML uses that of its nearest base class, provided that it takes all arguments of that
    class.
    """
    shipped = [name for name in ALGOS if any((folder / f"{name}.yml").exists() for folder in (ZOO_FOLDER, OUR_FOLDER))]
    if algo in shipped or algo not in ALGOS:
        return algo
    name = next((name for base in ALGOS[algo].__mro__ for name in shipped if ALGOS[name] is base), None)
    return name if name and accepted_arguments(ALGOS[name]).keys() <= accepted_arguments(ALGOS[algo]).keys() else None


def load_entry(algo: str, env_id: str, conf: str | None = None, given: Config | None = None) -> tuple[Config, str]:
    """Return the entry for ``env_id`` in ``conf``, or else in the algorithm's own YAML, and say where it is from.

    An off-policy algorithm with the shipped ``default``, or with no YAML, is fitted to the task. ``given`` is what the
    caller will set on top of the entry, which may change the task.
    """
    entries: Mapping[str, Config]
    if conf is None:
        shipped = shipped_name(algo)
        if shipped is None:
            return {"n_timesteps": 1_000_000} | _task_settings(algo, env_id, given), NO_ENTRY
        file = f"{shipped}.yml"
        owner, folder = ("rl_zoo3", ZOO_FOLDER) if (ZOO_FOLDER / file).exists() else ("sb3_gauss", OUR_FOLDER)
        entries, source = read_yaml(folder / file), f"{owner}/{file}"
    else:
        entries, source = _read_conf(conf), Path(conf).name

    names = [env_id]
    if env_id.endswith("-v5") and "gymnasium.envs.mujoco" in exp_manager.ExperimentManager.entry_point(env_id):
        names.append(env_id.removesuffix("5") + "4")  # the Zoo has tuned only the v4 tasks
    names.append("atari" if exp_manager.ExperimentManager.is_atari(env_id) else "default")
    name = next((name for name in names if name in entries), None)
    if name is None:
        raise ValueError(f"{source} has no entry for {env_id} and no {names[-1]!r} entry. It has: {list(entries)}.")
    if not isinstance(entries[name], Mapping):
        raise ValueError(f"The entry {name!r} of {source} is not a mapping. Indent its 'key: value' lines under it.")
    check_size(source, entries[name])
    entry = dict(entries[name])
    if conf is None and name == "default":
        entry |= _task_settings(algo, env_id, given)
    return entry, f"{source}: {name}"


def _task_settings(algo: str, env_id: str, given: Config | None) -> Config:
    """Return the settings that follow from the task, if ``algo`` derives from our off-policy base and takes them."""
    if not issubclass(ALGOS.get(algo, object), OffPolicyActorCritic):
        return {}
    settings = off_policy_settings(algo, env_id, given or {})
    return settings if settings.keys() <= accepted_arguments(ALGOS[algo]).keys() else {}


def _read_conf(conf: str) -> Mapping[str, Config]:
    """Read any of the three forms that the Zoo's ``-conf`` takes: YAML file, Python file, module."""
    if conf.lower().endswith((".yml", ".yaml")):
        return read_yaml(Path(conf))
    if conf.endswith(".py"):
        entries = runpy.run_path(conf).get("hyperparams")
    else:
        import_packages([conf])
        entries = getattr(sys.modules[conf], "hyperparams", None)
    if not isinstance(entries, Mapping):
        raise ValueError(f"{conf} must define a dict named 'hyperparams', with one entry per environment.")
    return entries
