"""Write tiny studies, and read what they leave."""

import json

import psutil
import yaml

from tests.zoo.helpers import tiny


def arm(algo="ppo", **hyperparams):
    return {"algo": algo, "tuned": False, "hyperparams": tiny(algo) | hyperparams}


def faulty(fault, switch, algo="ppo"):
    """An arm whose seed 1 goes wrong while the folder ``switch`` exists."""
    switch.mkdir(exist_ok=True)
    return arm(algo, env_kwargs=dict(fault=fault, fault_seed=1, switch=str(switch)))


def compare_args(folder, arms, *flags, **keys):
    study = dict(envs=["Toy-v0"], gym_packages=["tests.zoo.envs"], seeds=1, steps=32, eval_episodes=2, arms=arms)
    (folder / "study.yml").write_text(yaml.safe_dump(study | keys, sort_keys=False))
    return ["compare", "--study", str(folder / "study.yml"), "--out", str(folder / "out"), *map(str, flags)]


def records(folder):
    runs = [json.loads(path.read_text()) for path in (folder / "out/runs").glob("*.json")]
    return {(run["arm"], run["seed"]): run for run in runs}


def hanging(switch):
    """Return the processes that hang in an environment made by ``faulty("hang", switch)``."""
    return [psutil.Process(int(path.name)) for path in switch.iterdir()]


def have_ended(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))
