"""Stored checkpoints and generated configs must go on working. Never write a file in tests/stored again."""

import shutil

import numpy as np
import pytest
from rl_zoo3 import ALGOS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.jobs.checkpoint import Checkpoint
from tests.zoo.helpers import ROOT
from tests.zoo.later_release import change_entries

STORED = ROOT / "tests/stored"
OBSERVATIONS = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], dtype=np.float32)


@pytest.mark.parametrize(
    ("algo", "actions", "updates"),
    [("ppo", [-0.0620362, -0.0262393, -0.0040779], 8), ("sac", [0.2819755, 0.3796534, 0.6168942], 14)],
)
def test_a_stored_checkpoint_predicts_the_same_and_resumes(tmp_path, capsys, algo, actions, updates):
    logs = shutil.copytree(STORED / "checkpoint_v1", tmp_path / "logs")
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
    assert final.lr_schedule(-0.1) >= 0


SAC_0_2 = "-n 2100 -params policy_kwargs:dict(net_arch=[16,16]) buffer_size:5000"
MPO_0_1 = "-n 1100 -params buffer_size:2000"
PPO_V3 = "-n 64 -params n_steps:32 batch_size:32 policy_kwargs:dict(net_arch=[4])"


@pytest.mark.parametrize(
    ("stored", "algo", "flags", "actions", "gamma", "steps", "updates"),
    [
        ("release_0_1/jobs", "gauss_ppo", "-n 3072", [0.121427, -0.1117725, -0.1062139], 0.95, 3072, 30),
        ("release_0_1/jobs", "mpo", MPO_0_1, [0.0319912, 0.0222119, 0.0200331], 0.98, 1100, 100),
        ("checkpoint_v2", "mpo", MPO_0_1, [0.0319912, 0.0222119, 0.0200331], 0.98, 1100, 100),
        ("release_0_2/jobs", "gauss_ppo", "-n 4096", [0.0811614, -0.0763977, 0.143762], 0.99, 4096, 20),
        ("release_0_2/jobs", "gauss_sac", SAC_0_2, [0.0106782, -0.0159476, -0.0679325], 0.99, 2100, 100),
        ("checkpoint_v3", "gauss_ppo", PPO_V3, [0.0029963, 0.0082041, 0.0126372], 0.99, 64, 20),
    ],
    ids=["0.1 ppo", "0.1 mpo", "v2 mpo", "0.2 ppo", "0.2 sac", "v3 ppo"],
)
def test_a_stored_job_predicts_the_same_and_ends_under_its_own_entry(
    tmp_path, monkeypatch, capsys, stored, algo, flags, actions, gamma, steps, updates
):
    register()
    logs = shutil.copytree(STORED / stored, tmp_path / "logs")
    folder = logs / algo / "Pendulum-v1_1"
    model = Checkpoint(folder / "checkpoint.zip").load_model(ALGOS[algo], None)
    np.testing.assert_allclose(model.predict(OBSERVATIONS, deterministic=True)[0].ravel(), actions, atol=1e-5)

    change_entries(monkeypatch, tmp_path, algo, gamma=0.5, n_envs=2)
    argv = ["train", "-f", str(logs), *f"--resume --algo {algo} --env Pendulum-v1 --seed 0 --verbose 0 {flags}".split()]
    assert main([*argv, "-params", "gamma:0.5"]) == 2
    assert "and is now 0.5" in capsys.readouterr().err
    assert main([*argv, "-conf", str(tmp_path / "shipped" / f"{algo}.yml")]) == 2
    assert "The config differs" in capsys.readouterr().err

    assert main(argv) == 0
    final = ALGOS[algo].load(folder / "Pendulum-v1.zip")
    assert (final.gamma, final.num_timesteps, final._n_updates) == (gamma, steps, updates)
    assert final.lr_schedule(-0.1) >= 0
    with pytest.raises(SystemExit, match="0"):
        main(argv)
    assert "is complete" in capsys.readouterr().out


def test_the_best_trial_that_release_0_2_generated_is_a_config(tmp_path, monkeypatch):
    for name in ("best_trial.py", "stored_conf.py"):
        shutil.copy(STORED / "release_0_2/search" / f"{name}.txt", tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["--algo", "ppo", "--env", "Pendulum-v1", "--eval-freq", "-1", "-f", str(tmp_path)]
    assert main(["train", *flags, "-conf", str(tmp_path / "best_trial.py")]) == 0
    model = ALGOS["ppo"].load(tmp_path / "ppo/Pendulum-v1_1/Pendulum-v1.zip")
    assert (model.gamma, model.lr_schedule(0.5), model.policy_kwargs) == (0.25, 0.005, {"net_arch": [3]})
