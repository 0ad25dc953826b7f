import pickle

import numpy as np
from stable_baselines3 import PPO

from examples import deploy
from examples.camera_arm import HIGH, LOW
from sb3_gauss.cli import main


def test_from_a_stock_checkpoint_to_onnx_runtime(tmp_path, monkeypatch):
    def in_this_process(*arguments):  # which spares importing torch twice more
        assert main(list(map(str, arguments))) == 0

    monkeypatch.setattr(deploy, "sb3_gauss", in_this_process)
    deploy.main(["--out", str(tmp_path), "--steps", "64"])

    run = tmp_path / "logs" / "gauss_ppo" / "CameraArm-v0_1"
    tuned, converted = PPO.load(run / "CameraArm-v0.zip"), PPO.load(tmp_path / "converted" / "model.zip")
    assert (run / "checkpoint.zip").is_file() and tuned.lr_schedule(1) == 1e-4
    rewards = pickle.loads((run / "CameraArm-v0" / "vecnormalize.pkl").read_bytes())
    assert not rewards.norm_obs and round(rewards.ret_rms.count) == 128  # both runs' steps

    steps = deploy.run_episode(tmp_path / "arm.onnx")
    assert len(steps) == 10
    for observation, action in steps:
        assert (np.abs(action - tuned.predict(observation, deterministic=True)[0]) <= 1e-5 * (HIGH - LOW)).all()
    np.testing.assert_allclose(converted.policy.std(observation), 0.3, rtol=1e-6)
    assert not np.allclose(tuned.policy.std(observation), 0.3, rtol=1e-4)
