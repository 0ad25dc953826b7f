"""A user's program, written against release 0.1. It must go on running unchanged: never edit it."""

import copy

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.noise import NormalActionNoise

import sb3_gauss
from sb3_gauss import D2TD3, MPO, NASTD3, STD3, VIREL, GaussPolicy, RecurrentGaussPolicy
from sb3_gauss.distributions import ActionDistribution, SquashedDistribution, WishartNormal
from sb3_gauss.opponent import OpponentModel, OpponentModelCallback
from sb3_gauss.wrappers import GuidedAction, ShrinkToBounds

ENV, OBSERVATION = "Pendulum-v1", np.array([0.6, 0.8, -1.0], dtype=np.float32)


class Laplace(ActionDistribution):
    def build(self, mean, std, shape):
        return th.distributions.Laplace(mean, std / 2**0.5, validate_args=False)


def act(model):
    return model.predict(OBSERVATION, deterministic=True)[0]


# On-policy
options = dict(
    distribution="beta",
    std_source="head",
    std_init=0.3,
    std_bounds=(0.05, 0.5),
    std_schedule=dict(final=0.5, steps=1000),
    net_arch=dict(shared=[8], pi=[8], vf=[8]),
    layer_norm=False,
    activation_fn="elu",
    normalize_observations=dict(clip=5.0),
)
ppo = PPO(GaussPolicy, ENV, n_steps=16, batch_size=16, policy_kwargs=options, seed=0)
assert np.allclose(ppo.policy.std(OBSERVATION), 0.3)
ppo.learn(32).policy.set_std(0.2)
assert np.allclose(ppo.policy.std(OBSERVATION), 0.2)
ppo.save("ppo")
ppo.policy.save("policy.pth")
assert np.allclose(act(ppo), act(PPO.load("ppo")), atol=1e-6)
assert np.allclose(act(ppo), act(GaussPolicy.load("policy.pth")), atol=1e-6)
assert np.allclose(PPO(GaussPolicy, ENV, policy_kwargs=dict(std_init=0.25)).policy.log_std.exp().tolist(), 0.25)
A2C(GaussPolicy, ENV, policy_kwargs=dict(distribution=Laplace, preset="stock")).learn(10)
TRPO(GaussPolicy, ENV, n_steps=16, batch_size=16, policy_kwargs=dict(covariance="full")).learn(16)
RecurrentPPO(RecurrentGaussPolicy, ENV, n_steps=8, batch_size=8, policy_kwargs=dict(lstm_hidden_size=4)).learn(8)

stock = PPO("MlpPolicy", ENV, n_steps=16, batch_size=16).learn(16)
stock.save("stock")
assert np.allclose(act(stock), act(sb3_gauss.from_stock("stock", ENV, std_bounds=(0.01, 2))), atol=1e-5)

# Off-policy, with TD3's positional arguments
td3 = dict(policy_delay=3, target_policy_noise=0.1, target_noise_clip=0.3, exploration_std=0.2)
kls = dict(target_kl=0.05, target_kl_mean=1e-3, target_kl_std=1e-6, target_kl_penalty=1e-2)
for algorithm, own in {
    MPO: dict(kls, n_action_samples=4, dual_learning_rate=0.1, actor_target_interval=2),
    VIREL: dict(temperature="residual", residual_scale=0.1, policy_delay=1),
    STD3: dict(td3, weight_std=0.01, n_weight_samples=2),
    D2TD3: dict(td3, weight_std=0.02, smooth_target=False),
    NASTD3: dict(td3, gumbel_temperature=(2.0, 0.5)),
}.items():
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    networks = dict(net_arch=dict(pi=[8], qf=[8]), layer_norm=True, n_critics=3, weight_init="orthogonal")
    shared = dict(critic_learning_rate=2e-3, reward_scale=0.1, precision="float32", policy_kwargs=networks, seed=0)
    model = algorithm("MlpPolicy", ENV, 1e-3, 100, 16, 8, 0.01, 0.9, 2, 2, noise, None, None, False, 2, **shared, **own)
    assert (model.buffer_size, model.batch_size, model.gamma, model.n_steps) == (100, 8, 0.9, 2)
    assert all(getattr(model, name) == value for name, value in own.items())
    model.learn(24).train(2, 8)
    model.tau = 0.02
    observations = th.as_tensor(OBSERVATION[None], device=model.device)
    model.policy.set_training_mode(False)
    assert [q.shape for q in model.critic(observations, model.actor(observations))] == [(1, 1)] * 3
    assert model.critic_target.q1_forward(observations, model.actor(observations)).shape == (1, 1)
    model.save("model")
    model.save_replay_buffer("buffer")
    loaded = sb3_gauss.load("model", env=ENV, gamma=0.95)
    loaded.load_replay_buffer("buffer")
    assert type(loaded) is algorithm and np.allclose(act(loaded), act(model), atol=1e-6)
    assert np.allclose(act(copy.deepcopy(model.policy)), act(model))
    loaded.learn(4, reset_num_timesteps=False)
assert abs(sum(model.architecture()["0->1"].values()) - 1) < 1e-5
sb3_gauss.export_policy(model, "policy.pt2")

try:
    MPO("MlpPolicy", ENV, target_k=0.1)
except ValueError as error:
    assert "target_kl" in str(error)
else:
    raise AssertionError("a misspelt argument was taken")
assert issubclass(sb3_gauss.NonFiniteError, ValueError)


# The smaller parts
class Duel(gym.Wrapper):
    def __init__(self):
        env = ShrinkToBounds(GuidedAction(gym.make(ENV), lambda observation: np.zeros(1), weight=0.5), margin=0.5)
        space = gym.spaces.Dict(state=env.observation_space)
        super().__init__(gym.wrappers.TransformObservation(env, lambda state: dict(state=state), space))

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, dict(info, opponent_action=[0.5])


extractor = dict(features_extractor_class=OpponentModel, features_extractor_kwargs=dict(key="state", low=[0], high=[1]))
PPO(GaussPolicy, Duel(), n_steps=16, batch_size=16, policy_kwargs=extractor).learn(32, OpponentModelCallback())
actions, log_prob = SquashedDistribution(2).proba_distribution(th.zeros(3, 2), th.ones(2)).rsample_with_log_prob()
assert actions.shape == (3, 2) and log_prob.shape == (3,)
assert WishartNormal(th.zeros(2), th.tensor(1.0), th.tensor(4.0), th.eye(2)).entropy().isfinite()
