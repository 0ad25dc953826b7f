"""Stored archives must go on working. Never write a file in tests/stored again.

Each was trained for 32 steps on Pendulum-v1 (CartPole-v1 for discrete MPO). expected.json holds what it gave then.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.save_util import recursive_getattr

import sb3_gauss
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.storage import migrations
from tests.envs import SpacesEnv

FOLDER = Path(__file__).parents[1] / "stored" / "archive_v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LOADERS = {"ppo": PPO.load, "recurrent": RecurrentPPO.load}


@pytest.mark.parametrize(
    "path", sorted(FOLDER.parent.glob("archive_v*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
@pytest.mark.parametrize("ppo", [PPO, sb3_gauss.PPO], ids=["sb3", "ours"])
def test_a_stored_archive_predicts_the_same_and_learns_on(path, ppo):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    load = {**LOADERS, "ppo": ppo.load}.get(path.stem.partition("_")[0], sb3_gauss.load)
    model = load(path, gym.make(expected["env"]), device="cpu")
    observations = np.array(expected["observations"], dtype=np.float32)
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], expected["actions"], atol=1e-5)
    if "std" in expected:
        np.testing.assert_allclose(model.policy.std(observations), expected["std"], rtol=1e-4)
    weight_sum = model.policy.parameters_to_vector().sum()
    if type(model) is sb3_gauss.SAC and path.parent.name.startswith("archive_v2"):
        weight_sum -= model.critic.scale.log().item()  # log_ent_coef was in units of the critic's scale
    assert weight_sum == pytest.approx(expected["weight_sum"], abs=1e-3)

    updates = model._n_updates
    assert model.learn(32, reset_num_timesteps=False)._n_updates > updates
    assert model.num_timesteps == 64


@pytest.mark.parametrize("name", ["sac", "std3"])
def test_a_stored_archive_keeps_the_trained_weights_beside_their_average(name):
    folder = FOLDER.with_name("archive_v2_averaged")
    expected, model = json.loads((folder / "expected.json").read_text())[name], sb3_gauss.load(folder / name)
    with model.policy.average.training(model.actor):
        actions = model.actor.predict(np.array(expected["observations"], np.float32), deterministic=True)[0]
    np.testing.assert_allclose(actions, expected["trained_actions"], atol=1e-5)


def test_a_stored_member_of_the_td3_family_keeps_its_loss():
    assert sb3_gauss.load(FOLDER.with_name("archive_v2") / "d2td3").saturation_coef == 0


def test_a_stored_model_keeps_its_discount():
    model = sb3_gauss.load(FOLDER.with_name("archive_v2") / "d2td3")
    assert model.gamma == 0.99 and not model._horizon_state


def test_a_stored_policy_predicts_the_same():
    expected, policy = EXPECTED["ppo_default"], sb3_gauss.GaussPolicy.load(FOLDER / "ppo_default_policy.pth", "cpu")
    actions, _ = policy.predict(np.array(expected["observations"]), deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_a_stored_replay_buffer_opens_whole():
    model = sb3_gauss.load(FOLDER / "mpo", "Pendulum-v1")
    model.load_replay_buffer(FOLDER / "mpo_buffer")
    assert model.replay_buffer.size() == 32
    assert model.replay_buffer.rewards.sum() == pytest.approx(EXPECTED["mpo"]["reward_sum"])


RELEASED = FOLDER.parent / "release_0_1" / "archives"
RELEASED_EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def load_released(name, **kwargs):
    observations = RELEASED_EXPECTED[name]["observations"]
    observations = join_keys({key: np.array(x, np.float32) for key, x in split_keys(observations).items()})
    return LOADERS.get(name.partition("_")[0], sb3_gauss.load)(RELEASED / name, device="cpu", **kwargs), observations


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize("name", RELEASED_EXPECTED)
def test_a_released_archive_acts_the_same_and_each_weight_keeps_its_optimizer_state(name, tmp_path):
    expected, (first, observations) = RELEASED_EXPECTED[name], load_released(name)
    first.save(tmp_path / "again")
    for model in (first, type(first).load(tmp_path / "again", device="cpu")):
        actions = model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-3 if "bfloat16" in name else 1e-6)
        for path, pairs in expected["weights_and_moments"].items():
            optimizer = recursive_getattr(model, path)
            found = [(p, optimizer.state[p]["exp_avg"]) for p in optimizer.param_groups[0]["params"]]
            np.testing.assert_allclose([[x.double().sum().item() for x in pair] for pair in found], pairs, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["ppo_one_update", "ppo_dict", "d2td3_dict"])
def test_a_released_archive_acts_the_same_once_its_statistics_are_renewed(name):
    """The first was trained on raw observations, and the others have a key that is far smaller than the old epsilon."""
    model, observations = load_released(name)
    model.policy.commit_statistics()
    actions = model.predict(observations, deterministic=True)[0]
    tolerance = 0.1 if name == "ppo_dict" else 1e-4  # that one has a rollout that its statistics did not include yet
    np.testing.assert_allclose(actions, RELEASED_EXPECTED[name]["actions"], atol=tolerance)


def test_an_option_that_an_archive_lacks_takes_the_value_of_its_release_and_not_todays_default(monkeypatch):
    policy = type(load_released("nastd3")[0].policy)
    monkeypatch.setattr(policy, "defaults", dict(policy.defaults, colour="new", norm=None))
    monkeypatch.setitem(migrations._ADDED, "NASTD3Policy", dict(colour="old"))
    monkeypatch.setitem(migrations._ADDED, "NASTD3", dict(size="old"))
    monkeypatch.setattr(sb3_gauss.NASTD3, "size", "new", raising=False)
    model, observations = load_released("nastd3")
    assert (model.size, model.policy._defaults["colour"]) == ("old", "old")
    np.testing.assert_allclose(model.predict(observations)[0], RELEASED_EXPECTED["nastd3"]["actions"], atol=1e-6)


RELEASE_0_2 = FOLDER.parent / "release_0_2" / "archives"
EXPECTED_0_2 = json.loads((RELEASE_0_2 / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore:The bounds of")
@pytest.mark.parametrize("name", EXPECTED_0_2)
def test_an_archive_of_release_0_2_acts_the_same_also_far_from_its_data_and_learns_on(name, tmp_path):
    """Those named "odd" have a user's extractor, inputs that hardly varied, or bounds of 100."""
    expected = EXPECTED_0_2[name]
    load = {"policy": PPO.load, "recurrent": RecurrentPPO.load}.get(name, sb3_gauss.load)
    observations = np.array(expected["observations"], np.float32)
    first = load(RELEASE_0_2 / name, device="cpu")
    env = SpacesEnv(first.observation_space, first.action_space) if "odd" in name else gym.make(expected["env"])
    first.save(tmp_path / "again")
    for model in (first, load(tmp_path / "again", env, device="cpu")):
        actions = model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-5, rtol=1e-5)
        if "std" in expected:
            np.testing.assert_allclose(model.policy.std(observations), expected["std"], rtol=1e-4)
        if "values" in expected:
            obs, actions = th.tensor(observations), th.full((len(observations), 1), 0.3)
            values = model.critic(obs, actions)[0] if hasattr(model, "critic") else model.policy.predict_values(obs)
            np.testing.assert_allclose(values.detach().ravel(), expected["values"], atol=1e-4, rtol=1e-4)

    # The migrated statistics are the old ones, so that further training does not start with a jolt.
    network = model.policy.normalized_networks()[0]
    before, renewed = network.normalizer.by_key[None].present(), model.policy.statistics.standardizations()[None]
    varied = before.varies & (before.scale > 1e-3)
    np.testing.assert_allclose(renewed.scale[varied], before.scale[varied], rtol=0.2)
    if hasattr(model, "n_epochs"):
        model.n_epochs = 1
    assert model.learn(40, reset_num_timesteps=False)._n_updates > expected["updates"]


def test_a_cloned_archive_of_release_0_2_keeps_its_buffer_its_hand_over_and_its_entropy_coefficient():
    model = sb3_gauss.load(RELEASE_0_2 / "sac_cloned", "Pendulum-v1")
    model.load_replay_buffer(RELEASE_0_2 / "sac_cloned_buffer")
    assert model.replay_buffer.rewards.sum() == pytest.approx(EXPECTED_0_2["sac_cloned"]["reward_sum"])
    assert model.policy.hand_over.critic_steps == 68 and len(model.demonstrations) == 400
    assert model.log_ent_coef.exp().item() == pytest.approx(0.01 * model.critic.scale.item())  # its actor was frozen
