"""A quick check that each algorithm learns. The long runs are in benchmarks/."""

import numpy as np

from sb3_gauss import MPO
from tests.algorithms.off_policy.support import each_algorithm, make
from tests.envs import TargetEnv


@each_algorithm
def test_it_learns_a_task_with_uneven_action_ranges(algorithm):
    env = TargetEnv()
    own = dict(actor_target_interval=5, target_kl_std=1e-4) if algorithm is MPO else {}
    options = dict(learning_starts=200, batch_size=64, learning_rate=3e-3, policy_kwargs=dict(net_arch=[32, 32]))
    model = make(algorithm, env, **options, **own).learn(700, log_interval=None)
    observations = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    actions = env.normalize(model.predict(observations, deterministic=True)[0])
    assert np.abs(actions - env.target(observations)).mean() < 0.12  # the untrained policy's is 0.4
