import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import MPO, PPO, SAC, STD3
from sb3_gauss.distributions import FAMILIES
from sb3_gauss.imitation import Demonstrations, clone
from tests.algorithms.off_policy.support import ALGORITHMS, camera_space, same, snapshot
from tests.envs import SpacesEnv, box
from tests.imitation.support import HIGH, LOW, ON_POLICY, act, error, fit, make, name, normalized, shown


@pytest.mark.parametrize("algorithm", [*ON_POLICY, *ALGORITHMS], ids=name)
def test_every_algorithm_learns_the_controller(algorithm):
    model = make(algorithm, DummyVecEnv([SpacesEnv] * 2))
    assert error(model) > 0.3
    fit(model, shown(40), 10)
    assert error(model) < 0.08
    if getattr(model, "actor_target", None) is not None:
        assert same(snapshot(model.actor), snapshot(model.actor_target))


def test_the_errors_are_those_of_predict_and_the_held_out_episode_is_not_learned(capsys):
    observations = np.random.default_rng(0).normal(size=(40, 3))
    actions = np.repeat([LOW + 0.2 * (HIGH - LOW), LOW + 0.8 * (HIGH - LOW)], 20, axis=0)
    model = make(PPO)
    errors = clone(model, Demonstrations(observations, actions, truncated=np.arange(40) == 19), 60, learning_rate=0.01)
    squares = (normalized(act(model, observations)) - normalized(actions)) ** 2
    expected = sorted(np.sqrt(squares.reshape(2, -1).mean(1)))
    np.testing.assert_allclose([errors["train_error"], errors["held_out_error"]], expected, atol=1e-4)
    assert errors["train_error"] < 0.2 and errors["held_out_error"] > 1
    assert "held_out_error" in capsys.readouterr().err
    assert list(fit(model, Demonstrations(observations, actions), 1, held_out=0)) == ["train_error"]


def bang_bang(observation):
    return np.array([HIGH[0] if observation[0] > 0 else LOW[0], HIGH[1], LOW[2]])


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [*((PPO, dict(distribution=family)) for family in FAMILIES), (PPO, dict(mean_activation="tanh")), (STD3, {})],
)
def test_actions_on_a_bound(algorithm, options):
    model, data = make(algorithm, policy_kwargs=options), shown(40, bang_bang)
    fit(model, data, 15, learning_rate=0.03)
    misses = abs(normalized(act(model, data.observations)) - normalized(data.actions))
    assert np.median(misses, axis=0).max() < 0.1


@pytest.mark.parametrize(
    ("algorithm", "options", "std"),
    [
        (PPO, {}, 0.2),
        (SAC, {}, 0.2),
        (PPO, dict(std_source="tower"), 0.2),
        (PPO, dict(std_init=0.7), 0.7),
        (PPO, dict(std_bounds=(0.3, 1.0)), 0.3),
        (PPO, dict(distribution="beta", std_source="head"), 0.1),
    ],
)
def test_the_std_is_left_to_explore(algorithm, options, std):
    model, data = make(algorithm, policy_kwargs=options), shown(4)
    fit(model, data, 2)
    np.testing.assert_allclose(model.policy.std(data.observations), std, rtol=1e-5)


@pytest.mark.parametrize("algorithm", [PPO, STD3])
def test_a_dict_with_a_channels_last_image(algorithm):
    env = SpacesEnv(spaces.Dict(camera=camera_space(), gear=spaces.Discrete(2)), box([0, 3, -4], [4, 3, 4]))
    bright, gear = np.arange(32) % 2, np.arange(32) // 2 % 2
    camera = np.zeros((32, 36, 36, 1), np.uint8)
    camera[:, :18] = 255 * bright[:, None, None, None]
    data = Demonstrations(dict(camera=camera, gear=gear), np.stack([1 + 2 * bright, 3 + 0 * gear, 4 * gear - 2], 1))
    model = make(algorithm, env, "MultiInputPolicy", dict(features_extractor_kwargs=dict(cnn_output_dim=8)))
    fit(model, data, 50, learning_rate=0.005, batch_size=32)
    np.testing.assert_allclose(act(model, data.observations), data.actions, atol=0.7)


DISCRETE = spaces.Discrete(2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)


@pytest.mark.parametrize(("algorithm", "space"), [(MPO, DISCRETE[0]), *((PPO, space) for space in DISCRETE)])
def test_discrete_actions(algorithm, space):
    env = SpacesEnv(action_space=space)
    data = Demonstrations.record(env, lambda obs: np.full(space.shape, obs[0] > 0), 20, seed=0)
    model = make(algorithm, env)
    errors = fit(model, data, 10, held_out=0)
    assert errors["train_error"] == pytest.approx((act(model, data.observations) != data.actions).mean())
    assert errors["train_error"] < 0.08


def test_models_and_arguments_that_cannot_work_are_refused():
    data = shown(2)
    for model, options, message in (
        (sb3.PPO("MlpPolicy", SpacesEnv()), {}, "without a policy of sb3-gauss"),
        (make(PPO, VecNormalize(DummyVecEnv([SpacesEnv]))), {}, "norm_obs=False"),
        (make(PPO), dict(epochs=0), "epochs=0"),
        (make(PPO), dict(held_out=1), "lower held_out"),
    ):
        with pytest.raises(ValueError, match=message):
            clone(model, data, **options)
