"""Placeholder and infinite action bounds."""

import warnings

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import MPO, PPO, SAC, STD3, export_policy
from tests.envs import SpacesEnv, box


def make(algorithm, space, **options):
    settings = (
        dict(n_steps=32, batch_size=32, n_epochs=1) if algorithm is PPO else dict(learning_starts=28, batch_size=8)
    )
    env = SpacesEnv(action_space=space)
    return algorithm("MlpPolicy", env, policy_kwargs=dict(net_arch=[8], **options), seed=0, **settings), env


@pytest.mark.parametrize("algorithm", [PPO, MPO, STD3])
def test_placeholder_bounds_get_one_warning(algorithm):
    with pytest.warns(UserWarning, match="action_scale") as caught:
        make(algorithm, spaces.Box(-100, 100, (3,)))
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for scale in ("auto", 1.0):
            make(algorithm, spaces.Box(-100, 100, (3,)), action_scale=scale)
        for real in (box([-180] * 2, [180] * 2), box([0], [100]), box([-100, -5], [100, 5]), box([-10], [10])):
            make(algorithm, real)


@pytest.mark.parametrize("algorithm", [PPO, SAC, MPO, STD3])
def test_infinite_bounds_need_only_a_scale(algorithm, tmp_path):
    space = box([-np.inf, 0, 10, 3], [np.inf, np.inf, 30, 3])
    with pytest.warns(match="action_scale") if algorithm is PPO else pytest.raises(ValueError, match="action_scale"):
        make(algorithm, space)
    model, env = make(algorithm, space, action_scale=[2, 0.5, 4, 1])
    model.learn(32).save(tmp_path / "model")
    actions = np.array(env.actions)
    assert model.action_space == model.env.action_space == space and all(map(space.contains, actions))
    reach = abs(actions - [0, 0, 20, 3]).max(0)[:3] / [2, 0.5, 4]
    assert (reach > 0.5).all() and (reach <= (2 if algorithm is PPO else 1)).all()

    obs = np.stack([env.observation_space.sample() for _ in range(4)])
    loaded = algorithm.load(tmp_path / "model", env)
    export_policy(loaded, tmp_path / "policy.pt")
    exported = th.jit.load(tmp_path / "policy.pt")(th.tensor(obs))
    np.testing.assert_allclose(exported.detach(), model.predict(obs, deterministic=True)[0], atol=1e-5)
    loaded.learn(2)


def test_a_replay_buffer_keeps_its_scale(tmp_path):
    space = spaces.Box(-50, 50, (2,))
    model, env = make(STD3, space, action_scale=2)
    model.learn(30).save_replay_buffer(tmp_path / "buffer")
    np.testing.assert_allclose(2 * model.replay_buffer.actions[:30, 0], env.actions, atol=1e-6)
    make(MPO, space, action_scale=2)[0].load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="action_scale"):
        make(STD3, space, action_scale=3)[0].load_replay_buffer(tmp_path / "buffer")
