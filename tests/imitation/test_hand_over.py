import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import MPO, PPO, SAC, STD3
from sb3_gauss.networks.batch_norm import batch_norms
from sb3_gauss.policies import hand_over
from tests.algorithms.off_policy.support import ALGORITHMS, same, snapshot
from tests.envs import SpacesEnv, box
from tests.imitation.support import ON_POLICY, act, fit, make, name, normalized, shown

OBSERVATIONS = shown(4).observations


def cloned(algorithm, env=None, **kwargs):
    model = make(algorithm, env, **kwargs)
    fit(model, shown(8), 3)
    return model


def actions(model):
    return normalized(act(model, OBSERVATIONS))


def critic_output(model):
    if hasattr(model, "critic_target"):
        return model.critic_target.q_networks[0][-1].bias.detach().clone()
    return model.policy.value_net[-1].bias.detach().clone()


@pytest.mark.parametrize("algorithm", [*ON_POLICY, *ALGORITHMS], ids=name)
def test_the_critic_learns_before_the_actor_even_across_saving(algorithm, tmp_path, monkeypatch):
    for constant, value in dict(OFF_POLICY_STEPS=20, ON_POLICY_STEPS=2, ROLLOUTS=2, RAMP=0.1).items():
        monkeypatch.setattr(hand_over, constant, value)
    shifted = SpacesEnv(box([0, 2, 100], [2, 7, 120]))  # so the normaliser moves
    model = cloned(algorithm, shifted, learning_rate=0.01)
    start, critic = actions(model), critic_output(model)
    model.save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", shifted).learn(32)
    # The temperature of NASTD3's mixture falls during learn().
    np.testing.assert_allclose(actions(model), start, atol=0.02 if algorithm.__name__ == "NASTD3" else 1e-4)
    assert not th.equal(critic_output(model), critic)
    model.save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", shifted).learn(32)
    assert abs(actions(model) - start).max() > 1e-3


@pytest.mark.parametrize("algorithm", [PPO, sb3.PPO], ids=name)
def test_the_critic_does_not_move_the_layers_that_it_shares(algorithm):
    model = cloned(algorithm, policy_kwargs=dict(net_arch=dict(shared=[16], pi=[], vf=[])), learning_rate=0.01)
    start = actions(model)
    np.testing.assert_allclose(actions(model.learn(32)), start, atol=1e-4)


@pytest.mark.parametrize("algorithm", [PPO, sb3.PPO, STD3], ids=name)
def test_the_rate_rises_to_that_of_a_policy_that_was_never_cloned(algorithm, monkeypatch):
    monkeypatch.setattr(hand_over, "FIRST_KL", hand_over.LAST_KL)

    def move(state):
        options = dict(policy_delay=1, learning_starts=15) if algorithm is STD3 else dict(n_epochs=1)
        model = cloned(algorithm, policy_kwargs=dict(normalize_observations=False), **options)
        model.policy.hand_over = state
        layer = model.actor.mu[-2] if algorithm is STD3 else model.policy.action_net.mean_net[-1]
        before = layer.weight.detach().clone()
        model.learn(16)
        return (layer.weight - before).abs().max().item()  # Adam's first step is the learning rate

    wait, rollouts = (1000, None) if algorithm is STD3 else (500, 100)
    full = move(hand_over.NoHandOver())
    assert move(hand_over.HandOver(2 * wait, rollouts)) == pytest.approx(full / 4, rel=0.01)
    assert move(hand_over.HandOver(5 * wait, rollouts)) == pytest.approx(full, rel=0.01)


@pytest.mark.parametrize(("timesteps", "limit"), [(0, 5e-4), (80_000, 2e-3), (270_000, None)])
def test_ppo_limits_the_kl_of_a_clone(timesteps, limit):
    options = dict(learning_rate=0.01, policy_kwargs=dict(normalize_observations=dict(frozen=True)))
    before, model = cloned(PPO, **options).policy, cloned(PPO, **options)
    model.policy.hand_over, model.policy.clock.steps = hand_over.HandOver(10_000, 100, 50_000), 50_000 + timesteps
    obs = th.as_tensor(model.learn(16).rollout_buffer.observations.reshape(16, 3))
    old, new = (policy.get_distribution(obs).distribution for policy in (before, model.policy))
    normals = (th.distributions.Normal(side.loc, side.scale) for side in (old, new))
    kl = th.distributions.kl_divergence(*normals).sum(1).mean().item()
    assert kl > 0.05 if limit is None else kl == pytest.approx(limit, rel=0.3)


@pytest.mark.parametrize(("algorithm", "options"), [(STD3, {}), (MPO, {}), (SAC, dict(action_scale=[2000, 0.4, 0.04]))])
def test_a_clone_acts_from_the_first_step(algorithm, options):
    env = SpacesEnv()
    model = cloned(algorithm, env, learning_starts=1000, policy_kwargs=options)
    before = snapshot(model.critic.q_networks[0][-1])
    buffer = model.learn(60).replay_buffer
    noise = normalized(np.array(env.actions)) - normalized(act(model, buffer.observations[:60, 0]))
    assert 0.05 < noise.std() < 0.25
    assert same(before, snapshot(model.critic.q_networks[0][-1]))  # learning_starts still delays the updates


class OwnExtractor(FlattenExtractor):
    """The layers behind it cannot be adjusted to new statistics."""


@pytest.mark.parametrize("algorithm", [PPO, STD3])
def test_a_clone_that_cannot_be_adjusted_keeps_its_statistics(algorithm):
    shifted = SpacesEnv(box([0, 2, 100], [2, 7, 120]))
    model = cloned(
        algorithm, shifted, policy_kwargs=dict(features_extractor_class=OwnExtractor, normalize_observations=True)
    )
    start = actions(model)
    np.testing.assert_array_equal(actions(model.learn(48)), start)


def test_batch_norm_does_not_move_a_clone_once_the_wait_is_over(monkeypatch):
    monkeypatch.setattr(hand_over, "OFF_POLICY_STEPS", 60)
    shifted = SpacesEnv(box([0, 2, 100], [2, 7, 120]))
    model = cloned(
        SAC, shifted, learning_rate=1e-12, policy_delay=1, batch_size=256, buffer_size=1000, learning_starts=256
    )
    for layer in batch_norms(model.actor):
        layer.momentum = 0.1
    start = actions(model)
    np.testing.assert_allclose(actions(model.learn(256 + 60)), start, atol=1e-4)
    assert abs(actions(model.learn(20, reset_num_timesteps=False)) - start).mean() < 0.02


@pytest.mark.parametrize("algorithm", [PPO, STD3])
def test_a_clone_is_not_trained_on_normalised_observations(algorithm):
    model = cloned(algorithm)
    start = actions(model)
    model.set_env(VecNormalize(DummyVecEnv([SpacesEnv])))
    with pytest.raises(ValueError, match="norm_obs=False"):
        model.learn(32)
    model.set_env(VecNormalize(DummyVecEnv([SpacesEnv]), norm_obs=False))
    np.testing.assert_allclose(actions(model.learn(32)), start, atol=1e-4)


class Attending(FlattenExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.value = th.nn.Linear(3, 3)

    def forward(self, observations):
        return self.value(observations)


@pytest.mark.parametrize("algorithm", [PPO, sb3.PPO], ids=name)
def test_a_layer_named_value_in_the_features_extractor_waits_too(algorithm):
    model = cloned(algorithm, policy_kwargs=dict(features_extractor_class=Attending, normalize_observations=True))
    start = actions(model)
    np.testing.assert_array_equal(actions(model.learn(32)), start)
