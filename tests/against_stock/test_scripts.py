"""What scripts for SB3 do works with the import changed, or is refused with the name of our way."""

import copy
import inspect
import textwrap
import threading

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_gauss
from sb3_gauss import PPO, SAC, TD3, VIREL, NonFiniteError
from tests.algorithms.off_policy.support import Doubling, camera_space, make, same, snapshot
from tests.algorithms.ppo import support as ppo
from tests.envs import SpacesEnv

OBS = np.array([[0.1, 2.0, 101.0]], np.float32)
BUILDERS = dict(PPO=ppo.make, stock=ppo.make_stock, SAC=lambda: make(SAC), TD3=lambda: make(TD3))


def test_td3_takes_sb3s_arguments_in_their_order():
    stock = list(inspect.signature(sb3.TD3).parameters)
    assert list(inspect.signature(TD3).parameters)[: len(stock)] == stock
    assert all(issubclass(getattr(sb3_gauss, name), TD3) for name in ("STD3", "D2TD3", "NASTD3"))
    assert (make(TD3).target_policy_noise, make(sb3_gauss.STD3).target_policy_noise) == (0.2, 0)


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_predict_is_right_while_another_thread_trains(norm):
    options = dict(norm=norm, normalize_observations=dict(frozen=True))
    model = make(SAC, policy_kwargs=options, actor_averaging=float(norm == "layer"), learning_rate=0.05).learn(40)
    model.lr_schedule = lambda _: 0.0
    for layer in model.actor.modules():
        layer.momentum = 0.0
    model.policy.average.count.fill_(10**9)  # so the average stays where it is, far from the trained weights
    expected, found = model.predict(OBS, deterministic=True)[0], []
    thread = threading.Thread(target=lambda: [model.learn(2, reset_num_timesteps=False) for _ in range(15)])
    thread.start()
    while thread.is_alive():
        found.append(model.predict(OBS, deterministic=True)[0])
    errors = model.policy.scale_action(np.array(found)) - model.policy.scale_action(expected)
    assert len(found) > 15 and abs(errors).max() < 0.02


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_a_call_in_train_mode_spoils_no_statistics(norm):
    model = make(SAC, policy_kwargs=dict(norm=norm)).learn(20)
    before = snapshot(model.policy)
    model.policy.train()
    model.actor(th.tensor(OBS))
    assert same(before, snapshot(model.policy))


def test_the_actors_parameters_give_its_action_as_in_sb3():
    actor = make(SAC).learn(20).actor
    mean, log_std, others = actor.get_action_dist_params(th.tensor(OBS))
    th.manual_seed(0)
    expected = (mean + log_std.exp() * th.randn(1, 3)).tanh()
    th.manual_seed(0)
    th.testing.assert_close(actor(th.tensor(OBS)), expected)
    assert others == {}


def test_sb3s_train_in_a_subclass_is_refused_and_one_that_calls_ours_is_not():
    pasted = dict(vars(inspect.getmodule(sb3.SAC)))
    exec(textwrap.dedent(inspect.getsource(sb3.SAC.train)), pasted)
    with pytest.raises(ValueError, match="actor_loss"):
        make(type("Pasted", (SAC,), dict(train=pasted["train"])))

    class Extended(SAC):
        def train(self, *args, **kwargs):
            super().train(*args, **kwargs)
            self.actor(th.tensor(OBS), all_outputs=True).mean.sum().backward()

    assert make(Extended).learn(18)._n_updates == 2


@pytest.mark.parametrize("name", BUILDERS)
def test_torch_export_takes_the_policy_as_sb3s_manual_wraps_it(name):
    class Wrapped(th.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    model = BUILDERS[name]().learn(32)
    wrapped, far = Wrapped(getattr(model.policy, "actor", model.policy)), th.tensor(OBS) * 100
    th.testing.assert_close(th.export.export(wrapped, (th.tensor(OBS),)).module()(far), wrapped(far))


@pytest.mark.parametrize("name", ["PPO", "SAC", "TD3"])
def test_our_class_can_take_the_place_of_sb3s_in_its_module(name, monkeypatch, tmp_path):
    monkeypatch.setattr(sb3, name, getattr(sb3_gauss, name))
    options = dict(n_steps=8, batch_size=8) if name == "PPO" else dict(buffer_size=50, learning_starts=6)
    getattr(sb3, name)("MlpPolicy", SpacesEnv(), **options).learn(8).save(tmp_path / "model")
    assert getattr(sb3, name).load(tmp_path / "model").num_timesteps == 8


@pytest.mark.parametrize("name", BUILDERS)
def test_random_values_in_the_whole_state_dict_are_taken_saved_and_loaded(name, tmp_path):
    model = BUILDERS[name]().learn(32)
    original = copy.deepcopy(model.get_parameters()["policy"])
    for seed in range(4):
        th.manual_seed(seed)
        model.set_parameters(dict(policy={key: th.rand_like(x) for key, x in original.items()}), exact_match=False)
        changed = snapshot(model.policy)
        assert not [key for key, x in original.items() if th.allclose(x, changed[key])]
        model.save(tmp_path / "model")
        th.testing.assert_close(snapshot(type(model).load(tmp_path / "model").policy), changed)


@pytest.mark.parametrize("terminates", [True, False])
def test_ppo_minds_a_nan_in_a_last_observation_only_if_it_bootstraps_from_it(terminates):
    class Ending(Doubling):
        def step(self, action):
            obs, *others = super().step(action)
            return obs * (np.nan if self.steps == 3 else 1), *others

    model = ppo.make(Ending(terminates))
    if terminates:
        assert np.isfinite(model.learn(32).policy.parameters_to_vector()).all()
    else:
        with pytest.raises(NonFiniteError, match="terminal observation"):
            model.learn(32)


def test_an_old_net_arch_and_frames_stacked_after_vec_normalize_get_their_cure():
    with pytest.raises(ValueError, match=r"Use net_arch=\{'shared': \[32, 32\], 'pi': \[8\], 'vf': \[4\]\}"):
        ppo.make(policy_kwargs=dict(net_arch=[32, 32, dict(pi=[8], vf=[4])]))
    with pytest.raises(ValueError, match="Make VecNormalize the outermost"):
        make(SAC, VecFrameStack(VecNormalize(make_vec_env(SpacesEnv)), 2)).learn(1)


@pytest.mark.parametrize(
    ("algorithm", "saved", "given"),
    [
        (VIREL, dict(residual_scale=0.1), dict(temperature=0.1)),
        (VIREL, dict(temperature=0.1), dict(residual_scale=0.1)),
        (SAC, {}, dict(demo_ratio=0.2)),
        (SAC, {}, dict(reward_scale=2.0)),
        (SAC, dict(use_sde=True), dict(noise_color=1)),
        (SAC, dict(policy_kwargs=dict(norm="batch")), dict(batch_size=1)),
        (TD3, dict(n_steps=3), dict(optimize_memory_usage=True)),
    ],
)
def test_load_refuses_what_the_constructor_refuses(algorithm, saved, given, tmp_path):
    with pytest.raises(ValueError) as refusal:
        make(algorithm, **saved, **given)
    make(algorithm, **saved).save(tmp_path / "model")
    with pytest.raises(ValueError) as same_refusal:
        algorithm.load(tmp_path / "model", **given)
    assert str(same_refusal.value) == str(refusal.value)


@pytest.mark.parametrize(
    ("options", "device"),
    [({}, "cpu"), (dict(batch_size=16384), "meta"), (dict(env=SpacesEnv(camera_space()), policy="CnnPolicy"), "meta")],
)
def test_ppo_leaves_a_gpu_to_large_updates(options, device, monkeypatch):
    class Chosen(Exception):
        pass

    def stop(model):
        raise Chosen(model.device.type)

    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", lambda _: th.device("meta"))
    monkeypatch.setattr(PPO, "_begin_setup", stop)
    with pytest.raises(Chosen, match=device):
        PPO(**{"policy": "MlpPolicy", "env": SpacesEnv(), "n_steps": 16384, **options})


def test_a_saved_policy_tells_sb3s_class_who_loads_it(tmp_path):
    model = make(SAC)
    model.policy.save(tmp_path / "policy")
    assert same(snapshot(type(model.policy).load(tmp_path / "policy")), snapshot(model.policy))
    with pytest.raises(TypeError, match=r"type\(model.policy\).load"):
        sb3.sac.MlpPolicy.load(tmp_path / "policy")
