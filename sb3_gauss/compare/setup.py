"""The settings of a run, and the Zoo's experiment manager that is built from them."""

import argparse
import tempfile
from dataclasses import dataclass, field

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss.compare.defaults import Defaults
from sb3_gauss.zoo.config.fingerprint import fingerprint
from sb3_gauss.zoo.config.hyperparams import SPEED_ONLY
from sb3_gauss.zoo.config.values import Config, without
from sb3_gauss.zoo.manager import Manager

EVALUATION_KEYS = ("eval_episodes", "eval_hyperparams")  # the part of a config that training does not depend on


@dataclass(frozen=True, eq=False)
class Setup:
    """An arm on an environment. With a seed, it is all that a worker needs: the worker reads no config file."""

    arm: str
    env: str
    algo: str
    hyperparams: Config
    source: str
    steps: int
    eval_episodes: int
    gym_packages: list[str]
    device: str
    defaults: Defaults = field(default_factory=dict)  # of the algorithm and the policy, if they are ours
    metrics: list[str] = field(default_factory=list)
    eval_every: int | None = None
    eval_hyperparams: Config = field(default_factory=dict)

    @property
    def config(self) -> Config:
        """The settings that must be equal for two runs to count as seeds of the same experiment."""
        config = {"algo": self.algo, "steps": self.steps, "eval_episodes": self.eval_episodes}
        config["hyperparams"] = fingerprint(without(self.hyperparams, SPEED_ONLY))
        return config | ({"eval_hyperparams": fingerprint(self.eval_hyperparams)} if self.eval_hyperparams else {})


class _PlannedManager(Manager):
    def entry(self) -> Config:
        return {}  # the entry is already merged into ``hyperparams``, which the Zoo takes as command-line overrides


def make_manager(setup: Setup, seed: int, folder: str, device: str, trained_agent: str = "") -> Manager:
    """Return a manager that trains into ``folder``, with the Zoo's periodic evaluation switched off."""
    args = argparse.Namespace(algo=setup.algo, env=setup.env, seed=seed, env_kwargs=None)  # `enjoy` reads these
    return _PlannedManager(
        args,
        setup.algo,
        setup.env,
        folder,
        n_timesteps=setup.steps,
        hyperparams=setup.hyperparams,
        trained_agent=trained_agent,
        seed=seed,
        device=device,
        eval_freq=-1,
        log_interval=-1,
        verbose=0,
    )


def build_model(setup: Setup, seed: int, device: str, trained_agent: str = "") -> tuple[Manager, BaseAlgorithm]:
    """Build or load a model that will not be trained. Its environment is closed, and no file is left behind."""
    # A constructor that raises leaves a Monitor file open, and Windows cannot remove an open file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        manager = make_manager(setup, seed, scratch, device, trained_agent)
        model, _ = manager.setup_experiment()  # type: ignore[misc]
        model.get_env().close()  # type: ignore[union-attr]
    return manager, model
