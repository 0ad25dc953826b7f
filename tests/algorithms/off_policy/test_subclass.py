"""A new algorithm can be written outside the package, on the public base class alone."""

import copy
import inspect

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import STD3, OffPolicyActorCritic, export_policy, load
from sb3_gauss.networks import Target
from tests.algorithms.off_policy.support import make, same, snapshot
from tests.envs import TargetEnv


class SmoothDDPG(OffPolicyActorCritic):
    """DDPG whose action changes little when the observation does."""

    def __init__(self, *args, smoothness=0.1, **kwargs):
        self.smoothness = smoothness
        super().__init__(*args, **kwargs)

    def next_actions(self, next_obs):
        return self.actor_target(next_obs)

    def actor_loss(self, obs):
        actions = self.actor(obs)
        roughness = (self.actor(obs + 0.1 * th.randn_like(obs)) - actions).square().mean()
        value = self.critic.q1_forward(obs, actions).mean()
        return self.smoothness * roughness - value, {"roughness": roughness}


def test_ddpg_with_a_smoothness_loss_trains_compiled_saves_loads_and_exports(traced, tmp_path):
    env, observations = TargetEnv(), np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    options = dict(learning_starts=200, batch_size=64, learning_rate=3e-3, smoothness=0.2, compile=True)
    noise = NormalActionNoise(np.zeros(3), np.full(3, 0.2))
    model = make(
        SmoothDDPG,
        env,
        policy_kwargs=dict(net_arch=dict(pi=[32], qf=[32, 32]), n_critics=1),
        action_noise=noise,
        **options,
    )
    actions = model.learn(900, log_interval=None).predict(observations)[0]
    assert model.compiled and model.logger.name_to_value["train/roughness"] > 0
    assert np.abs(env.normalize(actions) - env.target(observations)).mean() < 0.12  # the untrained policy's is 0.4

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.smoothness) == (SmoothDDPG, 0.2)
    assert same(snapshot(loaded.policy), snapshot(model.policy))
    export_policy(loaded, tmp_path / "policy.pt2")
    exported = th.export.load(tmp_path / "policy.pt2").module()(th.tensor(observations))
    np.testing.assert_allclose(env.normalize(exported.numpy()), env.normalize(actions), atol=1e-5)
    assert len(inspect.getsourcelines(SmoothDDPG)[0]) < 30


def test_a_subclass_that_leaves_out_a_method_is_told_which():
    class Half(OffPolicyActorCritic):
        def next_actions(self, next_obs):
            return self.actor(next_obs)

    with pytest.raises(TypeError, match="actor_loss"):
        make(Half)


class Tweaked(STD3):
    pass


def test_load_gives_the_subclass_or_says_that_it_cannot(tmp_path):
    class Local(STD3):
        pass

    make(Tweaked).save(tmp_path / "tweaked")
    make(Local).save(tmp_path / "local")
    assert type(load(tmp_path / "tweaked")) is Tweaked
    with pytest.raises(ValueError, match=r"Local, which cannot be imported.*its own load"):
        load(tmp_path / "local")
    assert type(Local.load(tmp_path / "local")) is Local


class WithBaseline(SmoothDDPG):
    """It has a network of its own, with an optimizer and a target."""

    def build(self):
        self.value = th.nn.Linear(self.critic.features_dim, 1).to(self.device)
        self.value_target = copy.deepcopy(self.value).requires_grad_(False)
        self.value_optimizer = th.optim.Adam(self.value.parameters(), fused=True)

    def extra_optimizers(self):
        return {"value_optimizer": 0.05}

    def targets(self):
        return [*super().targets(), Target(self.value, self.value_target, 0.5)]

    def actor_loss(self, obs):
        loss, stats = super().actor_loss(obs)
        return loss + (self.value(self.critic.features(obs)) - 3).square().mean(), stats


@pytest.mark.parametrize("compile", [False, True])
def test_a_network_of_ones_own_is_trained_followed_by_its_target_and_saved(compile, traced, tmp_path):
    model = make(WithBaseline, compile=compile)
    start = model.value.bias.item()
    model.learn(17).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.value.bias.item(), loaded.value_target.bias.item()) == pytest.approx((start + 0.05, start + 0.025))
    assert same(snapshot(loaded.value_optimizer), snapshot(model.value_optimizer)) and model.compiled == compile


class Anchored(SmoothDDPG):
    """It has copies of the actor and the critic, a parameter with an optimizer, and a counter."""

    def __init__(self, *args, **kwargs):
        self.anchor = None
        super().__init__(*args, **kwargs)

    def build(self):
        self.anchor, self.old_critic = copy.deepcopy(self.actor), copy.deepcopy(self.critic)
        self.dual, self.steps = th.nn.Parameter(th.zeros(())), th.zeros(())
        self.dual_optimizer = th.optim.Adam([self.dual])

    def extra_optimizers(self):
        return {"dual_optimizer": lambda _: 0.1}

    def targets(self):
        return [*super().targets(), Target(self.actor, self.anchor, 1.0), Target(self.critic, self.old_critic, 1.0)]

    def after_actor_step(self, stats):
        self.steps += 1

    def actor_loss(self, obs):
        loss, stats = super().actor_loss(obs)
        return loss + self.dual, stats


@pytest.mark.parametrize("compile", [False, True])
def test_copies_and_tensors_of_ones_own_follow_and_are_saved(compile, traced, tmp_path):
    make(Anchored, compile=compile, actor_averaging=0).learn(19).save(tmp_path / "model")
    model, obs, actions = load(tmp_path / "model"), th.randn(4, 3), th.zeros(4, 3)
    assert (model.dual.item(), model.steps.item()) == pytest.approx((-0.3, 3))
    assert model.dual_optimizer.param_groups[0]["params"][0] is model.dual
    th.testing.assert_close(model.anchor.eval()(obs), model.actor.eval()(obs))
    th.testing.assert_close(*([*critic.parameters()] for critic in (model.old_critic, model.critic)))
    assert not th.equal(model.critic_target(obs, actions)[0], model.critic(obs, actions)[0])


def test_a_list_of_networks_is_refused():
    class Listed(SmoothDDPG):
        def build(self):
            self.heads = [th.nn.Linear(1, 1)]

    with pytest.raises(ValueError, match=r"sets heads to a list.*nn\.ModuleList"):
        make(Listed)
