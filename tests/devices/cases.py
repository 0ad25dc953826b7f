"""Every class on a second device. To add a case, write a test here, or add a line to ``MODELS``.

``test_second_device.py`` runs this file. To run a part of it: ``pytest tests/devices/cases.py -k NAME``.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_gauss import PPO, SAC, STD3, NonFiniteError, OffPolicyActorCritic, export_policy, from_stock
from sb3_gauss.algorithms.loading import ALGORITHMS
from sb3_gauss.distributions import FAMILIES
from tests.algorithms.off_policy.support import same, snapshot, spoil_rewards
from tests.batched import TensorClocks
from tests.devices.device import DEVICE, traffic, without_float64
from tests.envs import SpacesEnv
from tests.imitation import support
from tests.imitation.support import act, fit, shown

OFF_POLICY = {name: kind for name, kind in ALGORITHMS.items() if issubclass(kind, OffPolicyActorCritic)}
OBSERVATIONS = shown(2).observations


def make(algorithm, env=None, device=DEVICE, options=None, **kwargs):
    if issubclass(algorithm, OffPolicyActorCritic):
        kwargs = {"learning_starts": 8, "batch_size": 8, **kwargs}
    elif algorithm is PPO:
        kwargs = {"compile": False, **kwargs}
    return support.make(algorithm, env, policy_kwargs={"net_arch": [8], **(options or {})}, device=device, **kwargs)


MODELS = {
    **{name: partial(make, algorithm) for name, algorithm in ALGORITHMS.items()},
    **{f"stock-{name}": partial(make, sb3.PPO, options=dict(distribution=name)) for name in FAMILIES},
    "recurrent": partial(make, RecurrentPPO, n_steps=8, batch_size=8, n_epochs=1),
    "PPO-sde": partial(make, PPO, use_sde=True, options=dict(normalize_observations=True)),
    "SAC-sde": partial(make, SAC, use_sde=True),
    "batch-norm": partial(make, SAC, options=dict(norm="batch")),
}


def precision_of(name):
    """Take float64 away, unless the model's family is one that MPS refuses."""
    family = FAMILIES.get(name.removeprefix("stock-"))
    return without_float64() if family is None or family.runs_on_mps else nullcontext()


def assert_acts_alike(first, second):
    np.testing.assert_allclose(*(support.normalized(act(model, OBSERVATIONS)) for model in (first, second)), atol=1e-4)


def test_the_device_has_the_rules_of_a_gpu():
    x = th.ones(2, device=DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        x + th.ones(2)
    with pytest.raises(TypeError):
        x.numpy()
    with without_float64(), pytest.raises(TypeError, match="float64"):
        x.double()
    traffic.clear()
    assert (x.sum().item(), x.tolist(), bool(x[0]), th.equal(x, th.ones(2).to(DEVICE))) == (2, [1, 1], True, True)
    assert traffic == dict(syncs=4, uploads=1)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_learns_and_moves_between_the_devices(name, tmp_path):
    with precision_of(name):
        model = MODELS[name]()
        before = snapshot(model.policy)
        model.learn(12).save(tmp_path / "model")
        assert not same(before, snapshot(model.policy))
        assert {tensor.device for tensor in (*model.policy.parameters(), *model.policy.buffers())} == {DEVICE}
        model.predict(OBSERVATIONS)
        on_cpu = type(model).load(tmp_path / "model", device="cpu")
        assert_acts_alike(model, on_cpu)
        on_cpu.save(tmp_path / "model")
        back = type(model).load(tmp_path / "model", SpacesEnv(), device=DEVICE)
        assert_acts_alike(model, back)
        back.learn(6, reset_num_timesteps=False)
        export_policy(back, tmp_path / "policy.pt")  # it compares the file with predict
        assert back.policy.device == DEVICE


@pytest.mark.parametrize("name", MODELS)
def test_a_clone_is_adjusted_and_goes_on_learning(name):
    with precision_of(name):
        model = MODELS[name]()
        fit(model, shown(2), epochs=1)
        before = support.normalized(act(model, OBSERVATIONS))
        model.policy.fit_normalizer(1.5 * OBSERVATIONS)
        np.testing.assert_allclose(support.normalized(act(model, OBSERVATIONS)), before, atol=1e-3)
        if not name.endswith(("TD3", "sde")):  # set_std does not apply to these
            model.policy.set_std(0.25)
        model.learn(10)


def test_from_stock_needs_no_float64(tmp_path, monkeypatch):
    env = VecNormalize(make_vec_env(SpacesEnv))
    stock = sb3.PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, device="cpu").learn(16)
    stock.save(tmp_path / "stock")

    def get_device(device):
        return DEVICE if device == "auto" else th.device(device)

    for module in ("base_class", "save_util"):
        monkeypatch.setattr(f"stable_baselines3.common.{module}.get_device", get_device)
    with without_float64():
        model = from_stock(tmp_path / "stock.zip", SpacesEnv(), vec_normalize=env)
        assert model.policy.device == DEVICE
        np.testing.assert_allclose(act(model, OBSERVATIONS), act(stock, env.normalize_obs(OBSERVATIONS)), atol=1e-4)
        model.learn(16)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_distribution_exchanges_nothing_with_the_host(name):
    policy, obs = MODELS[f"stock-{name}"]().policy, th.as_tensor(OBSERVATIONS, device=DEVICE)
    traffic.clear()
    distribution = policy.action_net.distribution(*policy.action_net(obs, all_outputs=True))
    distribution.log_prob(distribution.sample()), distribution.entropy()
    assert not +traffic


class Traffic(BaseCallback):
    """Measures the traffic of an average step, once the updates are under way."""

    FIRST, STEPS = 20, 8

    def _on_step(self):
        if self.num_timesteps == self.FIRST:
            traffic.clear()
        self.per_step = {name: count / self.STEPS for name, count in traffic.items()}
        return self.num_timesteps < self.FIRST + self.STEPS

    @classmethod
    def of(cls, model):
        model.learn(100, callback := cls())
        return callback.per_step


@pytest.fixture(scope="module")
def stock_traffic():
    settings = dict(buffer_size=100, learning_starts=18, batch_size=8, policy_kwargs=dict(net_arch=[8]))
    return Traffic.of(sb3.TD3("MlpPolicy", SpacesEnv(), device=DEVICE, **settings))


@pytest.mark.parametrize("name", OFF_POLICY)
def test_an_off_policy_step_waits_for_the_device_no_more_than_stock_td3(name, stock_traffic):
    model = MODELS[name](learning_starts=16)
    model.policy.fit_normalizer(OBSERVATIONS.repeat(1000, 0))  # as in a long run, the statistics seldom change
    ours = Traffic.of(model)
    assert ours["syncs"] <= stock_traffic["syncs"] == 2.5
    assert ours["uploads"] <= stock_traffic["uploads"]


def test_ppos_updates_are_those_of_the_cpu():
    on_cpu, on_device = (make(PPO, device=device, batch_size=8).learn(16) for device in ("cpu", DEVICE))
    th.testing.assert_close(snapshot(on_device.policy), snapshot(on_cpu.policy), check_device=False, atol=1e-5, rtol=0)


@pytest.mark.parametrize("algorithm", [STD3, SAC])
def test_the_updates_and_their_average_are_those_of_the_cpu(algorithm):
    class Meddle(BaseCallback):
        def _on_step(self):
            if self.num_timesteps == 13:  # the average must start again
                next(self.model.actor.parameters()).data.mul_(2)
            return True

    on_cpu, on_device = (make(algorithm, device=x, actor_averaging=1).learn(17, Meddle()) for x in ("cpu", DEVICE))
    assert on_device.policy.average.count == on_cpu.policy.average.count == 5
    th.testing.assert_close(snapshot(on_device.policy), snapshot(on_cpu.policy), check_device=False, atol=1e-4, rtol=0)


def test_an_update_that_is_not_finite_raises_and_changes_nothing():
    model = make(STD3, actor_averaging=0).learn(11)
    before = [snapshot(part) for part in (model.policy, model.critic.optimizer)]
    spoil_rewards(model)
    with pytest.raises(NonFiniteError):
        model.train(2)
    assert all(map(same, before, map(snapshot, (model.policy, model.critic.optimizer))))


@pytest.mark.parametrize(("algorithm", "device"), [(PPO, DEVICE), (SAC, "cpu")])
def test_a_simulator_on_the_device_trains(algorithm, device):
    model = make(algorithm, TensorClocks(device=DEVICE), device).learn(24)
    assert {(episode["l"], episode["r"]) for episode in model.ep_info_buffer} == {(3, 6), (4, 10)}
