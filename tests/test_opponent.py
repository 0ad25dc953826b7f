import copy
import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from examples import pursuit
from sb3_gauss.cli import main
from sb3_gauss.opponent import OpponentModel, OpponentModelCallback
from tests.envs import SpacesEnv, box
from tests.export.support import assert_exports, trained
from tests.policies.support import assert_round_trips, make_model

OPTIONS = dict(key="other", low=[0, -1], high=[10, 1], net_arch=[16])


class Duel(SpacesEnv):
    """The opponent answers the observation from before the step, which is far from standard."""

    def __init__(self, report=lambda action: action):
        super().__init__(gym.spaces.Dict(other=box([90], [110]), own=box([-1], [1])), box([-1], [1]))
        self.report = report

    def reset(self, **kwargs):
        self.last, info = super().reset(**kwargs)
        return self.last, info

    def step(self, action):
        x = (self.last["other"][0] - 100) / 10
        answer = np.array([5 + 4 * x, -0.5 * x]) + self.np_random.normal(0, [0.5, 0.3])
        self.last, *rest, _ = super().step(action)
        return self.last, *rest, {"opponent_action": self.report(answer)}


def agent(algorithm=PPO, env=None, policy=None, hyperparams=None, extractor=OPTIONS, **options):
    options |= dict(features_extractor_class=OpponentModel, features_extractor_kwargs=extractor)
    return make_model(algorithm, env or Duel(), policy, hyperparams, **options)


def predictor_weights(model):
    extractors = (model.policy.pi_features_extractor, model.policy.vf_features_extractor)
    return [th.nn.utils.parameters_to_vector(part.predictor.parameters()).detach() for part in extractors]


def features(model):
    observation = dict(other=np.float32([[93], [100], [107]]), own=np.zeros((3, 1), np.float32))
    return model.policy.extract_features(model.policy.obs_to_tensor(observation)[0]).detach().numpy()


class Watch(BaseCallback):
    def __init__(self):
        super().__init__()
        self.logs, self.ratios = [], []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.logs.append(dict(self.logger.name_to_value))
        batch = next(copy.deepcopy(self.model.rollout_buffer).get())
        log_prob = self.model.policy.evaluate_actions(batch.observations, batch.actions)[1]
        self.ratios += (log_prob - batch.old_log_prob).exp().tolist()


def test_it_finds_the_opponents_mean_and_std():
    model = agent(env=make_vec_env(Duel, 16), hyperparams=dict(n_steps=32, batch_size=512, n_epochs=1))
    watch = Watch()
    model.learn(6 * 512, [OpponentModelCallback(learning_rate=5e-3, n_epochs=10), watch])
    x = np.array([[-0.7], [0], [0.7]])
    np.testing.assert_allclose(features(model)[:, 2:4], x * [0.8, -0.5], atol=0.12)
    np.testing.assert_allclose(features(model)[:, 4:], [[0.1, 0.3]] * 3, rtol=0.35)
    # The second rollout is the first with fitted weights, and the first with normalised inputs.
    assert watch.logs[1]["opponent/rmse"] < 0.3 < watch.logs[0]["opponent/rmse"]
    assert watch.logs[-1]["opponent/nll"] == pytest.approx(np.log(2 * np.pi * np.e * 0.1 * 0.3), abs=0.25)
    assert watch.logs[-1]["opponent/std"] == pytest.approx(0.2, abs=0.04)
    np.testing.assert_allclose(watch.ratios, 1, atol=1e-5)


def test_the_update_sees_the_model_that_collected_the_rollout(monkeypatch):
    model, ratios = agent(), []
    evaluate = model.policy.evaluate_actions

    def train():
        batch = next(model.rollout_buffer.get())
        ratios.append((evaluate(batch.observations, batch.actions)[1] - batch.old_log_prob).exp().detach())
        PPO.train(model)

    monkeypatch.setattr(model, "train", train)
    model.learn(32, OpponentModelCallback(learning_rate=0.05))
    th.testing.assert_close(th.cat(ratios), th.ones(32))


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (PPO, None, dict(optimizer_kwargs=dict(weight_decay=0.1))),
        (PPO, None, dict(share_features_extractor=False)),
        (A2C, None, {}),
        (TRPO, None, {}),
        (RecurrentPPO, None, {}),
        (PPO, "MultiInputPolicy", {}),
        (TRPO, "MultiInputPolicy", {}),
    ],
)
def test_only_the_callback_changes_the_prediction(algorithm, policy, options):
    model, callback = agent(algorithm, policy=policy, **options), OpponentModelCallback()
    first = predictor_weights(model)
    model.learn(16, callback)
    fitted = predictor_weights(model)
    assert not any(map(th.equal, first, fitted))
    model.learn(16)
    assert all(map(th.equal, fitted, predictor_weights(model)))


@pytest.mark.parametrize("policy", [None, "MultiInputPolicy"])
def test_it_starts_at_the_centre_and_draws_no_sample(policy):
    model = agent(policy=policy)
    np.testing.assert_allclose(features(model)[:, 2:], [[0, 0, 0.5, 0.5]] * 3, atol=0.05)
    np.testing.assert_array_equal(features(model), features(model))


def test_it_is_saved_and_exported(tmp_path):
    model = agent().learn(24, OpponentModelCallback())
    np.testing.assert_array_equal(features(assert_round_trips(model, tmp_path)), features(model))
    assert_exports(trained(model), tmp_path / "policy.onnx")


def test_it_works_from_a_zoo_config(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Duel-v0", gym.envs.registration.EnvSpec("Duel-v0", Duel))
    (tmp_path / "config.yml").write_text(f"""
Duel-v0:
  policy: sb3_gauss.GaussPolicy
  n_timesteps: 128
  n_steps: 64
  callback: sb3_gauss.opponent.OpponentModelCallback
  policy_kwargs:
    features_extractor_class: sb3_gauss.opponent.OpponentModel
    features_extractor_kwargs: {OPTIONS}
""")
    flags = f"--algo gauss_ppo --env Duel-v0 --seed 0 --eval-freq -1 -f {tmp_path} -conf {tmp_path / 'config.yml'}"
    assert main(["train", *flags.split()]) == 0
    assert (features(PPO.load(tmp_path / "gauss_ppo/Duel-v0_1/Duel-v0.zip"))[:, 4:] != 0.5).all()


def test_steps_without_an_action_are_skipped():
    model = agent(env=Duel(lambda action: action if action[0] > 5 else None))
    model.learn(48, OpponentModelCallback(learning_rate=1e-2))
    assert features(model)[1:, 2].min() > 0.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: agent(env=Duel(lambda action: None)), "Return it from step"),
        (lambda: agent(env=Duel(lambda action: action[:1])), "has 1 numbers"),
        (lambda: agent(env=Duel(lambda action: action * np.nan)), "opponent_action.*not finite"),
        (lambda: agent(env=SpacesEnv()), "Dict"),
        (lambda: agent(extractor=dict(OPTIONS, key="othr")), "Did you mean 'other'"),
        (lambda: agent(extractor=dict(OPTIONS, high=[0, 1])), "no range"),
        (lambda: agent(extractor=dict(OPTIONS, high=[1, 1, 1])), "wrong length"),
        (lambda: make_model(env=Duel()), "nothing to fit"),
        (lambda: SAC("MultiInputPolicy", Duel(), buffer_size=8), "cannot serve SAC"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make().learn(16, OpponentModelCallback())


def test_the_pursuit_example_predicts_the_evader(tmp_path):
    pursuit.main(["--steps", "4096", "--out", str(tmp_path / "scores.json")])
    without, with_model = json.loads((tmp_path / "scores.json").read_text())
    assert "rmse" not in without and with_model["rmse"] < 0.9 * with_model["rmse_of_a_constant"]


def test_apply_reaches_every_module():
    extractor, seen = agent().policy.features_extractor, []
    extractor.apply(seen.append)
    assert set(seen) == set(extractor.modules())
