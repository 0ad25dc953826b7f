"""Saving and loading: everything comes back, and a failure loses nothing."""

import errno
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import D2TD3, MPO, NASTD3, SAC, STD3, TD3, VIREL, load
from sb3_gauss.algorithms.off_policy import collector
from tests.algorithms.off_policy.support import each_algorithm, make, same, snapshot
from tests.envs import SpacesEnv, box

LEARNED = {
    MPO: ["duals.raw", "actor.head.spread_net.0.weight"],
    VIREL: ["residual", "actor.head.spread_net.0.weight"],
    D2TD3: ["actor.log_weight_std", "actor_target.log_weight_std"],
    SAC: ["log_ent_coef", "critic.scale", "critic.scale"],
    STD3: ["actor.mu.0.weight"],
    TD3: ["actor_target.mu.0.weight"],
    NASTD3: ["actor.logits", "actor_target.logits"],
}


@each_algorithm
def test_everything_comes_back_and_goes_on_changing(algorithm, tmp_path):
    model = make(algorithm).learn(30)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["buffer.pkl", "model.zip"]

    loaded = load(tmp_path / "model", SpacesEnv())
    assert type(loaded) is algorithm
    saved = snapshot(model.policy)
    assert same(saved, snapshot(loaded.policy))
    for name, state in model.get_parameters().items():
        if name.endswith("optimizer"):
            assert state["state"]
            th.testing.assert_close(loaded.get_parameters()[name]["state"], state["state"], rtol=0, atol=0)

    loaded.load_replay_buffer(tmp_path / "buffer")
    later = snapshot(loaded.learn(4, reset_num_timesteps=False).policy)
    for name in [*LEARNED[algorithm], "actor.normalizer.parts.0.mean", "critic_target.q_networks.0.0.weight"]:
        assert not th.equal(saved[name], later[name]), name


@each_algorithm
def test_parameters_and_the_policy_alone_travel(algorithm, tmp_path):
    model, other = make(algorithm).learn(20), make(algorithm, seed=1).learn(20)
    other.set_parameters(model.get_parameters())
    assert same(snapshot(model.policy), snapshot(other.policy))
    model.policy.save(tmp_path / "policy")
    policy = type(model.policy).load(tmp_path / "policy", device="cpu")
    observation = np.array([0.5, 1, 100])
    np.testing.assert_array_equal(*(p.predict(observation, deterministic=True)[0] for p in (model, policy)))


def test_an_archive_outlives_a_change_of_defaults(monkeypatch):
    model, file = make(MPO).learn(20), io.BytesIO()
    model.save(file)
    policy_class = type(model.policy)
    monkeypatch.setattr(policy_class, "defaults", dict(policy_class.defaults, norm=None, n_critics=2))
    loaded = load(file, SpacesEnv())
    assert same(snapshot(model.policy), snapshot(loaded.policy))
    assert not same(snapshot(model.actor), snapshot(loaded.learn(20).actor))


def test_a_buffer_that_was_included_in_the_archive_comes_back(tmp_path):
    make(MPO).learn(7).save(tmp_path / "model", include=["replay_buffer"])
    buffer = load(tmp_path / "model", SpacesEnv(), gamma=0.5).replay_buffer
    assert (buffer.size(), buffer.gamma) == (7, 0.5)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_action_noise_follows_to_another_number_of_environments(n_envs, tmp_path):
    noise = NormalActionNoise(np.zeros(3), np.ones(3))
    make(STD3, make_vec_env(SpacesEnv, 2), action_noise=noise).learn(4).save(tmp_path / "model")
    assert load(tmp_path / "model", make_vec_env(SpacesEnv, n_envs)).learn(21)._n_updates > 0


def test_a_loaded_buffer_feeds_the_statistics_before_the_first_update(tmp_path):
    make(STD3, make_vec_env(SpacesEnv, 2), learning_starts=400).learn(400).save_replay_buffer(tmp_path / "buffer")
    model = make(STD3, make_vec_env(SpacesEnv, 2), batch_size=512)
    model.load_replay_buffer(tmp_path / "buffer")
    model.train(1)
    features = model.actor.features(th.as_tensor(model.replay_buffer.observations[:200]).flatten(0, 1))
    th.testing.assert_close(features.std(0), th.ones(3), rtol=0, atol=0.1)
    model.train(3)
    assert model.policy.statistics.count == 512  # the rows count once, however often they are sampled


def test_without_its_buffer_a_loaded_model_waits_for_one_batch(tmp_path):
    model = make(STD3, learning_starts=30).learn(40)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", SpacesEnv())
    assert loaded.learn(40, reset_num_timesteps=False)._n_updates == 10 + 40 - (model.batch_size - 1)


@pytest.mark.parametrize(
    ("method", "name", "writer"),
    [("save", "a.zip", (th, "save")), ("save_replay_buffer", "a.pkl", (collector, "write_replay_buffer"))],
)
def test_a_failed_save_leaves_the_last_good_file(method, name, writer, tmp_path, monkeypatch):
    model = make(STD3).learn(20)
    getattr(model, method)(tmp_path / name)
    good = (tmp_path / name).read_bytes()

    def fill_the_disk(content, file, **kwargs):
        file.write(b"the first part")
        assert (tmp_path / name).read_bytes() == good  # so a kill at this moment would lose nothing either
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*writer, fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        getattr(model, method)(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [good]


def test_archives_that_cannot_be_opened_are_explained(tmp_path):
    make(VIREL).save(tmp_path / "good")
    content = (tmp_path / "good.zip").read_bytes()
    (tmp_path / "truncated.zip").write_bytes(content[: len(content) // 2])
    middle = content.index(b"policy.pth") + 2000
    (tmp_path / "damaged.zip").write_bytes(content[:middle] + b"damage" + content[middle + 6 :])
    sb3.TD3("MlpPolicy", SpacesEnv(), buffer_size=1).save(tmp_path / "foreign")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "newer.zip", "w") as newer:
        data = json.loads(good.read("data"))
        assert data["_sb3_gauss"] == {
            "class": "VIREL",
            "path": "sb3_gauss.algorithms.off_policy.virel:VIREL",
            "format_version": 4,
        }
        newer.writestr("data", json.dumps(data | {"_sb3_gauss": {"class": "VIREL", "format_version": 5}}))

    for name, message in dict(
        truncated="truncated", damaged="checksum", foreign="not saved by", newer="Upgrade"
    ).items():
        with pytest.raises(ValueError, match=message):
            load(tmp_path / name)
    with pytest.raises(ValueError, match=r"Use VIREL\.load"):
        MPO.load(tmp_path / "good")
    with pytest.raises(FileNotFoundError, match="missing"):
        load(tmp_path / "missing")


def test_a_wrong_replay_buffer_is_refused_and_the_old_one_kept(tmp_path):
    model = make(MPO).learn(5)
    buffer = model.replay_buffer
    make(MPO, SpacesEnv(box([0], [1]))).save_replay_buffer(tmp_path / "observations")
    make(MPO, SpacesEnv(action_space=spaces.Box(-1, 1, (3,)))).save_replay_buffer(tmp_path / "actions")
    (tmp_path / "truncated.pkl").write_bytes((tmp_path / "actions.pkl").read_bytes()[:-50])
    for name in ("observations", "actions", "truncated"):
        with pytest.raises(ValueError, match=rf"(has|is) {name}"):
            model.load_replay_buffer(tmp_path / name)
    assert model.replay_buffer is buffer


@pytest.mark.parametrize("algorithm", [MPO, VIREL])
def test_the_std_schedule_counts_across_learn_calls_and_saves(algorithm, tmp_path):
    options = dict(std_source="fixed", std_init=0.5, std_schedule=dict(final=0.2, steps=80))
    make(algorithm, policy_kwargs=options).learn(20).learn(20).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", env=SpacesEnv()).learn(20)
    np.testing.assert_allclose(model.policy.std(np.zeros(3)), 0.5 * (1 - 0.8 * 60 / 80), rtol=1e-6)


@pytest.mark.parametrize("algorithm", [MPO, VIREL])
def test_a_schedule_does_not_strand_a_global_std_beyond_its_bound(algorithm):
    options = dict(std_source="global", std_bounds=(0.4, 1), std_schedule=dict(final=0.1, steps=10))
    model = make(algorithm, policy_kwargs=options).learn(20)
    np.testing.assert_allclose(model.policy.std(np.zeros(3)), 0.4, atol=0.01)
    model.actor.head.spread_net.bias.data += 0.5
    assert (model.policy.std(np.zeros(3)) > 0.41).all()


def test_load_refuses_an_argument_of_another_algorithm(tmp_path):
    make(MPO).save(tmp_path / "model")
    with pytest.raises(ValueError, match="weight_std"):
        MPO.load(tmp_path / "model", weight_std=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(optimize_memory_usage=True, replay_buffer_kwargs=dict(handle_timeout_termination=False)),
        dict(policy="MultiInputPolicy"),
    ],
)
def test_a_nearly_empty_buffer_makes_a_small_file_that_plain_pickle_reads(options, tmp_path):
    space = box([1] * 200, [2] * 200)
    env = SpacesEnv(spaces.Dict(state=space) if "policy" in options else space)
    model = make(STD3, env, **options).learn(20)
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    stored = (tmp_path / "buffer.pkl").read_bytes()
    assert len(stored) < 100_000 and b"sb3_gauss" not in stored  # the observations' array has 1.6 MB
    np.testing.assert_equal(vars(pickle.loads(stored)), vars(model.replay_buffer))
