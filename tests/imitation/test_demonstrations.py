import dataclasses
import inspect
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_gauss import PPO, SAC, NonFiniteError
from sb3_gauss.imitation import Demonstrations
from tests.algorithms.off_policy.support import Doubling, camera_space, same, snapshot
from tests.envs import SpacesEnv, box
from tests.imitation.support import act, fit, make, normalized, shown

STORED = Path(__file__).parents[1] / "stored"


def assert_equal(first, second):
    np.testing.assert_equal(vars(first), vars(second))


class Uneven(Doubling):
    """Its episodes last ``length`` steps. One of three steps terminates, and any other meets a time limit."""

    def __init__(self, length):
        self.length = length

    def step(self, action):
        self.steps += 1
        ends = self.steps == self.length
        return np.array([self.steps], np.float32), 10.0 * self.steps, ends and self.length == 3, ends, {}


MAKERS = [lambda: Uneven(3), lambda: Uneven(2)]
BATCHES = {mode.name: lambda mode=mode: SyncVectorEnv(MAKERS, autoreset_mode=mode) for mode in AutoresetMode}
BATCHES |= dict(vec_env=lambda: DummyVecEnv(MAKERS), normalized=lambda: VecNormalize(DummyVecEnv(MAKERS)))


@pytest.mark.parametrize("batch", BATCHES.values(), ids=BATCHES)
def test_recording_gives_whole_episodes_in_raw_units(batch):
    data = Demonstrations.record(batch(), lambda obs: obs / 4, 5)
    steps = np.array([0, 1, 2] * 3 + [0, 1] * 2)[:, None]
    flags = [np.isin(np.arange(13), rows) for rows in ([2, 5, 8], [10, 12])]
    assert_equal(data, Demonstrations(steps, steps / 4, 10 * (steps + 1), steps + 1, *flags))
    assert repr(data) == "<Demonstrations: 13 steps in 5 episodes>"


def test_a_model_is_recorded_through_its_vec_normalize(tmp_path):
    env = VecNormalize(DummyVecEnv([SpacesEnv]))
    model = make(PPO, env, policy_kwargs=dict(normalize_observations=False), learning_rate=0.01).learn(16)
    data = Demonstrations.record(SpacesEnv(), model, 2)
    np.testing.assert_allclose(data.actions, act(model, env.normalize_obs(data.observations)), rtol=1e-3)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        Demonstrations.record(SpacesEnv(), PPO.load(tmp_path / "model"), 1)


def test_stacked_frames_are_not_overwritten_by_later_ones():
    data = Demonstrations.record(VecFrameStack(DummyVecEnv(MAKERS[:1]), 2), lambda obs: 0.0, 1)
    assert data.observations.tolist() == [[0, 0], [0, 1], [1, 2]] and data.next_observations[-1].tolist() == [2, 3]


def test_the_file_keeps_dicts_and_images_and_has_no_pickle(tmp_path):
    space = spaces.Dict({"arm/camera": camera_space(), "gear": spaces.Discrete(3)})
    data = Demonstrations.record(SpacesEnv(space), lambda obs: [0, 0.5, 0.05], 2)
    data.save(tmp_path / "demos")
    assert_equal(Demonstrations.load(tmp_path / "demos"), data)
    with np.load(tmp_path / "demos.npz", allow_pickle=False) as file:
        assert file["observations/arm/camera"].dtype == np.uint8 and dict(file)["format_version"] == 1


def test_the_stored_file_of_version_1_loads():
    rows = np.arange(4)
    observations = [{"arm/angle": (rows[:, None] + step) / 2, "gear": (rows + step) % 3} for step in (0, 1)]
    expected = Demonstrations(observations[0], -rows[:, None] / 4, rows, observations[1], rows == 1, rows == 3)
    assert_equal(Demonstrations.load(STORED / "demonstrations_v1" / "demonstrations.npz"), expected)


def test_the_file_of_release_0_2_opens_whole():
    data = Demonstrations.load(STORED / "release_0_2" / "demonstrations.npz")
    assert data.observations.shape == data.next_observations.shape == (400, 3)
    assert data.rewards.sum() == pytest.approx(-3542.1916373248146)
    assert data.actions.sum() == pytest.approx(-16.88637924194336)
    assert np.flatnonzero(data.truncated).tolist() == [199, 399] and not data.terminated.any()


def test_a_file_that_numpy_wrote_loads_and_bad_ones_are_explained(tmp_path):
    path, rows = tmp_path / "demos.npz", np.zeros((3, 1))
    np.savez(path, observations=rows, actions=rows)
    assert len(Demonstrations.load(path)) == 3
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="is damaged"):
        Demonstrations.load(path)
    for arrays, message in (
        (dict(observations=rows), "has no actions"),
        (dict(observations=rows, action=rows), "Did you mean 'actions'"),
        (dict(observations=np.array([{}] * 3), actions=rows), "not an .npz file of plain arrays"),
        (dict(observations=rows, actions=rows, format_version=2), "format version 2"),
        (dict(observations=rows, actions=rows, format_version=rows), "format_version .* is not a number"),
        ({"observations": rows, "observations/arm": rows, "actions": rows}, "has both observations and"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            Demonstrations.load(path)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and other metadata
def test_a_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = SpacesEnv(spaces.Dict(camera=camera_space(), state=box([0], [1])), box([0], [1]))
    data = Demonstrations.record(env, lambda obs: obs["state"], 2, seed=0)
    data.terminated[9], data.truncated[9] = True, False
    now, later = data.observations, data.next_observations
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={key: np.concatenate([now[key][rows], later[key][rows][-1:]]) for key in now},
            actions=data.actions[rows],
            rewards=data.rewards[rows],
            terminations=data.terminated[rows],
            truncations=data.truncated[rows],
        )
        for rows in (slice(5), slice(5, 10))
    ]
    given = dict(observation_space=env.observation_space, action_space=env.action_space)
    if "jpeg_encoding" in inspect.signature(minari.create_dataset_from_buffers).parameters:  # not in Minari 0.5.0
        given["jpeg_encoding"] = False
    dataset = minari.create_dataset_from_buffers("test/arm-v0", episodes, **given)
    assert_equal(Demonstrations.from_minari(dataset), data)
    assert_equal(Demonstrations.from_minari("test/arm-v0"), data)


def test_the_columns_of_a_data_frame():
    log = pd.DataFrame(dict(state=list(np.eye(2)), action=[[0.5], [1.0]], speed=[0.25, 2.0], contact=[True, False]))
    assert_equal(Demonstrations(log.state, log.action), Demonstrations(np.eye(2), [[0.5], [1.0]]))
    for frame in (log, log.convert_dtypes()):
        data = Demonstrations(frame[["speed", "contact"]], frame.speed, terminated=frame.contact)
        assert_equal(data, Demonstrations([[0.25, 1], [2, 0]], [0.25, 2], terminated=[True, False]))


def with_value(array, value, index=(7, 1)):
    array = array.copy()
    array[index] = value
    return array


BAD = {
    "rewards has 9 rows, and actions has 10": lambda d: dict(rewards=d.rewards[1:]),
    r"observations\['a'\] has 9 rows": lambda d: dict(observations=dict(a=d.observations[1:])),
    "Row 2 of actions has another shape": lambda d: dict(actions=[[0], [0], [0, 0]]),
    "Row 1 of rewards has None": lambda d: dict(rewards=[0, None] * 5),
    "Row 3 of actions has 'n/a'": lambda d: dict(actions=[[0, 1]] * 3 + [[0, "n/a"]] * 7),
    "observations is not an array of numbers": lambda d: dict(observations=[dict(a=0)] * 10),
    r"next_observations has the shape \(10, 2\)": lambda d: dict(next_observations=d.observations[:, :2]),
    "Each row of rewards has the shape": lambda d: dict(rewards=d.actions),
    "Row 7 of terminated is 2": lambda d: dict(terminated=with_value(np.zeros(10), 2, 7)),
    "Row 7 of observations has nan": lambda d: dict(observations=with_value(d.observations, np.nan)),
    "Row 7 of rewards has inf": lambda d: dict(rewards=with_value(d.rewards, np.inf, 7)),
    r"Each row of actions has the shape \(2,\), and the model needs \(3,\)": lambda d: dict(actions=d.actions[:, :2]),
    "observations is a dict": lambda d: dict(observations=dict(a=d.observations), next_observations=None),
    r"Row 7 of actions has 57 at index \[1\], well outside \[0, 1\]": lambda d: dict(actions=with_value(d.actions, 57)),
    "of actions .* not normalised": lambda d: dict(actions=normalized(d.actions)),
}


@pytest.mark.parametrize(("message", "change"), BAD.items(), ids=range(len(BAD)))
def test_bad_arrays_are_named_before_anything_changes(message, change):
    model, data = make(PPO), shown(2)
    before = snapshot(model.policy)
    with pytest.raises(ValueError, match=message):
        fit(model, dataclasses.replace(data, **change(data)))
    assert same(before, snapshot(model.policy)) and not model.policy.hand_over.cloned


def test_faults_that_depend_on_the_space():
    def refused(message, env, observations, actions, algorithm=PPO, **options):
        with pytest.raises(ValueError, match=message):
            fit(make(algorithm, env, policy_kwargs=options), Demonstrations(observations, actions))

    rows, wide = np.array([[0.5], [-0.5], [0.0]]), SpacesEnv(box([-1], [1]), box([0], [400]))
    refused("Row 1 of actions has -0.5", wide, rows, rows)  # normalised, and so only just outside
    refused("Row 0 of actions has 300.*action_scale", wide, rows, 200 + 200 * rows, SAC, action_scale=50)
    refused("lacks the key 'b'", SpacesEnv(spaces.Dict(a=box([0], [1]), b=box([0], [1]))), dict(a=rows), rows)
    refused("Row 0 of observations has 0.5", SpacesEnv(camera_space()), np.full((3, 36, 36, 1), 0.5), rows)
    refused("Row 2 of actions has 3", SpacesEnv(box([-1], [1]), spaces.Discrete(3)), rows, [0, 2, 3])
    fit(make(PPO, wide), Demonstrations(rows, [[0], [-1], [401]]), 1)  # a little outside is clipped


def test_a_nan_that_is_written_later_is_found():
    data = shown(2)
    data.actions[3] = np.nan
    with pytest.raises(NonFiniteError, match="Row 3 of actions"):
        fit(make(PPO), data)


def test_an_actor_that_gives_no_action_is_explained():
    for actor, message in ((lambda obs: (obs[:1], None), r"one action of shape \(1,\)"), ("model.zip", "Give a model")):
        with pytest.raises(ValueError, match=message):
            Demonstrations.record(gym.make("Pendulum-v1"), actor, 1)


@pytest.mark.parametrize("action", [None, np.nan])
def test_an_action_that_is_not_finite_never_reaches_the_environment(action):
    env, actions = SpacesEnv(action_space=box([0], [1])), iter([0.5, action])
    with pytest.raises(NonFiniteError, match=f"The actor gave {action}"):
        Demonstrations.record(env, lambda obs: next(actions), 1)
    assert env.actions == [0.5]
