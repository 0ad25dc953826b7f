"""What a user of SB3's TD3 expects of each class."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer, td3
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_gauss import D2TD3, MPO, NASTD3, SAC, STD3, TD3, VIREL, load
from tests.algorithms.off_policy.support import (
    ALGORITHMS,
    camera_space,
    each_algorithm,
    is_finite,
    make,
    same,
    snapshot,
)
from tests.envs import SpacesEnv, box

LOGGED = {
    MPO: ["train/temperature", "train/dual_mean", "train/dual_std", "train/std"]
    + [f"train/kl_{part}_ratio" for part in ("weights", "penalty", "mean", "std")],
    VIREL: ["train/temperature", "train/std", "train/entropy"],
    D2TD3: ["train/weight_std", "train/weight_std_min", "train/weight_std_max"],
    SAC: ["train/ent_coef", "train/ent_coef_loss", "train/entropy", "train/edge_mass", "train/q_mean"],
    STD3: [],
    TD3: [],
    NASTD3: ["train/gumbel_temperature", "architecture/0_to_2_relu"],
}


@each_algorithm
def test_a_script_written_for_td3(algorithm, tmp_path):
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    model = algorithm(
        td3.MlpPolicy,
        env,
        lambda progress: 1e-3 * progress,
        1000,
        learning_starts=16,
        batch_size=16,
        train_freq=(1, "episode"),
        gradient_steps=-1,
        action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs=dict(net_arch=dict(pi=[8], qf=[8]), n_critics=2, activation_fn=th.nn.Tanh),
        tensorboard_log=str(tmp_path),
    )
    evaluation = EvalCallback(Monitor(gym.make("Pendulum-v1", max_episode_steps=5)), eval_freq=20, verbose=0)
    model.learn(40, [evaluation, CheckpointCallback(20, tmp_path, save_replay_buffer=True)], 1, progress_bar=True)

    assert model._n_updates == 30
    assert np.isfinite(evaluation.best_mean_reward)
    assert np.isfinite(evaluate_policy(load(tmp_path / "rl_model_40_steps"), model.get_env(), 1)[0])
    assert [q.shape for q in model.critic(th.zeros(4, 3), th.zeros(4, 1))] == [(4, 1), (4, 1)]
    tags = EventAccumulator(str(tmp_path / f"{algorithm.__name__}_1")).Reload().Tags()["scalars"]
    assert {"train/actor_loss", "train/critic_loss", "train/learning_rate", *LOGGED[algorithm]} <= set(tags)


@each_algorithm
@pytest.mark.parametrize(
    ("policy", "space", "extractor"),
    [
        ("MlpPolicy", spaces.Discrete(4), FlattenExtractor),
        ("CnnPolicy", camera_space(), NatureCNN),
        ("MultiInputPolicy", spaces.Dict(camera=camera_space(), state=box([0, 0], [1, 9])), CombinedExtractor),
    ],
)
def test_each_policy_trains_its_extractor(algorithm, policy, space, extractor):
    small = {NatureCNN: dict(features_dim=8), CombinedExtractor: dict(cnn_output_dim=8)}.get(extractor)
    model = make(algorithm, SpacesEnv(space), policy, dict(features_extractor_kwargs=small), buffer_size=50)
    before = snapshot(model.actor.features_extractor), snapshot(model.critic.features_extractor)
    model.learn(20)
    assert type(model.actor.features_extractor) is extractor
    if small:
        assert not same(before[0], snapshot(model.actor.features_extractor))
        assert not same(before[1], snapshot(model.critic.features_extractor))
    assert model.action_space.contains(model.predict(space.sample())[0])


class BatchNormExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layers = th.nn.Sequential(th.nn.Linear(3, 4), th.nn.BatchNorm1d(4))

    def forward(self, observation):
        return self.layers(observation)


@each_algorithm
@pytest.mark.parametrize("shared", [False, True])
def test_targets_follow_the_extractor_and_its_batch_statistics(algorithm, shared):
    options = dict(features_extractor_class=BatchNormExtractor, share_features_extractor=shared)
    # SAC's target moves before the actor's step, in which the extractor sees one more batch.
    own = {MPO: dict(actor_target_interval=2), SAC: dict(policy_delay=3)}.get(algorithm, {})
    model = make(algorithm, policy_kwargs=options, tau=1.0, **own).learn(20)
    online, target = model.critic.features_extractor, model.critic_target.features_extractor
    assert (online is model.actor.features_extractor) == shared
    assert online.layers[1].num_batches_tracked > 0
    assert not target.training
    assert same(snapshot(online), snapshot(target))
    trained_by_critic = {id(p) for p in model.critic.optimizer.param_groups[0]["params"]}
    assert (id(online.layers[0].weight) in trained_by_critic) != shared
    before = snapshot(online)
    model.predict(np.zeros((5, 3)))
    assert same(before, snapshot(online))


@each_algorithm
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 3, (2, 3)),
        box([0.1, -0.7], [0.3, 0.2], np.float64),
        box([-1, 0.25, 1000], [1, 0.25, 1001]),
        box([-2000, 0, 0.001], [2000, 1, 0.1]),
    ],
)
def test_odd_boxes(algorithm, space):
    env = SpacesEnv(action_space=space)
    model = make(algorithm, env)
    width = space.high - space.low
    first, _ = model.predict(np.zeros(3), deterministic=True)
    assert (np.abs(first - (space.low + width / 2)) <= 0.02 * width).all()
    model.learn(24)
    assert is_finite(model)
    assert all(space.contains(action) for action in [*env.actions, model.predict(np.zeros(3))[0]])


@each_algorithm
def test_several_environments_under_vec_normalize(algorithm):
    env = VecNormalize(make_vec_env(SpacesEnv, 3))
    model = make(algorithm, env, action_noise=NormalActionNoise(np.zeros(3), np.ones(3))).learn(45)
    assert model.replay_buffer.observations[:15, :, 2].min() >= 90  # raw in the buffer
    assert model._sample(64).obs[:, 2].abs().max() < 5  # normalised in a batch
    assert is_finite(model)


def test_each_environment_gets_its_own_exploration_noise():
    model = make(STD3, make_vec_env(SpacesEnv, 2), exploration_std=0.2, learning_rate=0.0, learning_starts=0)
    actions = model.learn(400).replay_buffer.actions[:200]
    assert actions.std() == pytest.approx(0.2, rel=0.1)
    assert abs(np.corrcoef(actions[:, 0].ravel(), actions[:, 1].ravel())[0, 1]) < 0.15


def test_action_noise_replaces_the_exploration_std():
    model = make(STD3, action_noise=NormalActionNoise(np.full(3, 0.5), np.zeros(3)), learning_rate=0.0).learn(30)
    assert model.replay_buffer.actions[16:30] == pytest.approx(0.5, abs=0.05)


@each_algorithm
def test_her(algorithm, tmp_path):
    def env():
        return BitFlippingEnv(4, continuous=True, max_steps=20)

    model = make(algorithm, env(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, learning_starts=1).learn(45)
    assert model.n_steps == 1
    assert model._n_updates > 0
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = load(tmp_path / "model")  # SB3 needs an environment for this
    assert same(snapshot(model.policy), snapshot(loaded.policy))
    loaded.set_env(env())
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.learn(5, reset_num_timesteps=False)._n_updates == model._n_updates + 5


class FixedGoal(gym.Env):
    """The goal is always 1, and the action is what is achieved."""

    action_space = box([-1], [1])
    observation_space = spaces.Dict(dict.fromkeys(["observation", "achieved_goal", "desired_goal"], action_space))

    def reset(self, *, seed=None, options=None):
        return self.step(self.action_space.sample())[0], {}

    def step(self, action):
        return dict(observation=action, achieved_goal=action, desired_goal=np.ones(1, np.float32)), 0.0, True, False, {}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)


def test_the_normalizer_keeps_hers_relabelled_goals_apart():
    model = make(STD3, FixedGoal(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(20)
    observations = model._sample(64).obs
    goals = model.actor.normalizer(observations)["desired_goal"]
    assert len(goals.unique()) == len(observations["desired_goal"].unique()) > 5


def test_her_computes_rewards_in_the_environment_that_was_set_last():
    model = make(STD3, FixedGoal(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    model.set_env(FixedGoal())
    assert model.learn(1).replay_buffer.env is model.env


@each_algorithm
@pytest.mark.parametrize(("frozen", "free"), [("actor", "critic"), ("critic", "actor")])
def test_one_network_can_be_frozen(algorithm, frozen, free):
    model = make(algorithm, **{} if algorithm is MPO else dict(policy_delay=1))
    getattr(model, frozen).requires_grad_(False)
    before = copy.deepcopy(model.policy)
    model.learn(28)
    for name in (frozen, free):
        pairs = zip(getattr(before, name).parameters(), getattr(model, name).parameters(), strict=True)
        assert all(th.allclose(*pair) for pair in pairs) == (name == frozen)


@each_algorithm
def test_a_seed_gives_one_run(algorithm):
    first, second, other = (snapshot(make(algorithm, seed=seed).learn(24).policy) for seed in (1, 1, 2))
    assert same(first, second)
    assert not same(first, other)


def test_each_optimizer_keeps_its_own_rate():
    model = make(MPO, learning_rate=lambda left: 1e-3 * left + 1e-4, critic_learning_rate=3e-3).learn(20)
    optimizers = model.actor.optimizer, model.critic.optimizer, model.policy.duals.optimizer
    assert [optimizer.param_groups[0]["lr"] for optimizer in optimizers] == pytest.approx([1e-4, 3e-3, 1e-2])
    scheduled = make(STD3, critic_learning_rate=lambda left: left + 0.01).learn(20)
    assert scheduled.critic.optimizer.param_groups[0]["lr"] == pytest.approx(0.01)


@each_algorithm
def test_a_subclass_may_set_the_learning_rates(algorithm):
    class OwnRates(algorithm):
        def _update_learning_rate(self, optimizers):
            for index, optimizer in enumerate(optimizers):
                optimizer.param_groups[0]["lr"] = 0.01 * index

    model = make(OwnRates).learn(20)
    assert model.actor.optimizer.param_groups[0]["lr"] == 0 and model.critic.optimizer.param_groups[0]["lr"] == 0.01
    assert algorithm is not SAC or model.ent_coef_optimizer.param_groups[0]["lr"] == 0.02


def test_the_callers_dicts_are_left_alone():
    options = dict(net_arch=[8], features_extractor_kwargs={}, optimizer_kwargs={}), {}
    before = copy.deepcopy(options)
    MPO("MlpPolicy", SpacesEnv(), buffer_size=10, policy_kwargs=options[0], replay_buffer_kwargs=options[1])
    assert options == before
    assert len({algorithm.policy_aliases["MlpPolicy"] for algorithm in ALGORITHMS}) == len(ALGORITHMS) - 1  # TD3's


def test_one_normalizer_serves_online_and_target_networks():
    model = make(STD3).learn(40)
    seen = th.as_tensor(model.replay_buffer.observations[:40, 0])
    expected = (seen - seen.mean(0)) / seen.std(0, correction=0)
    for network in (model.actor, model.actor_target, model.critic, model.critic_target):
        th.testing.assert_close(network.features(seen), expected, atol=1e-4, rtol=0)


@each_algorithm
def test_every_tensor_of_an_update_is_on_the_models_device(algorithm):
    """The meta device computes shapes alone, and like a GPU it refuses tensors from the CPU."""
    model = make(algorithm).learn(20)
    batch = model._sample(16)
    model.policy.to("meta")
    model.device = th.device("meta")
    batch = type(batch)(*(tensor.to("meta") for tensor in batch))
    loss, stats = model.actor_loss(batch.obs)
    loss.backward()
    assert all(tensor.is_meta for tensor in (loss, *stats.values(), model._critic_objective(batch)[0]))


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@each_algorithm
def test_cuda(algorithm, tmp_path):
    model = make(algorithm, device="cuda").learn(30)
    model.save(tmp_path / "model")
    actions = [m.predict(np.ones(3), deterministic=True)[0] for m in (model, load(tmp_path / "model", device="cpu"))]
    np.testing.assert_allclose(*actions, rtol=1e-3, atol=1e-2)
