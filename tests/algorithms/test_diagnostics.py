"""The entries of the log that explain, against what the environment saw."""

import numpy as np
import pytest
import stable_baselines3 as sb3
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_gauss import MPO, PPO, STD3, DiagnosticsCallback, GaussPolicy, RecurrentGaussPolicy
from tests.envs import SpacesEnv, box


class Memory(KVWriter):
    def write(self, key_values, key_excluded, step=0):
        self.values, self.excluded = dict(key_values), dict(key_excluded)


@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        (PPO, "MlpPolicy"),
        (sb3.PPO, GaussPolicy),
        (RecurrentPPO, RecurrentGaussPolicy),
        (MPO, "MlpPolicy"),
        (STD3, "MlpPolicy"),
    ],
)
def test_the_log_tells_what_the_environment_saw(algorithm, policy):
    env, on_policy = SpacesEnv(box([0, 50], [1, 60]), box([-20, 3, 0], [20, 3, 1])), algorithm not in (MPO, STD3)
    options = dict(net_arch=[8], normalize_observations=dict(frozen=True))
    settings = dict(n_steps=20, batch_size=20, n_epochs=1) if on_policy else dict(learning_starts=0, batch_size=4)
    if algorithm is STD3:
        settings["exploration_std"] = 0.8
    else:
        options["std_init"] = 0.8
    model = algorithm(policy, env, learning_rate=0.0, policy_kwargs=options, seed=0, **settings)
    model.policy.fit_normalizer(np.array([[0, 0], [1, 1]]))  # the second element is then far out
    model.set_logger(Logger(None, [log := Memory()]))
    model.learn(20, DiagnosticsCallback() if isinstance(policy, type) else None)

    actions = np.array(env.actions)[:, [0, 2]] / [20, 0.5] - [0, 1]
    assert log.values["train/actions_on_bound"] == pytest.approx(
        (abs(actions) > 0.99).mean(), abs=0 if on_policy else 0.2
    )
    assert log.values["train/actions_on_bound"] > 0
    assert log.values["train/action_change"] == pytest.approx(abs(np.diff(actions.reshape(4, 5, 2), axis=1)).mean())
    assert log.values["train/observations_clipped"] == 0.5
    stds = [log.values[key] for key in ("action_std/0", "action_std/2", "train/action_std")]
    assert stds == pytest.approx([16, 0.4, 8.2])
    assert "stdout" in log.excluded["action_std/0"] and "tensorboard" not in log.excluded["action_std/0"]


def test_the_callback_refuses_another_policy():
    with pytest.raises(ValueError, match="needs GaussPolicy"):
        sb3.PPO("MlpPolicy", SpacesEnv()).learn(1, DiagnosticsCallback())
