import numpy as np
import pytest

import sb3_gauss
from sb3_gauss.cli import main
from sb3_gauss.imitation import Demonstrations
from sb3_gauss.zoo.jobs import checkpointer
from tests.imitation.support import act

PARAMS = {
    "gauss_ppo": ["n_envs:2", "n_steps:16", "batch_size:16", "n_epochs:1"],
    "gauss_sac": ["buffer_size:100", "learning_starts:8", "batch_size:8", "policy_kwargs:dict(net_arch=[16])"],
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = Demonstrations.record("Pendulum-v1", lambda obs: -0.2 * obs[2:], 2, seed=0)
    data.save("demos.npz")
    return data


def run(command, algo, *flags, params=()):
    common = "--algo", algo, "--env", "Pendulum-v1", "--seed", "0"
    return main([command, *common, *flags, "-params", *PARAMS[algo], *params])


@pytest.mark.parametrize("algo", PARAMS)
def test_clone_and_then_train(algo, data, tmp_path, capsys):
    assert run("clone", algo, "--demonstrations", "demos.npz", "--out", "start.zip", "--epochs", "10") == 0
    assert "held_out_error: " in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demos.npz", "start.zip"]
    start = act(sb3_gauss.load("start.zip"), data.observations)
    assert np.corrcoef(start.ravel(), data.actions.ravel())[0, 1] > 0.8
    assert run("train", algo, "-i", "start.zip", "-n", "32", "--eval-freq", "-1") == 0
    trained = sb3_gauss.load(f"logs/{algo}/Pendulum-v1_1/Pendulum-v1.zip")
    np.testing.assert_allclose(act(trained, data.observations), start, atol=1e-3)


def test_demonstrations_last_through_resume(data, monkeypatch):
    def train():
        flags = "-n", "40", "--eval-freq", "-1", "--resume", "--checkpoint-freq", "20"
        return run("train", "gauss_sac", *flags, params=["demonstrations:demos.npz", "demo_ratio:0.25", "n_steps:1"])

    def fail(self):
        if self.model.num_timesteps == 25:
            raise RuntimeError("The job was killed.")
        return True

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="killed"):
        patch.setattr(checkpointer.Checkpointer, "_on_step", fail)
        train()
    shares, update = [], sb3_gauss.SAC._update

    def spy(self, batch):
        shares.append(np.isin(batch.returns.numpy(), data.rewards).mean())
        return update(self, batch)

    monkeypatch.setattr(sb3_gauss.SAC, "_update", spy)
    assert train() == 0
    assert shares == [0.25] * 20


def test_bad_flags_write_nothing(data, tmp_path, capsys):
    Demonstrations(data.observations, np.degrees(data.actions)).save("degrees.npz")
    for flags, message in (
        (["--demonstrations", "gone.npz", "--out", "start.zip"], "There is no file gone.npz"),
        (["--demonstrations", "demos.npz", "--out", "demos.npz"], "ends in .zip"),
        (["--demonstrations", "degrees.npz", "--out", "start.zip"], "well outside [-2, 2]"),
    ):
        assert run("clone", "gauss_ppo", *flags) == 2
        assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["degrees.npz", "demos.npz"]
