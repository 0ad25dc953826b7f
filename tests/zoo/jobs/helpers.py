"""Read what a job has left."""

from rl_zoo3 import ALGOS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_gauss.zoo.jobs.checkpoint import Checkpoint
from tests.zoo import envs
from tests.zoo.helpers import run_folder


def checkpoint(folder, algo, **kwargs):
    return Checkpoint(run_folder(folder, algo, **kwargs) / "checkpoint.zip")


def load(folder, algo):
    return checkpoint(folder, algo).load_model(ALGOS[algo], make_vec_env(envs.Toy))


def logged_steps(folder, algo):
    return int(load_results(run_folder(folder, algo))["l"].sum())
