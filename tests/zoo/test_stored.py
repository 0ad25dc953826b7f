"""Checkpoints of format version 1 must go on working. Never write tests/stored/checkpoint_v1 again."""

import shutil

import numpy as np
import pytest
from rl_zoo3 import ALGOS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_gauss.cli import main
from sb3_gauss.zoo.checkpoint import Checkpoint
from tests.zoo.helpers import ROOT

OBSERVATIONS = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], dtype=np.float32)


@pytest.mark.parametrize(
    ("algo", "actions", "updates"),
    [("ppo", [-0.0620362, -0.0262393, -0.0040779], 8), ("sac", [0.2819755, 0.3796534, 0.6168942], 14)],
)
def test_a_stored_checkpoint_predicts_the_same_and_resumes(tmp_path, capsys, algo, actions, updates):
    logs = shutil.copytree(ROOT / "tests/stored/checkpoint_v1", tmp_path / "logs")
    folder = logs / algo / "Pendulum-v1_1"
    checkpoint = Checkpoint(folder / "checkpoint.zip")
    env = checkpoint.normalize(make_vec_env("Pendulum-v1"))
    model = checkpoint.load_model(ALGOS[algo], env)
    observations = env.normalize_obs(OBSERVATIONS) if algo == "ppo" else OBSERVATIONS
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0].ravel(), actions, atol=1e-5)
    assert algo == "ppo" or model.replay_buffer.pos == 224

    flags = f"--resume --algo {algo} --env Pendulum-v1 --seed 0 --verbose 0".split()
    assert main(["train", *flags, "-f", str(logs), "-conf", str(logs / f"{algo}.yml")]) == 0
    assert "from step 224" in capsys.readouterr().out
    final = ALGOS[algo].load(folder / "Pendulum-v1.zip")
    assert (final.num_timesteps, final._n_updates) == (256, updates)
    assert list(load_results(folder)["l"]) == [200]
