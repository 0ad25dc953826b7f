import dataclasses

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sb3_gauss
from sb3_gauss import MPO, SAC, STD3
from sb3_gauss.imitation import Demonstrations
from tests.algorithms.off_policy.support import ALGORITHMS, Doubling, camera_space, is_finite
from tests.envs import SpacesEnv
from tests.imitation.support import make, normalized, shown


def episodes(**changes):
    """Three episodes of two steps: one terminates, one is truncated, and one is cut off without a flag."""
    steps = np.array([10.0, 11, 20, 21, 30, 31])[:, None]
    given = dict(rewards=100 * steps, next_observations=steps + 1, terminated=steps == 11, truncated=steps == 21)
    return Demonstrations(steps, steps / 100, **given | changes)


def rows(batch):
    columns = batch.obs, batch.returns, batch.discounts, batch.next_obs
    return {tuple(row) for row in th.cat(columns, dim=1).tolist()}


@pytest.mark.parametrize("n_envs", [1, 3])
def test_n_step_returns_on_both_halves(n_envs):
    env = DummyVecEnv([lambda: Doubling(True)] * n_envs)
    options = dict(demonstrations=episodes(), demo_ratio=0.25, n_steps=3, gamma=0.5, reward_scale=2, learning_starts=99)
    options["policy_kwargs"] = dict(n_atoms=None)
    batch = make(STD3, env, **options).learn(6 * n_envs)._sample(400)
    assert (batch.obs >= 10).sum() == 100
    own = {(0, 2 * 3, 0, 3), (1, 2 * 4, 0, 3), (2, 2 * 4, 0, 3)}
    terminated = {(10, 2 * 1550, 0, 12), (11, 2 * 1100, 0, 12)}
    cut = {(20, 2 * 3050, 0.25, 22), (21, 2 * 2100, 0.5, 22), (30, 2 * 4550, 0.25, 32), (31, 2 * 3100, 0.5, 32)}
    assert rows(batch) == own | terminated | cut


def test_no_return_runs_across_rows_that_do_not_continue_each_other():
    backwards = Demonstrations(*(column[::-1] for column in vars(episodes()).values()))
    batch = make(STD3, Doubling(True), demonstrations=backwards, demo_ratio=1, n_steps=3)._sample(100)
    th.testing.assert_close(batch.returns, 100 * batch.obs)


def test_both_halves_pass_through_vec_normalize():
    env = VecNormalize(DummyVecEnv([lambda: Doubling(True)]), clip_obs=1e3, clip_reward=1e6)
    model = make(STD3, env, demonstrations=episodes(), n_steps=1, learning_starts=99).learn(6)
    batch = model._sample(200)
    obs, rewards = env.unnormalize_obs(batch.obs.numpy()), env.unnormalize_reward(batch.returns.numpy())
    np.testing.assert_allclose(rewards, np.where(obs > 5, 100 * obs, 2**obs), rtol=1e-3)


def test_the_scale_and_the_normaliser_count_both_halves_once(tmp_path):
    data = episodes(terminated=np.arange(6) % 2, truncated=None)
    model = make(SAC, Doubling(True), demonstrations=data, gamma=0.5, learning_starts=17).learn(18)
    assert 5 * model.critic.scale > data.rewards.max()
    assert model.actor.normalizer(th.as_tensor(data.observations)).abs().max() < 4
    model.save(tmp_path / "model")
    count, model = model.policy.statistics.count, sb3_gauss.load(tmp_path / "model", Doubling(True)).learn(18)
    assert model.policy.statistics.count == count + 18 and (model._sample(8).obs >= 10).sum() == 4


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_trains_on_normalised_actions(algorithm):
    data = shown(1)
    model = make(algorithm, demonstrations=data).learn(20)
    drawn = model._sample(100).actions[50:].numpy()
    np.testing.assert_allclose(np.unique(drawn, axis=0), np.unique(normalized(data.actions), axis=0), atol=1e-5)
    assert model._n_updates == 4 and is_finite(model)


def test_dict_observations_with_an_image_and_discrete_actions():
    env = SpacesEnv(spaces.Dict(camera=camera_space(), gear=spaces.Discrete(3)), spaces.Discrete(3))
    data = Demonstrations.record(env, lambda obs: obs["gear"], 2, seed=0)
    batch = make(MPO, env, "MultiInputPolicy", demonstrations=data, n_steps=2).learn(18)._sample(8)
    assert th.equal(batch.actions[4:], batch.obs["gear"][4:])
    for image in batch.obs["camera"][4:].permute(0, 2, 3, 1).numpy():
        assert (image == data.observations["camera"]).all((1, 2, 3)).any()


def test_a_compiled_step_takes_the_mixed_batches_and_a_changing_ratio(traced):
    model = make(STD3, demonstrations=shown(2), compile=True, policy_delay=100).learn(18)
    model.demo_ratio = 0
    assert model.learn(18).compiled and len(traced) == 2  # the critic's and the actor's


def test_a_model_whose_file_is_gone_predicts_but_does_not_learn(tmp_path):
    shown(2).save(path := tmp_path / "demos.npz")
    make(SAC, demonstrations=path, demo_ratio=0.25).save(tmp_path / "model")
    moved = path.rename(tmp_path / "moved.npz")
    model = SAC.load(tmp_path / "model", SpacesEnv())
    model.predict(model.observation_space.sample())
    with pytest.raises(FileNotFoundError, match=r"demos\.npz"):
        model.learn(1)
    for replacement in (moved, None):
        SAC.load(tmp_path / "model", SpacesEnv(), demonstrations=replacement).learn(18)


def test_bad_arguments_are_refused_by_the_constructor():
    data = shown(2)
    for options, message in (
        (dict(demonstrations=dataclasses.replace(data, rewards=None)), "lack rewards"),
        (dict(demonstrations=dataclasses.replace(data, next_observations=None)), "lack next_observations"),
        (dict(demonstrations=dataclasses.replace(data, terminated=None, truncated=None)), "lack terminated"),
        (dict(demonstrations=vars(data)), "is a dict. Give a Demonstrations"),
        (dict(demonstrations=data, demo_ratio=1.5), "demo_ratio=1.5"),
        (dict(demo_ratio=0.25), "no meaning without demonstrations"),
    ):
        with pytest.raises(ValueError, match=message):
            make(SAC, **options)
