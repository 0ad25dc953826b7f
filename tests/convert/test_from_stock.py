import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import sb3_gauss
from sb3_gauss import GaussPolicy, from_stock
from tests.envs import SpacesEnv, box
from tests.export.support import raw_batch

ACTIONS = box([-20, 0, -1], [20, 5, 3])
STATE = box([-1, 0, 2], [1, 5, 3])
CAMERA = spaces.Box(0, 255, (36, 36, 3), np.uint8)

pytestmark = pytest.mark.filterwarnings("error:The converted policy differs")


def make_env(observations=STATE, actions=ACTIONS):
    return DummyVecEnv([lambda: SpacesEnv(copy.deepcopy(observations), actions)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stock.zip"


def save_stock(path, env=None, policy="MlpPolicy", hyperparams=None, **options):
    settings = dict(n_steps=8, batch_size=8, n_epochs=2, learning_rate=1e-2, seed=0) | (hyperparams or {})
    stock = PPO(policy, env or make_env(), policy_kwargs={"net_arch": [8], **options}, **settings).learn(16)
    stock.save(path)
    return stock


@th.no_grad()
def assert_same(stock, model, space=STATE, normalize=lambda raw: raw):
    raw, results = raw_batch(space, 32), []
    for one, observation in ((stock, normalize(raw)), (model, raw)):
        tensor = one.policy.obs_to_tensor(observation)[0]
        results.append([one.predict(observation, deterministic=True)[0], one.policy.predict_values(tensor).numpy()])
        distribution = one.policy.get_distribution(tensor)
        if isinstance(stock.action_space, spaces.Box):
            results[-1].append(distribution.mode().numpy())  # unclipped
        else:
            results[-1].append(distribution.log_prob(th.as_tensor(results[0][0])).numpy())
    for old, new in zip(*results, strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-5)
    if isinstance(stock.action_space, spaces.Box):
        std = model.policy.std(raw) * model.policy.scaling.scale
        np.testing.assert_allclose(std, stock.policy.log_std.exp().expand(32, -1), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(std_bounds=(0.1, 2), std_schedule=dict(final=0.2, steps=100), parameterization="softplus"),
        dict(std_source="head", action_scale="auto"),
        dict(std_source="tower", net_arch=dict(std=[4]), covariance="full"),
        dict(std_source="fixed", activation_fn="tanh", net_arch=[8], optimizer_class=th.optim.SGD),
        dict(distribution="student_t"),
    ],
    ids=str,
)
def test_it_acts_the_same_reloads_and_learns(options, path):
    stock = save_stock(path)
    model = from_stock(path, make_env(), **options)
    assert type(model) is sb3_gauss.PPO and type(model.policy) is GaussPolicy
    assert_same(stock, model)
    model.save(path.with_name("new.zip"))
    loaded = PPO.load(path.with_name("new.zip"), make_env())
    assert_same(stock, loaded)
    loaded.learn(16, reset_num_timesteps=False)
    assert loaded.num_timesteps == 32
    stds = loaded.policy.std(raw_batch(STATE, 4))
    assert (np.ptp(stds, axis=0).min() > 0) == (options.get("std_source") in ("head", "tower"))


@pytest.mark.parametrize("options", [{}, dict(optimizer_kwargs=dict(weight_decay=0.0), share_features_extractor=False)])
def test_the_next_update_is_the_one_that_stock_would_make(options, path):
    hyperparams = dict(gamma=0.9, ent_coef=0.02, clip_range=0.1, clip_range_vf=0.3, learning_rate=lambda p: 0.01 + p)
    stock = save_stock(path, hyperparams=hyperparams | dict(stats_window_size=7), **options)
    model = from_stock(path, make_env())
    assert (model.gamma, model.n_steps, model._stats_window_size, model.lr_schedule(0.5)) == (0.9, 8, 7, 0.51)
    assert model.policy.optimizer.defaults["eps"] == stock.policy.optimizer.defaults["eps"]
    model.rollout_buffer = stock.rollout_buffer
    model.set_logger(stock.logger)
    before = stock.policy.log_std.clone()
    for one in (stock, model):
        one.train()
    assert not th.allclose(before, stock.policy.log_std, atol=1e-3)
    assert_same(stock, model)


@pytest.mark.parametrize(
    ("policy", "observations", "actions", "options"),
    [
        ("MlpPolicy", STATE, ACTIONS, dict(net_arch=dict(pi=[], vf=[4, 5]), activation_fn=th.nn.ELU)),
        ("MlpPolicy", STATE, spaces.Discrete(4), {}),
        ("MlpPolicy", spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), dict(net_arch=None)),
        ("MlpPolicy", STATE, spaces.MultiBinary(3), {}),
        ("CnnPolicy", CAMERA, ACTIONS, dict(net_arch=None, features_extractor_kwargs=dict(features_dim=4))),
        ("MultiInputPolicy", spaces.Dict(camera=CAMERA, state=STATE), ACTIONS, dict(share_features_extractor=False)),
    ],
)
def test_spaces_and_architectures(policy, observations, actions, options, path):
    stock = save_stock(path, make_env(observations, actions), policy, dict(learning_rate=1e-3), **options)
    assert_same(stock, from_stock(path, SpacesEnv(observations, actions)), observations)


def test_a_constant_action_dimension(path):
    actions = box([-5, 2, -5], [5, 2, 5])
    stock, raw = save_stock(path, make_env(actions=actions)), raw_batch(STATE)
    model = from_stock(path, make_env(actions=actions)).learn(0)
    np.testing.assert_allclose(*(one.predict(raw, deterministic=True)[0] for one in (model, stock)), atol=1e-6)
    np.testing.assert_allclose(model.policy.std(raw[0])[::2], stock.policy.log_std.detach().exp()[::2], rtol=1e-6)


@pytest.mark.parametrize("given_as", ["file", "object", "env"])
def test_vec_normalize_moves_into_the_policy(given_as, path):
    space = spaces.Dict(camera=CAMERA, state=STATE, raw=STATE)
    settings = dict(clip_obs=1.1, epsilon=0.05, norm_obs_keys=["state"], clip_reward=0.7, gamma=0.8)
    normalizer = VecNormalize(make_env(space), **settings)
    stock = save_stock(path, normalizer, "MultiInputPolicy", features_extractor_kwargs=dict(cnn_output_dim=4))
    normalizer.save(path.with_name("stats.pkl"))
    count = normalizer.obs_rms["state"].count
    if given_as == "env":
        model = from_stock(path, stock.get_env())
    else:
        source = path.with_name("stats.pkl") if given_as == "file" else normalizer
        model = from_stock(path, SpacesEnv(space, ACTIONS), vec_normalize=source)
    assert_same(stock, model, space, normalizer.normalize_obs)
    model.save(path.with_name("new.zip"))
    assert_same(stock, PPO.load(path.with_name("new.zip")), space, normalizer.normalize_obs)

    rewards, env = np.linspace(-3, 3, 7), model.get_vec_normalize_env()
    assert not env.norm_obs and env.gamma == 0.8 and env.observation_space == space
    np.testing.assert_array_equal(env.normalize_reward(rewards), normalizer.normalize_reward(rewards))
    model.learn(16)
    assert model.policy.statistics.count == round(count) + 16
    assert normalizer.norm_obs and normalizer.obs_rms["state"].count == count


def test_statistics_can_be_frozen_and_rewards_left_raw(path):
    normalizer = VecNormalize(make_env(), norm_reward=False)
    stock = save_stock(path, normalizer, hyperparams=dict(learning_rate=0.0))
    model = from_stock(path, normalizer, normalize_observations=dict(frozen=True)).learn(24)
    assert model.get_vec_normalize_env() is None
    assert_same(stock, model, normalize=normalizer.normalize_obs)


def test_a_constant_observation_converts_exactly(path):
    space = box([0.3, -1, 7], [0.3, 1, 7])
    normalizer = VecNormalize(make_env(space))
    stock = save_stock(path, normalizer)
    normalizer.obs_rms.update(np.stack([space.sample() for _ in range(20_000)]).astype(np.float64))
    assert_same(stock, from_stock(path, normalizer), space, normalizer.normalize_obs)


def test_it_warns_where_float32_is_too_coarse(path):
    normalizer = VecNormalize(make_env(box([1e4], [1e4 + 0.1], np.float64)))
    save_stock(path, normalizer)
    normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = 1e4 + 0.05, 1e-3
    with pytest.warns(UserWarning, match="float32"):
        from_stock(path, normalizer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[(dict(distribution=name), "is a bounded family") for name in ("beta", "squashed", "clipped")],
        (dict(distribution="sb3_gauss.distributions.ClippedDistribution", action_scale="auto"), "a bounded family"),
        (dict(net_arch=[9]), "net_arch.*another architecture"),
        (dict(net_arch=dict(shared=[4])), "net_arch.*another architecture"),
        (dict(layer_norm=True), "layer_norm.*another architecture"),
        (dict(activation_fn="relu"), "activation_fn.*another architecture"),
        (dict(share_features_extractor=False), "share_features_extractor.*another architecture"),
        (dict(preset="wide"), "preset.*another architecture"),
        (dict(mean_activation="tanh"), "mean_activation"),
        (dict(std_init=0.3), "set_std"),
        (dict(std_bounds=(0.1, 0.2)), "outside the std's bounds"),
        (dict(covariance="isotropic"), "differs between dimensions"),
        (dict(normalize_observations=True), "differs from the stock run's"),
        (dict(use_sde=True), "use_sde"),
        (dict(std_bound=(0.1, 2)), "Did you mean 'std_bounds'"),
    ],
)
def test_options_that_would_change_the_policy_are_refused(options, message, path):
    save_stock(path)
    with pytest.raises(ValueError, match=message):
        from_stock(path, make_env(), **options)


class Custom(ActorCriticPolicy):
    pass


def test_other_checkpoints_are_refused(path):
    for model in (A2C("MlpPolicy", make_env()), PPO(Custom, make_env())):
        model.save(path)
        with pytest.raises(ValueError, match="not a stock PPO"):
            from_stock(path, make_env())
    save_stock(path)
    with pytest.raises(ValueError, match="Action spaces do not match"):
        from_stock(path, make_env(actions=box([-1], [1])))


def test_normalisation_that_cannot_be_carried_over_is_refused(path):
    normalizer = VecNormalize(make_env())
    stacked = VecFrameStack(normalizer, 2)
    save_stock(path, stacked)
    for env, source, message in [
        (make_env(), None, "trained under VecNormalize"),
        (VecNormalize(make_env()), None, "seen no observation"),
        (stacked, None, "VecFrameStack around its VecNormalize"),
        (VecFrameStack(make_env(), 2), normalizer, "does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_stock(path, env, vec_normalize=source)
    normalizer = VecNormalize(make_env(CAMERA))
    save_stock(path, normalizer)
    with pytest.raises(ValueError, match="an image"):
        from_stock(path, normalizer)


def test_statistics_that_the_model_never_had_are_refused(tmp_path):
    stock = PPO("MlpPolicy", SpacesEnv(), n_steps=8, batch_size=8, n_epochs=1).learn(8)
    stock.save(tmp_path / "stock.zip")
    env = VecNormalize(stock.get_env())
    env.reset()
    with pytest.raises(ValueError, match="takes raw observations"):
        from_stock(tmp_path / "stock.zip", env)


def test_statistics_without_a_clip_are_converted(path):
    env = VecNormalize(make_env(), clip_obs=np.inf)
    stock = save_stock(path, env)
    assert_same(stock, from_stock(path, make_env(), vec_normalize=env), normalize=env.normalize_obs)


def test_it_goes_on_in_a_vector_env(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1", n_steps=8, batch_size=8).save(tmp_path / "stock")
    model = from_stock(tmp_path / "stock", gym.make_vec("Pendulum-v1", 2, vectorization_mode="sync"))
    assert model.n_envs == 2 and model.learn(16).num_timesteps == 16
