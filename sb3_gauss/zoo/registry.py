"""The algorithms that we add to the Zoo's tables."""

import argparse
from typing import Any

import rl_zoo3.train
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss.algorithms.loading import ALGORITHMS
from sb3_gauss.zoo import search
from sb3_gauss.zoo.gauss_ppo import GaussPPO, RecurrentGaussPPO
from sb3_gauss.zoo.manager import Manager

ON_POLICY: dict[str, type[BaseAlgorithm]] = {"gauss_ppo": GaussPPO, "gauss_ppo_lstm": RecurrentGaussPPO}
OFF_POLICY: dict[str, type[BaseAlgorithm]] = {name.lower(): algorithm for name, algorithm in ALGORITHMS.items()}


def register() -> None:
    """Add ``gauss_ppo``, ``gauss_ppo_lstm``, ``mpo``, ``virel``, ``d2td3``, ``std3`` and ``nastd3`` to the RL Zoo.

    After this, ``rl_zoo3.train.train()`` and ``rl_zoo3.enjoy.enjoy()`` take them as ``--algo``, with their YAMLs and
    search spaces. The Zoo's own algorithms are left as they are. Calling it again does no harm.
    """
    ALGOS.update(ON_POLICY | OFF_POLICY)
    for algo in ON_POLICY:
        HYPERPARAMS_SAMPLER[algo] = search.sample_gauss_ppo
        HYPERPARAMS_CONVERTER[algo] = search.convert_gauss_ppo
    for algo in OFF_POLICY:
        HYPERPARAMS_SAMPLER[algo] = search.off_policy_sampler(algo)
        HYPERPARAMS_CONVERTER[algo] = search.convert_off_policy
    vars(rl_zoo3.train)["ExperimentManager"] = _manager  # the Zoo's looks for YAMLs in its own folder only


def _manager(args: argparse.Namespace, algo: str, *rest: Any, **kwargs: Any) -> ExperimentManager:
    return (Manager if algo in ON_POLICY | OFF_POLICY else ExperimentManager)(args, algo, *rest, **kwargs)
