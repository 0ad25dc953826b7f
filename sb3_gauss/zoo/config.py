"""Find the hyperparameters of an algorithm on an environment, and merge overrides into them."""

import importlib
import os
import runpy
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3 import ALGOS, exp_manager
from stable_baselines3.common.preprocessing import is_image_space

from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import suggest
from sb3_gauss.zoo.limits import check_size
from sb3_gauss.zoo.vector_only import add_entry_point
from sb3_gauss.zoo.yaml_file import read_yaml

_PACKAGE = Path(__file__).parent.parent
ZOO_FOLDER = Path(rl_zoo3.__file__).parent / "hyperparams"
# In a wheel, our YAMLs are inside the package. In a checkout, they are beside it.
OUR_FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
NO_ENTRY = "constructor defaults"


def import_packages(names: Iterable[str]) -> None:
    """Import the modules that register a user's environments. Those in the working directory count too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # `python -m rl_zoo3.train` has this path, but a console script does not
    for name in names:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise ImportError(f"Cannot import {name!r}: {error}. Install it, or put it on PYTHONPATH.") from None


def check_env(env_id: str) -> None:
    """Refuse an id that Gymnasium does not know. Give an entry point to one that has only a ``vector_entry_point``."""
    if env_id not in gym.registry:
        hint = suggest(env_id, gym.registry)
        hint = f"{hint} " if hint.endswith("?") else ""  # the whole registry is too long to list
        raise ValueError(
            f"The environment {env_id!r} is not registered. {hint}"
            "If it is your own, name the module that registers it with --gym-packages."
        )
    add_entry_point(env_id)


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


def default_policy(algo: str, env_id: str, hyperparams: Mapping[str, Any]) -> str:
    """Return the algorithm's name for the kind of policy that fits the environment's observations."""
    with gym.make(env_id, **as_mapping("env_kwargs", hyperparams.get("env_kwargs"))) as env:
        space = env.observation_space
    kind = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    return next((alias for alias in ALGOS[algo].policy_aliases if alias.startswith(kind)), "MlpPolicy")


def load_entry(algo: str, env_id: str, conf: str | None = None) -> tuple[dict[str, Any], str]:
    """Return the entry for ``env_id`` in ``conf``, or else in the algorithm's own YAML, and say where it is from."""
    entries: Mapping[str, Any]
    if conf is None:
        if (shipped := shipped_name(algo)) is None:
            return {"n_timesteps": 1_000_000}, NO_ENTRY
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
    return dict(entries[name]), f"{source}: {name}"


def _read_conf(conf: str) -> Mapping[str, Any]:
    """Read any of the three forms that the Zoo's ``-conf`` takes: YAML file, Python file, module."""
    if conf.lower().endswith((".yml", ".yaml")):
        return read_yaml(Path(conf))
    if conf.endswith(".py"):
        names = runpy.run_path(conf)
    else:
        import_packages([conf])
        names = vars(sys.modules[conf])
    if not isinstance(names.get("hyperparams"), Mapping):
        raise ValueError(f"{conf} must define a dict named 'hyperparams', with one entry per environment.")
    return names["hyperparams"]


def evaluate(name: str, value: Any) -> Any:
    """Return the value of a Python expression such as ``"dict(activation_fn=nn.ReLU)"``, with the Zoo's names."""
    if not isinstance(value, str):
        return value
    try:
        result = run_expression(value, exp_manager)
    except Exception as error:
        raise ValueError(f"{name}={value!r} is not a valid Python expression: {error}.") from None
    check_size(name, result)
    return result


def run_expression(text: str, module: ModuleType) -> Any:
    """Evaluate ``text`` with the names of ``module``. A lambda in it keeps the text, as the name of its file."""
    return eval(compile(text.strip(), f"<{text.strip()}>", "eval"), dict(module.__dict__))


def as_number(value: Any) -> Any:
    """Return a number that was written in quotes as a float, and anything else as it is."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def as_mapping(name: str, value: Any) -> dict[str, Any]:
    """Return a copy of keyword arguments that were given as a mapping, as an expression, or not at all."""
    mapping = evaluate(name, value)
    if mapping is not None and not isinstance(mapping, Mapping):
        raise ValueError(f"{name}={value!r} is not valid. Use a mapping, or a string such as 'dict(key=value)'.")
    return dict(mapping or {})


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``base`` updated with ``changes``. ``policy_kwargs`` are merged key by key; other values are replaced."""
    merged = {**base, **changes}
    if "policy_kwargs" in base and "policy_kwargs" in changes:
        old, new = (as_mapping("policy_kwargs", layer["policy_kwargs"]) for layer in (base, changes))
        merged["policy_kwargs"] = old | new
    return merged
