"""What our PPO adds to SB3's."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import PPO, NonFiniteError, RecurrentGaussPolicy
from sb3_gauss.networks.return_scale import ReturnScale
from tests.algorithms.off_policy.support import Doubling
from tests.algorithms.ppo.support import make, make_as_stock
from tests.envs import Fault, SpacesEnv, TargetEnv, box
from tests.policies.support import is_finite, observations


def moved(parameters, before):
    return max((now - then).abs().max().item() for now, then in zip(parameters, before, strict=True))


def test_each_network_takes_adams_first_step_at_its_own_rate():
    model = make_as_stock(n_epochs=1, batch_size=16, learning_rate=1e-3, critic_learning_rate=lambda left: 0.02 + left)
    old = copy.deepcopy(model.policy)
    model.learn(16)
    for part, rate in (("action_net", 1e-3), ("value_net", 0.02)):
        found = moved(*(getattr(policy, part).parameters() for policy in (model.policy, old)))
        assert found == pytest.approx(rate, rel=0.01)


@pytest.mark.parametrize("separate", [False, True])
def test_clipping_limits_the_joint_norm_or_each_networks(separate):
    policy = make_as_stock(max_grad_norm=1e-3, separate_clipping=separate).learn(16).policy
    norms = [
        th.nn.utils.get_total_norm([p.grad for p in net.parameters()]) for net in (policy.action_net, policy.value_net)
    ]
    np.testing.assert_allclose(norms if separate else np.hypot(*norms), 1e-3, rtol=1e-3)


@pytest.mark.parametrize("space", [box([-1, 0], [1, 9]), spaces.Discrete(3)], ids=["box", "discrete"])
def test_adaptive_kl_measures_the_exact_kl_and_moves_only_the_actors_rate(space):
    model = make_as_stock(
        SpacesEnv(action_space=space), adaptive_kl=0.005, policy_kwargs=dict(normalize_observations=False)
    )
    old = copy.deepcopy(model.policy).eval()
    batch = th.tensor(model.learn(16).rollout_buffer.observations)
    with th.no_grad():
        before, after = (policy.get_distribution(batch).distribution for policy in (old, model.policy))
    if isinstance(space, spaces.Discrete):
        kl = stats.entropy(before.probs, after.probs, axis=1).mean()
    else:
        x = np.linspace(-8, 8, 4001)[:, None, None]
        p, q = (stats.norm(normal.loc.numpy(), normal.scale.numpy()) for normal in (before, after))
        kl = np.trapezoid(p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), x, axis=0).sum(1).mean()
    assert model.logger.name_to_value["train/kl"] == pytest.approx(kl, rel=1e-2)
    rates = []
    model.policy.optimizer.register_step_pre_hook(lambda own, *_: rates.extend(g["lr"] for g in own.param_groups))
    model.learn(1)
    del rates[2:]
    assert rates == pytest.approx([1e-2 * np.clip((0.005 / kl) ** 0.5, 1 / 1.5, 1.5), 1e-2], rel=1e-2)


@pytest.mark.parametrize("rate", [1e-4, 0.03])
def test_adaptive_kl_finds_its_target_from_either_side(rate):
    model, found = make(adaptive_kl=0.002, learning_rate=rate, critic_learning_rate=1e-3), []
    for _ in range(30):
        found.append(model.learn(16).logger.name_to_value["train/kl"])
    assert 0.001 < np.median(found[15:]) < 0.004


def test_turning_adaptive_kl_off_restores_the_learning_rate(tmp_path):
    model = make(adaptive_kl=1e-9).learn(32)
    assert model.logger.name_to_value["train/learning_rate"] == pytest.approx(1e-2 / 1.5)
    model.save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", SpacesEnv(), adaptive_kl=None).learn(16)
    assert loaded.logger.name_to_value["train/learning_rate"] == pytest.approx(1e-2)


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_with_the_defaults_the_rewards_units_do_not_matter(unit):
    def run(unit):
        model = make(gym.wrappers.TransformReward(SpacesEnv(), lambda reward: unit * (reward + 1))).learn(48)
        batch = observations(model.policy)
        values = model.policy.predict_values(th.tensor(batch)).detach() / unit
        return model.policy.action_net.state_dict(), values

    th.testing.assert_close(run(unit), run(1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_normalised_returns_give_values_in_the_rewards_units(unit):
    env = gym.wrappers.TransformReward(Doubling(terminates=True), lambda reward: unit * reward)
    model = make(env, gamma=0.5, n_steps=48, batch_size=48, n_epochs=30, normalize_returns=True).learn(288)
    values = model.policy.predict_values(th.tensor([[0.0], [1.0], [2.0]])).detach().ravel()
    np.testing.assert_allclose(values / unit, [3, 4, 4], atol=0.05)


def test_normalised_returns_work_with_a_value_net_of_one_layer():
    model = make(Doubling(terminates=True), gamma=0.0, n_epochs=30, learning_rate=0.05)
    model.policy.value_net = th.nn.Linear(1, 1)
    model.policy.optimizer = th.optim.Adam(model.policy.parameters())
    buffer = model.learn(48).rollout_buffer
    obs, returns = buffer.observations, buffer.returns.ravel()
    best_line = np.polyval(np.polyfit(obs.ravel(), returns, 1), obs.ravel())
    np.testing.assert_allclose(model.policy.predict_values(th.tensor(obs)).detach().ravel(), best_line, atol=0.15)


def test_a_new_scale_of_returns_does_not_move_the_values():
    model = make(normalize_returns=True, policy_kwargs=dict(normalize_observations=False)).learn(32)
    batch = th.tensor(observations(model.policy))
    before, scale, model.lr_schedule = model.policy.predict_values(batch), model._return_scale, lambda _: 0.0
    model.set_env(gym.wrappers.TransformReward(SpacesEnv(), lambda reward: 10 * reward + 5))
    model.set_random_seed(0)  # set_env does not seed the new environment
    assert model.learn(16)._return_scale[1] > 3 * scale[1]
    th.testing.assert_close(model.policy.predict_values(batch), before, rtol=0, atol=1e-5)


def test_the_scale_is_that_of_the_weighted_rollouts():
    first, second = np.random.default_rng(0).normal([[3], [-1]], [[1], [4]], (2, 50))
    mixed = np.concatenate([first, first, first, second])
    assert ReturnScale().updated(first, 0 * first).updated(second, first) == pytest.approx((mixed.mean(), mixed.std()))


def test_rewards_of_zero_are_no_trouble():
    assert is_finite(make(gym.wrappers.TransformReward(SpacesEnv(), lambda reward: 0.0)).learn(32).policy)


def test_returns_that_stay_at_zero_leave_a_scale_that_the_critics_error_fits():
    scale = ReturnScale(3.0, 2.0)
    for _ in range(1000):
        scale = scale.updated(np.zeros(4, np.float32), np.float32([0.5, -0.5, 0.5, -0.5]))
    assert scale.std == pytest.approx(0.5e-3)


@pytest.mark.parametrize("rate", [0.0, 1e-2], ids=["the critic lags", "the critic keeps up"])
def test_training_goes_on_when_all_returns_have_become_zero(rate, monkeypatch):
    monkeypatch.setattr("sb3_gauss.networks.return_scale._RATE", 0.9)  # the scale then underflows in 100 rollouts
    unit = [1.0]
    env = gym.wrappers.TransformReward(SpacesEnv(), lambda reward: unit[0] * reward)
    model = make(env, gamma=0.0, n_steps=2, batch_size=2, policy_kwargs=dict(net_arch=[])).learn(4)
    unit[0], model.critic_learning_rate = 0.0, rate
    if rate:
        model.policy.zero_values()
    assert is_finite(model.learn(220).policy)
    unit[0] = 1.0
    assert is_finite(model.learn(4).policy) and model._return_scale[1] > 1e-3


def test_bounds_coef_pulls_a_mean_back_towards_the_box():
    def run(coef):
        options = dict(action_scale=2.0)
        model = make(
            SpacesEnv(action_space=box([-4, 0], [4, 2])),
            bounds_coef=coef,
            n_epochs=1,
            batch_size=16,
            policy_kwargs=options,
        )
        bias = model.policy.action_net.mean_net[0].bias
        bias.data[:] = th.tensor([1.5, -2.5])  # the bounds are at 2 and at -0.5 in these units
        return model.learn(16).logger.name_to_value.get("train/bounds_loss"), bias.grad

    loss, gradient = run(1e4)
    assert loss == pytest.approx(4, rel=1e-3) and run(0.0)[0] is None
    assert gradient[1] < -0.05 and abs(gradient[0]) < 1e-3


def test_all_own_options_are_traced_whole_and_change_nothing_by_it(traced):
    def run(compile):
        options = dict(adaptive_kl=0.01, critic_learning_rate=0.02, bounds_coef=0.1, n_epochs=3)
        return make(compile=compile, normalize_returns=True, separate_clipping=True, **options).learn(48)

    compiled = run(True)
    assert compiled.compiled and len(traced) == 1
    th.testing.assert_close(compiled.policy.state_dict(), run(False).policy.state_dict(), rtol=1e-3, atol=1e-4)


def test_a_change_between_updates_and_a_counting_hook_take_effect_in_a_compiled_update(traced):
    def run(compile):
        model, calls = make(compile=compile, n_epochs=3), [0]
        model._trainer.plan(compile, 1e6, 1)
        model.learn(16).ent_coef = 1.0
        assert model.learn(16).compiled == bool(compile)
        model.policy.value_net.register_forward_hook(lambda *_: calls.__setitem__(0, calls[0] + 1))
        return model.learn(16).policy.state_dict(), calls

    with pytest.warns(UserWarning, match="keeps changing"):
        th.testing.assert_close(run("auto"), run(False), rtol=1e-3, atol=1e-4)


def test_a_callback_can_anneal_the_coefficients_of_the_loss_in_one_compiled_update(traced):
    def run(compile):
        first = dict(ent_coef=1.0, vf_coef=0.5, bounds_coef=0.1, smoothness_coef=0.1)
        model = make(compile=compile, **first)

        def anneal(*_):
            vars(model).update({name: value * 0.98**model.num_timesteps for name, value in first.items()})
            return True

        return model.learn(96, anneal).policy.state_dict()

    th.testing.assert_close(run(True), run(False), rtol=1e-3, atol=1e-4)
    assert len(traced) == 1


def test_a_nan_reward_under_vec_normalize_does_not_stop_the_next_learn():
    model = make(VecNormalize(DummyVecEnv([lambda: Fault(SpacesEnv(), "reward", np.nan, 12)]), norm_reward=False))
    with pytest.raises(NonFiniteError, match="The reward"):
        model.learn(100)
    assert is_finite(model.learn(32).policy)


@pytest.mark.parametrize(
    ("field", "at", "named"),
    [("observation", 12, "observation"), ("observation", 15, "terminal observation"), ("reward", 12, "reward")],
)
def test_a_nan_is_named_and_never_applied(field, at, named):
    model = make(DummyVecEnv([SpacesEnv, lambda: Fault(SpacesEnv(), field, np.nan, at)]))
    with pytest.raises(NonFiniteError, match=f"The {named} of environment 1 at step {2 * at} "):
        model.learn(100)
    assert is_finite(model.learn(32, reset_num_timesteps=False).policy)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ({name: value}, name)
            for name, value in dict(gamma=1.5, n_steps=0, batch_size=-1, learning_rate="1e-3").items()
        ),
        *(({name: value}, name) for name, value in dict(adaptive_kl=0, bounds_coef=-1, normalize_returns="no").items()),
        (dict(adaptive_k=0.1), "Did you mean 'adaptive_kl'"),
        (dict(compile="yes"), "compile"),
        (dict(clip_range_vf=0), "clip_range_vf=0"),
        (dict(adaptive_kl=lambda _: 0.01), "adaptive_kl"),
        (dict(use_sde=True, sde_sample_freq=-2), "sde_sample_freq"),
        (dict(policy=RecurrentGaussPolicy), "always uses GaussPolicy"),
        (dict(policy=type("Custom", (ActorCriticPolicy,), {})), "subclass of GaussPolicy"),
        (dict(bounds_coef=0.1, policy_kwargs=dict(distribution="beta")), "bounds_coef has no meaning"),
        (dict(bounds_coef=0.1, policy_kwargs=dict(mean_activation="tanh")), "bounds_coef has no meaning"),
        (dict(bounds_coef=0.1, env=SpacesEnv(action_space=spaces.Discrete(2))), "bounds_coef has no meaning"),
        (dict(policy_kwargs=dict(precision="bfloat16")), "Pass it to the algorithm"),
    ],
)
def test_a_bad_argument_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)


def test_load_checks_its_arguments_before_it_uses_them(tmp_path):
    make().save(path := tmp_path / "model")
    assert PPO.load(path, n_steps=32.0).rollout_buffer.buffer_size == 32
    for name, value in dict(n_steps=-1, learning_rate="1e-3", policy_kwargs="dict()").items():
        with pytest.raises(ValueError, match=f"{name}=.* is not valid"):
            PPO.load(path, **{name: value})
        with pytest.raises(ValueError, match=f"{name}=.* is not valid"):
            PPO.load(path, custom_objects={name: value})


@pytest.mark.filterwarnings("ignore:precision")
def test_bfloat16_trains_and_comes_back(tmp_path):
    model = make(precision="bfloat16").learn(32)
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert is_finite(model.policy) and type(loaded.policy.value_net[0]).__name__ == "BFloat16Linear"


@pytest.mark.parametrize("reset", [True, False])
def test_a_second_learn_with_the_defaults_goes_on_improving(reset):
    def error():
        return -evaluate_policy(model, model.get_env(), 200)[0]

    model = PPO("MlpPolicy", TargetEnv(), n_steps=256, seed=0)
    untrained = error()
    model.learn(256)
    first = error()
    model.learn(768, reset_num_timesteps=reset)
    assert first < untrained and error() < 0.7 * first


def test_a_typo_names_the_public_class():
    with pytest.raises(ValueError, match=r"^PPO\(...\) has the unknown key 'gama'"):
        PPO("MlpPolicy", "Pendulum-v1", gama=0.9)


def test_sampling_from_the_policy_in_a_callback_does_not_count_as_a_step():
    def sample(*_):
        with th.no_grad():
            model.policy(th.full((5, 3), 100.0))
        return True

    model = PPO("MlpPolicy", "Pendulum-v1", n_steps=16, batch_size=16, n_epochs=1)
    model.learn(32, sample)
    assert (model.policy.clock.steps, model.policy.statistics.count) == (32, 33)  # the first observation counts twice
