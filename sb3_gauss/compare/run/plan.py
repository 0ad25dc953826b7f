"""Resolve the full config of each arm on each environment."""

from dataclasses import dataclass
from pathlib import Path

from rl_zoo3 import ALGOS

from sb3_gauss.compare.defaults import package_defaults
from sb3_gauss.compare.folder import Key
from sb3_gauss.compare.run.preflight import naming_the_arm
from sb3_gauss.compare.setup import Setup
from sb3_gauss.compare.study import Study
from sb3_gauss.zoo.config.entries import NO_ENTRY, load_entry
from sb3_gauss.zoo.config.hyperparams import clean
from sb3_gauss.zoo.config.task import default_policy
from sb3_gauss.zoo.config.values import merge
from sb3_gauss.zoo.environments import check_env, import_packages
from sb3_gauss.zoo.registry import find_algorithm, register


@dataclass(frozen=True)
class Run:
    """One seed of one setup."""

    setup: Setup
    seed: int
    trained: Path | None = None  # the files of an attempt that saved its model and then failed

    @property
    def key(self) -> Key:
        """The arm, the environment and the seed: what identifies a run in a folder."""
        return self.setup.arm, self.setup.env, self.seed


def plan(study: Study) -> list[Run]:
    """Return the study's runs ordered by seed, so that an interrupted study has about as many seeds for each arm."""
    register()
    import_packages(study.gym_packages)
    for env in study.envs:
        check_env(env)
    setups = [_setup(study, name, env) for env in study.envs for name in study.arms]
    return [Run(setup, seed) for seed in study.seeds for setup in setups]


def _setup(study: Study, name: str, env: str) -> Setup:
    arm = study.arms[name]
    with naming_the_arm(name, env):
        find_algorithm("algo", arm.algo)
        entry, source = load_entry(arm.algo, env, arm.conf, arm.hyperparams) if arm.tuned else ({}, NO_ENTRY)
        hyperparams = merge(entry, arm.hyperparams)
        hyperparams.pop("n_timesteps", None)
        if "policy" not in hyperparams:
            hyperparams["policy"] = default_policy(arm.algo, env, hyperparams)
        hyperparams = clean(ALGOS[arm.algo], hyperparams)
        return Setup(
            arm=name,
            env=env,
            algo=arm.algo,
            hyperparams=hyperparams,
            source=source,
            steps=study.steps,
            eval_episodes=study.eval_episodes,
            gym_packages=study.gym_packages,
            device=study.device,
            defaults=package_defaults(arm.algo, hyperparams["policy"]),
            metrics=study.metrics or [],
            eval_every=study.eval_every,
            eval_hyperparams=study.eval_hyperparams,
        )
