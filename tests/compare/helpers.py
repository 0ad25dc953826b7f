"""Write tiny studies, and read what they leave."""

import json

import psutil
import yaml

from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.report.results import Results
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


def write(path, scores, source="constructor defaults", extra=lambda arm, env, seed: {}):
    """Make a folder from ``{(arm, env): scores}``. None is a failed run, and ... a pending one."""
    folder = Folder(path)
    folder.add([(*cell, seed) for cell, values in scores.items() for seed in range(len(values))], None)
    folder.save_plan()
    for cell, values in scores.items():
        for seed, score in enumerate(values):
            if score is ...:
                continue
            result = dict(config=dict(steps=100, eval_episodes=2), source=source, cpu="Z80", versions={"torch": "2"})
            if score is None:
                result |= dict(status="failed", error="it <broke>")
            else:
                curve = dict(steps=[10, 100], seconds=[1, 2 + seed], returns=[0, score])
                result |= dict(status="done", score=score, random_score=-10, device="cpu", curve=curve)
                result |= dict(steps=100, wall_time=9, cpu_time=3) | extra(*cell, seed)
            folder.save_run((*cell, seed), result, {})
    return Results(path)
