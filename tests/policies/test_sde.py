"""gSDE is SB3's, under SB3's algorithms and under ours."""

from itertools import pairwise

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.env_util import make_vec_env

from sb3_gauss import MPO, PPO, SAC, GaussPolicy, RecurrentGaussPolicy, export_policy, from_stock
from sb3_gauss.imitation import Demonstrations, clone
from tests.algorithms.off_policy.support import make, same, snapshot
from tests.algorithms.ppo import support as ppo
from tests.envs import SpacesEnv, box

OPTIONS = [{}, dict(full_std=False, log_std_init=-1.0), dict(use_expln=True, log_std_init=0.5)]
OPTIONS += [dict(squash_output=True, log_std_init=-1.5)]


def unit_env():
    return SpacesEnv(box([-1] * 3, [1] * 3), box([-1, -1], [1, 1]))


def converted(tmp_path, env, options):
    settings = dict(ppo.SETTINGS, use_sde=True, sde_sample_freq=3, ent_coef=0.1, learning_rate=1e-3)
    stock = sb3.PPO("MlpPolicy", make_vec_env(env, 2), policy_kwargs=dict(options, net_arch=[8]), **settings).learn(32)
    stock.save(tmp_path / "stock")
    return stock, from_stock(tmp_path / "stock", make_vec_env(env, 2))


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("options", OPTIONS)
def test_with_the_same_weights_and_noise_ppo_collects_and_learns_as_sb3s(options, compile, tmp_path, traced):
    stock, ours = converted(tmp_path, unit_env, options)
    ours.compile = compile
    for model in (stock, ours):
        model.set_random_seed(1)
        model.learn(64)
    assert ours._trainer.path == ("direct" if compile else "uncompiled")
    for name in ("actions", "log_probs"):
        np.testing.assert_allclose(*(getattr(model.rollout_buffer, name) for model in (ours, stock)), atol=2e-3)
    th.testing.assert_close(ours.policy.log_std, stock.policy.log_std, atol=1e-4, rtol=0)
    th.testing.assert_close(
        ours.policy.action_net.mean_net[0].weight, stock.policy.action_net.weight, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("options", OPTIONS)
def test_the_noise_has_sb3s_units_on_any_box(options, tmp_path):
    stock, ours = converted(tmp_path, lambda: SpacesEnv(box([-1] * 3, [1] * 3), box([-30, 0], [30, 8])), options)
    ours = PPO("MlpPolicy", ours.env, use_sde=True, policy_kwargs=dict(ours.policy_kwargs, action_scale="auto"))
    ours.policy.load_state_dict(from_stock(tmp_path / "stock", ours.env, action_scale="auto").policy.state_dict())
    obs, actions = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32), []
    for model in (stock, ours):
        th.manual_seed(0)
        model.policy.reset_noise(5)
        actions.append(model.predict(obs)[0])
    np.testing.assert_allclose(*actions, atol=1e-3)
    assert np.ptp(actions[0] - stock.predict(obs, deterministic=True)[0]) > 0.1


@pytest.mark.parametrize("compile", [False, True])
def test_with_the_same_weights_and_noise_sacs_update_is_sb3s(compile, traced):
    shared = dict(use_sde=True, ent_coef=0.1, tau=0.1, learning_rate=1e-3, batch_size=16, n_steps=1, seed=0)
    stock = sb3.SAC("MlpPolicy", unit_env(), policy_kwargs=dict(net_arch=[8], log_std_init=-1), **shared).learn(50)
    plain = dict(net_arch=[8], log_std_init=-1, norm=None, n_atoms=None, normalize_observations=False)
    plain["activation_fn"] = "relu"
    own = dict(recency=0, policy_delay=1, actor_averaging=0, normalize_rewards=False, compile=compile)
    ours = SAC("MlpPolicy", unit_env(), policy_kwargs=plain, **shared, **own)
    ours.replay_buffer, actor = stock.replay_buffer, stock.actor
    pairs = [(actor.log_std, ours.actor.head.spread_net.log_std)]
    for old, new in [(actor.latent_pi, ours.actor.head.trunk), (actor.mu, ours.actor.head.mean_net)]:
        pairs += zip(old.parameters(), new.parameters(), strict=True)
    for name in ("critic", "critic_target"):
        pairs += zip(*(getattr(model, name).parameters() for model in (stock, ours)), strict=True)
    for old, new in pairs:
        new.data.copy_(old)
    for model in (stock, ours):
        model.set_random_seed(1)
        model.train(5, 16)
    assert ours.compiled == compile and actor.log_std.std() > 1e-3
    for old, new in pairs:
        th.testing.assert_close(new, old, atol=2e-5, rtol=0)
    th.testing.assert_close(*(m.actor.get_action_dist_params(th.ones(2, 3)) for m in (ours, stock)), atol=1e-4, rtol=0)
    th.testing.assert_close(ours.actor.get_std(), actor.get_std())


@pytest.mark.parametrize(("options", "kind"), [({}, th.nn.ReLU), (dict(activation_fn="elu"), th.nn.ELU)])
def test_sacs_actor_has_sb3s_layers_unless_others_are_chosen(options, kind):
    trunk = make(SAC, use_sde=True, policy_kwargs=dict(options, net_arch=[4])).actor.head.trunk
    assert [type(layer) for layer in trunk] == [th.nn.Linear, kind]


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.A2C, TRPO, RecurrentPPO, PPO])
@pytest.mark.parametrize("options", [{}, dict(squash_output=True, net_arch=[])])
def test_each_on_policy_class_trains_saves_and_loads(algorithm, options, tmp_path):
    policy = RecurrentGaussPolicy if algorithm is RecurrentPPO else GaussPolicy
    sizes = dict(n_steps=8) | ({} if algorithm is sb3.A2C else dict(batch_size=16))
    env = make_vec_env(lambda: SpacesEnv(action_space=box([-1, 2, 0], [1, 2, 5])), 2)
    model = algorithm(policy, env, use_sde=True, sde_sample_freq=2, policy_kwargs=options, seed=0, **sizes).learn(48)
    assert isinstance(model.policy.action_dist, StateDependentNoiseDistribution) and model.policy.log_std.any()
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    obs = env.reset()
    for loaded in (algorithm.load(tmp_path / "model").policy, policy.load(tmp_path / "policy")):
        assert th.equal(loaded.log_std, model.policy.log_std)
        assert (loaded.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]).all()


@pytest.mark.parametrize("build", [ppo.make, ppo.make_stock])
def test_the_first_update_starts_from_a_ratio_of_one(build):
    model = build(use_sde=True, learning_rate=0.0).learn(16)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-6


def test_each_environment_keeps_its_own_noise_until_it_is_drawn_again():
    model = make(SAC, make_vec_env(SpacesEnv, 2), use_sde=True, sde_sample_freq=3, use_sde_at_warmup=True, train_freq=6)
    matrices = []
    model.learn(12, lambda *_: matrices.append(model.actor.head.spread_net.by_env.clone()) or True)
    assert [th.equal(*pair) for pair in pairwise(matrices)] == [True, True, False, True, True]
    assert not th.equal(*matrices[0])
    assert (
        np.median(abs(model.replay_buffer.actions[:6])) < 0.25
    )  # the policy's own small noise, and no uniform warm-up


@pytest.mark.parametrize("build", [ppo.make, lambda **kwargs: make(SAC, **kwargs)])
def test_it_clones_goes_on_after_loading_and_exports(build, tmp_path):
    model = build(use_sde=True)
    obs = np.array([model.observation_space.sample() for _ in range(20)])
    clone(model, Demonstrations(obs, model.predict(obs)[0]), epochs=1, held_out=0, progress_bar=False)
    model.learn(32).save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model", SpacesEnv())
    assert loaded.use_sde and same(snapshot(loaded.policy), snapshot(model.policy))
    loaded.learn(32)
    export_policy(model, tmp_path / "policy.pt2")
    found = th.export.load(tmp_path / "policy.pt2").module()(th.as_tensor(obs))
    np.testing.assert_allclose(found.detach(), model.predict(obs, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppo.make(use_sde=True, policy_kwargs=dict(std_init=0.3)), "std_init=0.3 has no meaning with use_sde"),
        (lambda: ppo.make(policy_kwargs=dict(squash_output=True)), "needs use_sde=True"),
        (lambda: ppo.make(policy_kwargs=dict(use_sde=True)), r"PPO\(..., use_sde="),
        (lambda: ppo.make(SpacesEnv(action_space=spaces.Discrete(2)), use_sde=True), "continuous|Box"),
        (lambda: ppo.make(use_sde=True).policy.set_std(0.1), "Change log_std"),
        (lambda: ppo.make().policy.reset_noise(), "use_sde=True"),
        (lambda: ppo.make(use_sde=True).policy.action_dist.sample_weights(None), "policy.reset_noise"),
        (lambda: ppo.make(policy_kwargs=dict(clip_mean=1.0)), "needs use_sde=True"),
        (lambda: make(SAC, use_sde=True, noise_color=1), "Keep one"),
        (lambda: make(MPO, use_sde=True), "use_sde"),
    ],
)
def test_what_does_not_go_with_it_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_noise_does_not_vanish_at_the_mean_observation():
    model = ppo.make(use_sde=True, policy_kwargs=dict(net_arch=[64, 64], normalize_observations=True))
    model.policy.fit_normalizer(np.array([[0, 1, 99], [0, 3, 101]], np.float32))
    assert (model.policy.std(np.array([0, 2, 100], np.float32)) * model.policy.scaling.scale > 0.3).all()


def test_under_gsde_the_observations_stay_raw_as_in_sb3():
    assert not ppo.make(use_sde=True).learn(16).policy.statistics.width
