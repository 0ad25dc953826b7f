"""Under SB3's own algorithms, the critic learns as one of standardised returns would."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from stable_baselines3 import PPO

import sb3_gauss
from sb3_gauss.networks.return_scale import ReturnScale
from tests.envs import SpacesEnv
from tests.policies.support import ALGORITHMS, make_model, observations


def test_a_step_is_that_of_a_critic_whose_output_and_returns_are_divided_by_their_std():
    model = make_model(optimizer_class=th.optim.SGD, optimizer_kwargs=dict(weight_decay=0.1)).learn(16)
    policy, std = model.policy, 300.0
    policy.stock_loop.returns.scale, layer = ReturnScale(0, std), policy.value_layers()[-1]
    reference, obs = copy.deepcopy(policy.value_net), th.as_tensor(observations(policy))
    for parameter in reference[-1].parameters():
        parameter.data /= std
    returns = 100 * th.randn(len(obs), 1)
    for value, optimizer, target in [
        (
            reference(policy.extract_features(obs)),
            th.optim.SGD(reference.parameters(), 0.01, weight_decay=0.1),
            returns / std,
        ),
        (policy.predict_values(obs), policy.optimizer, returns),
    ]:
        optimizer.zero_grad()
        (0.5 * th.nn.functional.mse_loss(value, target)).backward()
        optimizer.step()
    th.testing.assert_close(layer.weight, std * reference[-1].weight)
    th.testing.assert_close(layer.bias, std * reference[-1].bias)
    th.testing.assert_close(policy.value_net[0].weight.grad, reference[0].weight.grad, atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_scale_is_that_of_the_returns_which_the_policy_never_sees(algorithm):
    settings = dict(n_steps=64) | ({"batch_size": 64} if "batch_size" in ALGORITHMS[algorithm] else {})
    model = make_model(algorithm, TransformReward(SpacesEnv(), lambda r: 1e3 * r), hyperparams=settings).learn(64)
    factor = 2 if algorithm.__name__ == "TRPO" else 1  # it has no vf_coef
    assert model.policy.stock_loop.returns.scale.std == pytest.approx(factor * model.rollout_buffer.returns.std(), 0.1)


def test_ppo_learns_the_same_in_any_units_of_the_reward():
    small, large = (make_model(env=TransformReward(SpacesEnv(), factor.__mul__)).learn(32) for factor in (1e-2, 1e4))
    obs = observations(small.policy)
    np.testing.assert_allclose(*(model.predict(obs, deterministic=True)[0] for model in (small, large)), 1e-3)
    values = [model.policy.predict_values(th.as_tensor(obs)) for model in (small, large)]
    th.testing.assert_close(1e6 * values[0], values[1], rtol=0.02, atol=10)


def test_after_learn_a_saliency_is_the_true_one_and_the_policy_can_be_copied():
    policy = make_model(env=TransformReward(SpacesEnv(), lambda r: 1e3 * r)).learn(16).policy
    obs = th.as_tensor(observations(policy, 2)).requires_grad_()
    found = th.autograd.grad(policy.predict_values(obs).sum(), obs)[0]
    plain = pickle.loads(pickle.dumps(policy.value_net))
    th.testing.assert_close(found, th.autograd.grad(plain(policy.extract_features(obs)).sum(), obs)[0])
    th.testing.assert_close(copy.deepcopy(policy).predict_values(obs), policy.predict_values(obs))


def test_weights_that_the_user_sets_are_kept():
    model = make_model(env=TransformReward(SpacesEnv(), lambda r: 1e3 * r), hyperparams=dict(learning_rate=0.0))
    bias = model.policy.value_layers()[-1].bias
    bias.data.fill_(50)
    assert model.learn(8).rollout_buffer.values.mean() == pytest.approx(50, abs=5)
    bias.data.fill_(-20)
    model.train()
    assert bias.item() == pytest.approx(-20)


def test_it_is_off_in_the_stock_preset_and_in_an_older_archive():
    assert not make_model(preset="stock").policy.stock_loop.normalize_returns
    assert not PPO.load(Path(__file__).parents[1] / "stored/archive_v3/ppo_own.zip").policy.stock_loop.normalize_returns


@pytest.mark.parametrize("wanted", [True, False])
def test_our_ppo_goes_on_as_sb3s_did(wanted, tmp_path):
    make_model(normalize_returns=wanted).learn(8).save(tmp_path / "model")
    assert sb3_gauss.PPO.load(tmp_path / "model").normalize_returns is wanted


def test_our_ppo_names_its_own_argument():
    with pytest.raises(ValueError, match="Move it out of policy_kwargs"):
        sb3_gauss.PPO("MlpPolicy", SpacesEnv(), policy_kwargs=dict(normalize_returns=False))
