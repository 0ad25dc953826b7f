"""Enter our algorithms, and a user's own classes, in the Zoo's tables."""

import argparse
from inspect import isabstract
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss import D2TD3, MPO, NASTD3, PPO, SAC, STD3, TD3, VIREL
from sb3_gauss.checks import check_choice, resolve
from sb3_gauss.zoo import patches
from sb3_gauss.zoo.config.entries import shipped_name
from sb3_gauss.zoo.gauss_ppo import RecurrentGaussPPO
from sb3_gauss.zoo.manager import Manager
from sb3_gauss.zoo.search import samplers
from sb3_gauss.zoo.search.manager import SearchingManager

ON_POLICY: dict[str, type[BaseAlgorithm]] = {"gauss_ppo": PPO, "gauss_ppo_lstm": RecurrentGaussPPO}
OFF_POLICY: dict[str, type[BaseAlgorithm]] = {
    "gauss_sac": SAC,  # the names "sac" and "td3" keep meaning SB3's classes
    "gauss_td3": TD3,
    "mpo": MPO,
    "virel": VIREL,
    "d2td3": D2TD3,
    "std3": STD3,
    "nastd3": NASTD3,
}


def register() -> None:
    """Add our algorithms to the RL Zoo.

    They are ``gauss_ppo``, ``gauss_ppo_lstm``, ``gauss_sac``, ``gauss_td3``, ``mpo``, ``virel``, ``d2td3``, ``std3``
    and ``nastd3``. After this, ``rl_zoo3.train.train()`` and ``rl_zoo3.enjoy.enjoy()`` take them as ``--algo``, with
    their YAMLs and search spaces. The Zoo's own algorithms are left as they are. Calling it again does no harm.
    """
    ALGOS.update(ON_POLICY | OFF_POLICY)
    for algo in ON_POLICY:
        HYPERPARAMS_SAMPLER[algo] = samplers.sample_gauss_ppo
        HYPERPARAMS_CONVERTER[algo] = samplers.convert_gauss_ppo
    for algo in OFF_POLICY:
        HYPERPARAMS_SAMPLER[algo] = samplers.off_policy_sampler(algo)
        HYPERPARAMS_CONVERTER[algo] = samplers.convert_off_policy
    patches.install_manager(_manager_by_algorithm)  # the Zoo's manager finds only its own YAMLs


def find_algorithm(flag: str, algo: str) -> None:
    """Check that ``algo`` is known. A class's dotted path is registered as a Zoo name, and names its log folder."""
    if algo in ALGOS:
        return
    if "." not in algo and ":" not in algo:
        return check_choice(flag, algo, ALGOS)
    if not all(part.isidentifier() for part in algo.split(".")):  # which also makes it a safe name for a folder
        raise ValueError(f"{flag}={algo!r} is not valid. Write the path of a class as my_package.my_module.MyClass.")
    algorithm = resolve(flag, algo)
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)) or isabstract(algorithm):
        missing = ", ".join(sorted(getattr(algorithm, "__abstractmethods__", [])))
        raise ValueError(
            f"{flag}={algo!r} is not an algorithm. "
            f"Name a subclass of SB3's BaseAlgorithm{f' that defines {missing}' if missing else ''}."
        )
    ALGOS[algo] = algorithm
    base = shipped_name(algo)
    if base in HYPERPARAMS_SAMPLER:
        HYPERPARAMS_SAMPLER[algo] = HYPERPARAMS_SAMPLER[base]
        HYPERPARAMS_CONVERTER[algo] = HYPERPARAMS_CONVERTER[base]


def our_manager(args: argparse.Namespace, *rest: Any, **kwargs: Any) -> Manager:
    """Return the manager for a command of the Zoo's ``train`` script, which passes the arguments."""
    manager = SearchingManager if args.optimize_hyperparameters else Manager
    return manager(args, *rest, **kwargs)


def _manager_by_algorithm(args: argparse.Namespace, *rest: Any, **kwargs: Any) -> ExperimentManager:
    manager = our_manager if args.algo in ON_POLICY | OFF_POLICY else ExperimentManager
    return manager(args, *rest, **kwargs)
