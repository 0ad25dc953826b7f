"""What the user asks to compare, from a study file and flags."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node

from sb3_gauss.checks import check_bool, check_choice, check_int, check_keys, check_number, parse_device, suggest
from sb3_gauss.zoo.config.values import Config, as_mapping, as_number, merge
from sb3_gauss.zoo.config.yaml_file import read_yaml

MAX_RUNS = 100_000
MAX_BASES = 100  # in one chain
MAX_EPISODES = 1_000_000  # per evaluation
MAX_SEED = 2**31
MAX_EVALUATIONS = 500  # per run, because its record stores them all
STALL_TIMEOUT = 1800  # seconds
STUDY_KEYS = (
    *("envs", "arms", "steps", "seeds", "baseline", "gym_packages", "device", "stall_timeout"),
    *("metrics", "eval_episodes", "eval_every", "eval_hyperparams"),
)
ARM_KEYS = ("algo", "base", "tuned", "conf", "hyperparams")


@dataclass(frozen=True)
class Arm:
    """An algorithm, the entry that it starts from, and the changes to that entry."""

    algo: str
    tuned: bool
    conf: str | None
    hyperparams: Config


@dataclass(frozen=True)
class Study:
    """Arms x environments x seeds. If ``baseline`` is None, the folder's baseline is kept, or the first arm is used."""

    arms: dict[str, Arm]
    envs: list[str]
    seeds: list[int]
    steps: int
    baseline: str | None
    gym_packages: list[str]
    eval_episodes: int
    device: str
    metrics: list[str] | None  # None keeps the folder's
    eval_every: int | None
    eval_hyperparams: Config
    stall_timeout: float


def load_study(path: Path | None, flags: Mapping[str, object], only_arms: Sequence[str] | None = None) -> Study:
    """Read a study file, if one is given. ``flags`` have the same keys, and override the file unless they are None."""
    given = read_yaml(path, _arm_names) if path else {}
    check_keys("The study", given, STUDY_KEYS)
    given = {key: value for layer in (given, flags) for key, value in layer.items() if value is not None}
    for key, flag in (("arms", "--algos"), ("envs", "--envs"), ("steps", "--steps")):
        if key not in given:
            raise ValueError(f"The study has no {key}. Pass {flag}, or put {key!r} in a study file.")
    if not isinstance(given["arms"], Mapping) or not given["arms"]:
        raise ValueError("arms must map each name to its settings, as in 'stock: {algo: ppo}'.")

    arms = _arms(given["arms"], path.parent if path else Path())
    steps, metrics = _whole("steps", given["steps"]), given.get("metrics")
    study = Study(
        arms=arms,
        envs=_names("envs", given["envs"]),
        seeds=_seeds(given.get("seeds", 5)),
        steps=steps,
        baseline=given.get("baseline"),
        gym_packages=_names("gym_packages", given["gym_packages"]) if given.get("gym_packages") else [],
        eval_episodes=_eval_episodes(given.get("eval_episodes", 10)),
        device=parse_device(given.get("device", "cpu")),
        metrics=metrics if metrics in (None, []) else _names("metrics", metrics),
        eval_every=_eval_every(given["eval_every"], steps) if "eval_every" in given else None,
        eval_hyperparams=_eval_hyperparams(given.get("eval_hyperparams")),
        stall_timeout=check_number("stall_timeout", as_number(given.get("stall_timeout", STALL_TIMEOUT)), 1),
    )
    if only_arms:
        for name in only_arms:
            check_choice("--arms", name, arms)
        left_out = study.baseline in arms and study.baseline not in only_arms
        study = replace(study, arms={name: arm for name, arm in arms.items() if name in only_arms})
        study = replace(study, baseline=None) if left_out else study
    _check_size(len(study.arms) * len(study.envs) * len(study.seeds))
    return study


def _arm_names(root: Node) -> list[Node]:
    """Return the nodes that name an arm. A name such as ``0.10``, ``1e-3`` or ``off`` must stay text."""

    def pairs(node: Node) -> list[tuple[Node, Node]]:
        return node.value if isinstance(node, MappingNode) else []

    arms = [pair for key, value in pairs(root) if key.value == "arms" for pair in pairs(value)]
    names = [name for name, _ in arms if name.value != "<<"]
    names += [value for key, value in pairs(root) if key.value == "baseline"]
    names += [value for _, arm in arms for key, value in pairs(arm) if key.value == "base"]
    return names


def _arms(given: Mapping[str, Config], folder: Path) -> dict[str, Arm]:
    """Return the arms, each with the settings of its bases."""
    for name, settings in given.items():
        _check_arm(name, settings, given)
    arms: dict[str, Arm] = {}
    for name in given:
        base = None
        for link in reversed(_chain_of_bases(name, given)):
            if link not in arms:
                arms[link] = _arm(link, given[link], base, folder)
            base = arms[link]
    return {name: arms[name] for name in given}


def _check_arm(name: str, given: object, arms: Mapping[str, object]) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} cannot name an arm. Use one line of printable text.")
    if not isinstance(given, Mapping):
        raise ValueError(f"Arm {name!r} must be a mapping, as in '{name}: {{algo: ppo}}'.")
    check_keys(f"Arm {name!r}", given, ARM_KEYS)
    if "base" not in given and "algo" not in given:
        raise ValueError(f"Arm {name!r} needs an algo, or another arm as its base.")
    if "base" in given and not (isinstance(given["base"], str) and given["base"] in arms):
        raise ValueError(f"Arm {name!r}: base={given['base']!r} is not known. {suggest(given['base'], arms)}")


def _chain_of_bases(name: str, arms: Mapping[str, Config]) -> list[str]:
    """Return ``name``, its base, the base of that, and so on."""
    chain = [name]
    while "base" in arms[chain[-1]]:
        base = arms[chain[-1]]["base"]
        if base in chain:
            raise ValueError(f"These arms are each other's base: {' -> '.join([*chain, base])}. Give one an algo.")
        if len(chain) > MAX_BASES:
            raise ValueError(
                f"Arm {name!r} has a chain of bases longer than the limit of {MAX_BASES}. Base it on an earlier arm."
            )
        chain.append(base)
    return chain


def _arm(name: str, given: Config, base: Arm | None, folder: Path) -> Arm:
    arm = base or Arm(given["algo"], tuned=True, conf=None, hyperparams={})
    if "tuned" in given:
        arm = replace(arm, tuned=check_bool(f"Arm {name!r}: tuned", given["tuned"]))
    if given.get("conf") is not None:
        if given.get("tuned") is False:
            raise ValueError(f"Arm {name!r} has both a conf and 'tuned: false'. It can start from only one.")
        conf = str(given["conf"])
        is_file = conf.lower().endswith((".yml", ".yaml", ".py"))
        arm = replace(arm, tuned=True, conf=str(folder / conf) if is_file else conf)
    changes = as_mapping(f"Arm {name!r}: hyperparams", given.get("hyperparams"))
    if "n_timesteps" in changes:
        raise ValueError(f"Arm {name!r} sets n_timesteps. Remove it: every arm gets the study's steps.")
    return replace(arm, algo=given.get("algo", arm.algo), hyperparams=merge(arm.hyperparams, changes))


def _names(key: str, value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key}={value!r} is not valid. Use a list of names.")
    return list(dict.fromkeys(names))


def _whole(key: str, value: object, low: int = 1) -> int:
    return check_int(key, as_number(value), low)


def _eval_episodes(value: object) -> int:
    episodes = _whole("eval_episodes", value)
    if episodes > MAX_EPISODES:
        raise ValueError(f"eval_episodes={episodes} is above the limit of {MAX_EPISODES:,}. Use fewer.")
    return episodes


def _eval_every(value: object, steps: int) -> int:
    every, fewest = _whole("eval_every", value), math.ceil(steps / MAX_EVALUATIONS)
    if not fewest <= every < steps:
        raise ValueError(
            f"eval_every={every} does not suit a run of {steps:,} steps, which may have 2 to {MAX_EVALUATIONS} "
            f"evaluations. Use at least {fewest:,} steps, and fewer than {steps:,}."
        )
    return every


def _eval_hyperparams(value: object) -> Config:
    changes = as_mapping("eval_hyperparams", value)
    check_keys("eval_hyperparams", changes, ("env_kwargs", "env_wrapper"))
    env_kwargs = as_mapping("eval_hyperparams: env_kwargs", changes.pop("env_kwargs", None))
    if env_kwargs:
        changes["env_kwargs"] = env_kwargs
    return changes


def _seeds(value: object) -> list[int]:
    if not isinstance(value, list):
        count = _whole("seeds", value)
        _check_size(count)
        return list(range(count))
    seeds = [_whole("seed", seed, low=0) for seed in value]
    if not seeds or len(set(seeds)) < len(seeds) or max(seeds) > MAX_SEED:
        raise ValueError(f"seeds={value!r} is not valid. Use a count, or a list of different seeds up to {MAX_SEED}.")
    return seeds


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(f"The study has at least {runs:,} runs; the limit is {MAX_RUNS:,}. Check seeds, or split it.")
