"""``smoothness_coef`` and ``symmetry``."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import PPO
from tests.algorithms.ppo.support import make
from tests.envs import SpacesEnv, box

SWAP = dict(permutation=[1, 0, 2], sign=[1, 1, -1])
SYMMETRY = dict(observation=SWAP, action=dict(permutation=[1, 0]))
RAW = dict(normalize_observations=False)


def legs(observation_space=None):
    return SpacesEnv(observation_space or box([0, 0, -1], [5, 5, 1]), box([0, 0], [40, 40]))


def swap(obs):
    return th.stack([obs[:, 1], obs[:, 0], -obs[:, 2]], dim=1)


def mean(model, obs):
    return (model.predict(np.asarray(obs), deterministic=True)[0] - 20) / 20


def test_the_losses_are_their_definitions():
    symmetry = dict(SYMMETRY, loss_coef=3.0)
    settings = dict(batch_size=16, n_epochs=1, learning_rate=0.0, normalize_advantage=False, normalize_returns=False)
    model = make(legs(), policy_kwargs=RAW, smoothness_coef=2.0, symmetry=symmetry, **settings)
    model.policy.action_net.mean_net[0].weight.data.mul_(20)
    model.learn(1)
    buffer, log = model.rollout_buffer, model.logger.name_to_value
    obs, actions = th.tensor(buffer.observations), th.tensor(buffer.actions)
    means = mean(model, obs)
    changes = [np.square(means[t + 1] - means[t]).sum() for t in range(15) if t % 5 != 4]  # episodes have 5 steps
    asymmetry = np.square(mean(model, swap(obs)) - means[:, ::-1]).sum(1).mean()
    log_probs = model.policy.evaluate_actions(swap(obs), actions.flip(1))[1].detach().numpy()
    ratio, advantages = np.exp(log_probs - buffer.log_probs.ravel()), buffer.advantages.ravel()
    surrogate = (advantages + np.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)).mean() / 2
    assert log["train/smoothness_loss"] == pytest.approx(np.mean(changes), rel=1e-3)
    assert log["train/symmetry_loss"] == pytest.approx(asymmetry, rel=1e-3)
    assert log["train/policy_gradient_loss"] == pytest.approx(-surrogate, rel=1e-3)
    total = -surrogate + 0.5 * log["train/value_loss"] + 2 * np.mean(changes) + 3 * asymmetry
    assert log["train/loss"] == pytest.approx(total, rel=1e-3)
    assert log["train/approx_kl"] < 1e-6 < abs(ratio - 1).max()  # the mirror images do not count towards target_kl


def test_each_penalty_shrinks_what_it_measures():
    obs = th.rand(200, 3, generator=th.Generator().manual_seed(0)) * th.tensor([5, 5, 2]) - th.tensor([0, 0, 1])
    symmetry = dict(SYMMETRY, augment=False, loss_coef=30.0)
    plain, smooth, even = (
        make(legs(), **x).learn(160) for x in ({}, {"smoothness_coef": 30.0}, {"symmetry": symmetry})
    )
    assert mean(smooth, obs).std(0).sum() < mean(plain, obs).std(0).sum() / 2
    before, after = (abs(mean(model, swap(obs)) - mean(model, obs)[:, ::-1]).mean() for model in (plain, even))
    assert after < before / 2


def test_compiled_it_learns_the_same_with_every_form_of_mirror(traced, tmp_path):
    def weights(observation, **kwargs):
        env = legs(spaces.Dict(joints=box([0, 0, -1], [5, 5, 1]), mode=spaces.Discrete(3)))
        symmetry = dict(SYMMETRY, observation=observation, loss_coef=1.0)
        model = make(env, policy_kwargs=dict(actor_keys=["joints"]), smoothness_coef=1.0, symmetry=symmetry, **kwargs)
        model.learn(32).save(tmp_path / "model")
        assert model.compiled == kwargs["compile"]
        return PPO.load(tmp_path / "model", env).policy.parameters_to_vector()

    compiled = weights(dict(joints=SWAP, mode=dict(permutation=[2, 1, 0])), compile=True)
    assert len(traced) == 1
    for mirror in (
        dict(joints=f"{__name__}:swap", mode=lambda x: 2 - x),
        lambda x: dict(joints=swap(x["joints"]), mode=2 - x["mode"]),
    ):
        np.testing.assert_allclose(weights(mirror, compile=False), compiled, atol=1e-4)


def test_discrete_actions_are_mirrored():
    model = PPO(
        "MlpPolicy",
        "CartPole-v1",
        n_steps=8,
        batch_size=8,
        n_epochs=1,
        symmetry=dict(observation=th.neg, action=dict(permutation=[1, 0])),
    )
    calls, evaluate = [], model.policy.evaluate_actions
    model.policy.evaluate_actions = lambda *args: calls.append(copy.deepcopy(args)) or evaluate(*args)
    model.learn(1)
    obs, actions = calls[-1]
    assert th.equal(obs[8:], -obs[:8]) and th.equal(actions[8:], 1 - actions[:8])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(observation=dict(permutation=[1, 0])), "list each of 0 to 2 once"),
        (dict(observation=dict(sign=[1, 1, 2])), "each 1 or -1"),
        (dict(observation=dict(sign=[-1, 1, 1])), "leads outside"),
        (dict(observation=lambda x: x / 2), "not its own inverse"),
        (dict(observation=lambda x: x[:, :2]), "does not fit"),
        (dict(observation=lambda x: x.mul_(-1)), "changes its input"),
        (dict(observation=lambda x: x[:, 7]), "fails on a batch"),
        (dict(action="no.such.mirror"), "cannot be imported"),
        (dict(action=None), "is not a mirror"),
        (dict(augment=False), "does nothing"),
        (dict(loss_coeff=1), "Did you mean 'loss_coef'"),
    ],
)
def test_a_bad_symmetry_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        make(legs(), symmetry=SYMMETRY | change)


def test_what_does_not_fit_the_environment_is_refused():
    with pytest.raises(ValueError, match=r"not its own inverse.*\[0, 1, 2\]"):
        make(legs(spaces.Box(-np.inf, np.inf, (3,))), symmetry=dict(SYMMETRY, observation=dict(permutation=[1, 2, 0])))
    with pytest.raises(ValueError, match=r"each key of the space, \['a', 'b'\]"):
        make(legs(spaces.Dict(a=box([0], [1]), b=box([0], [1]))), symmetry=dict(SYMMETRY, observation=dict(a={})))
    with pytest.raises(ValueError, match="norm_obs=False"):
        make(VecNormalize(DummyVecEnv([legs])), symmetry=SYMMETRY).learn(1)
    with pytest.raises(ValueError, match="smoothness_coef needs a Box"):
        PPO("MlpPolicy", "CartPole-v1", smoothness_coef=1.0)


@pytest.mark.parametrize(
    ("space", "mirror"),
    [
        (spaces.Box(-1, 1, (2,), np.float64), lambda x: x @ th.tensor([[0.0, 1.0], [1.0, 0.0]])),
        (spaces.MultiDiscrete([3, 3]), lambda x: th.tensor([2, 1, 0])[x]),
        (spaces.MultiBinary(2), lambda x: x ^ 1),
    ],
)
def test_a_mirror_trains_on_the_type_that_it_was_tried_on(space, mirror):
    types = []

    def noting(x):
        types.append(x.dtype)
        return mirror(x)

    model = make(SpacesEnv(space, space), symmetry=dict(observation=noting, action=noting))
    tried = len(types)
    model.learn(1)
    assert set(types[tried:]) == set(types[:tried]) and len(set(types)) == 1
