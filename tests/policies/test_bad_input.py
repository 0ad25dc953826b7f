"""Each refusal names the option, its value and the cure. Non-finite numbers never reach the weights."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from sb3_gauss import NonFiniteError
from sb3_gauss.distributions import FAMILIES, ActionDistribution
from tests.envs import Fault, SpacesEnv, box
from tests.policies.support import (
    ALGORITHMS,
    ROLLOUT,
    assert_round_trips,
    is_finite,
    make_model,
    make_policy,
    observations,
)

UNBOUNDED, HUGE = box([-np.inf], [np.inf]), box([-3e38], [3e38])
BAD_OPTIONS = [
    (dict(std_int=0.3), "unknown key 'std_int'.*'std_init'"),
    (dict(lstm_hidden_size=8), "unknown key 'lstm_hidden_size'"),
    (dict(preset="wid"), "preset='wid'.*'wide'"),
    (dict(distribution="gausian"), "distribution='gausian'.*'gaussian'"),
    (dict(distribution="no_such.Family"), "distribution='no_such.Family' cannot be imported.*dotted path"),
    (dict(distribution="torch.nn.Linear"), "distribution='torch.nn.Linear'.*subclass of"),
    (dict(distribution=ActionDistribution), "distribution=.*implements build"),
    (dict(distribution_kwargs=dict(df=3)), "distribution_kwargs={'df': 3}.*constructor"),
    (dict(distribution_kwargs=[3]), r"distribution_kwargs=\[3\].*Give a dict"),
    (dict(distribution="student_t", distribution_kwargs=dict(df_init=2)), "df_init=2 .*at least 2.1"),
    (dict(covariance="diag"), "covariance='diag'.*'diagonal'"),
    (dict(covariance="full", std_source="fixed"), "covariance='full'.*std_source='fixed'.*Use"),
    (dict(covariance="isotropic", std_init=[0.1, 0.2, 0.3]), r"std_init=\[0.1, 0.2, 0.3\].*'diagonal'"),
    (dict(covariance="isotropic", std_bounds=(0.1, [1, 2, 3])), "std_bounds=.*'diagonal'"),
    (dict(std_source="state"), "std_source='state'.*'head'"),
    (dict(parameterization="logstd"), "parameterization='logstd'.*'log_std'"),
    (dict(std_init=0), "std_init=0.*positive"),
    (dict(std_init=[0.1, 0.2]), r"std_init=\[0.1, 0.2\] has the wrong length.*or 3"),
    (dict(std_init=2, std_bounds=(0.1, 1)), r"std_init=2 is outside.*\[0.1, 1\].*widen std_bounds"),
    (dict(std_init=0.6, distribution="beta"), "std_init=0.6 is outside.*0.577"),
    (dict(std_init=0.3, log_std_init=0), "std_init=0.3 and log_std_init.*Keep one"),
    (dict(log_std_init=1000), "log_std_init=1000.*outside"),
    (dict(std_bounds=0.5), r"std_bounds=0.5.*\(low, high\)"),
    (dict(std_bounds=np.array(0.5)), r"std_bounds=.*\(low, high\)"),
    (dict(std_bounds=(1, 0.1)), r"std_bounds=\(1, 0.1\).*low below high"),
    (dict(std_bounds=(0, 1)), r"std_bounds\[0\]=0.*positive"),
    (dict(std_bounds=(1e-30, 1)), "std_bounds=.*at least 1e-08"),
    (dict(std_bounds=(0.1, [1, 2])), r"std_bounds\[1\]=\[1, 2\] has the wrong length"),
    (dict(std_bounds=(0.1, 1), distribution="beta"), "std_bounds=.*at most 0.577"),
    (dict(std_schedule=0.2), "std_schedule=0.2.*both keys"),
    (dict(std_schedule=dict(final=0.2)), "std_schedule=.*both keys"),
    (dict(std_schedule=dict(final=0.2, step=5)), "unknown key 'step'.*'steps'"),
    (dict(std_schedule=dict(final=0, steps=5)), r"std_schedule\['final'\]=0.*at least 1e-06"),
    (dict(std_schedule=dict(final=1e-60, steps=5)), r"std_schedule\['final'\]=1e-60.*at least 1e-06"),
    (dict(std_schedule=dict(final=0.2, steps=0)), r"std_schedule\['steps'\]=0.*at least 1"),
    (dict(action_scale="box"), "action_scale='box'.*'auto'"),
    (dict(action_scale=[1, 2]), r"action_scale=\[1, 2\] has the wrong length"),
    (dict(action_scale=-1), "action_scale=-1.*positive"),
    (dict(action_scale=1e-60), "action_scale=1e-60.*float32.*typical action"),
    (dict(action_scale=1e60), r"action_scale=1e\+60.*float32.*typical action"),
    (dict(mean_activation="relu"), "mean_activation='relu'.*'tanh'"),
    (dict(sample_prob=1.5), "sample_prob=1.5.*at most 1"),
    (dict(net_arch=dict(pi=[8], qf=[8])), "net_arch has the unknown key 'qf'.*'vf'"),
    (dict(net_arch=64), "net_arch=64.*list of widths"),
    (dict(net_arch=dict(pi=64)), "pi=64.*list of widths"),
    (dict(net_arch=[8, 0]), "net_arch.*=0.*at least 1"),
    (dict(net_arch=dict(std=[8])), r"std=\[8\].*std_source='tower'"),
    (dict(layer_norm="false"), "layer_norm='false'.*True or False"),
    (dict(activation_fn="rellu"), "activation_fn='rellu'.*'relu'"),
    (dict(activation_fn=nn.ReLU()), r"activation_fn=ReLU\(\).*Give a class"),
    (dict(weight_init="xavier"), "weight_init='xavier'.*'orthogonal'"),
    (dict(weight_init="normal", ortho_init=True), "weight_init='normal' and ortho_init.*Keep one"),
    (dict(normalize_observations="yes"), "normalize_observations='yes'.*True or False"),
    (dict(normalize_observations=dict(clipp=5)), "unknown key 'clipp'.*'clip'"),
    (dict(normalize_observations=dict(clip=0)), r"\['clip'\]=0.*above 0"),
    (dict(normalize_observations=dict(keys=["state"])), r"keys=\['state'\].*Dict"),
    (dict(squash_output=True), "squash_output=True.*distribution='squashed'"),
    (dict(action_space=spaces.Box(0, 5, (2,), np.int32)), "int32.*Discrete"),
    (dict(action_space=UNBOUNDED, action_scale="auto"), "action_scale='auto'.*infinite or huge.*action_scale set to"),
    (dict(action_space=HUGE, action_scale="auto"), "action_scale='auto'.*infinite or huge.*action_scale set to"),
    (dict(action_space=HUGE, action_scale=1, mean_activation="tanh"), "mean_activation='tanh' needs real bounds"),
    (dict(action_space=spaces.Discrete(2), std_init=0.3), "std_init=0.3 needs a Box.*Remove"),
    (dict(observation_space=spaces.Box(0, 255, (3, 8, 8), np.uint8)), "too small.*Resize"),
]
for name, family in FAMILIES.items():
    if "full" not in family.covariances:
        BAD_OPTIONS.append((dict(distribution=name, covariance="full"), "covariance='full'.*'diagonal'"))
    if family.bounded:
        BAD_OPTIONS.append((dict(distribution=name, action_scale=None), "action_scale=None.*'auto'"))
    if family.squashes_mean:
        BAD_OPTIONS.append((dict(distribution=name, mean_activation="tanh"), "mean_activation='tanh'.*Remove"))


@pytest.mark.parametrize(("options", "message"), BAD_OPTIONS, ids=[message for _, message in BAD_OPTIONS])
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_policy(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(lstm_hidden_size=0), "lstm_hidden_size=0.*at least 1"),
        (dict(shared_lstm=True), "shared_lstm=True needs enable_critic_lstm=False"),
        (dict(lstm_kwargs=3), "lstm_kwargs=3.*dict"),
        (dict(lstm_kwargs=dict(drop=0.1)), "lstm_kwargs has the unknown key 'drop'.*'dropout'"),
        (dict(lstm_kwargs=dict(batch_first=True)), "lstm_kwargs has the unknown key 'batch_first'"),
    ],
)
def test_bad_lstm_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_model(RecurrentPPO, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_option_that_gsde_replaces_is_refused_by_name(algorithm):
    with pytest.raises(ValueError, match=r"std_source=.* no meaning with use_sde"):
        make_model(algorithm, hyperparams=dict(use_sde=True), std_source="head")


@pytest.mark.parametrize(("value", "message"), [(2, r"set_std\(2\) is outside"), ([0.2, 0.2], "wrong length")])
def test_bad_set_std(value, message):
    with pytest.raises(ValueError, match=message):
        make_policy(std_bounds=(0.1, 1)).set_std(value)


def assert_stops_and_can_go_on(model, message, folder):
    with pytest.raises(NonFiniteError, match=message):
        model.learn(3 * ROLLOUT)
    assert is_finite(model.policy)
    loaded = assert_round_trips(model, folder)
    loaded.set_env(SpacesEnv(model.observation_space, model.action_space))
    assert is_finite(loaded.learn(ROLLOUT).policy)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("at", "value"),
    [(9, np.nan), (9, np.inf), (10, np.nan), (ROLLOUT, -np.inf)],
    ids=["nan", "inf", "at_a_time_limit", "last_of_a_rollout"],
)
def test_a_non_finite_observation(algorithm, at, value, tmp_path):
    model = make_model(algorithm, Fault(SpacesEnv(), "observation", value, at))
    assert_stops_and_can_go_on(model, rf"The observation .*{value} at index \[1\]", tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SB3's own arithmetic on the reward
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("space", [None, spaces.Discrete(3)], ids=["box", "discrete"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_reward(algorithm, space, value, tmp_path):
    model = make_model(algorithm, Fault(SpacesEnv(action_space=space), "reward", value, at=11))
    assert_stops_and_can_go_on(model, "gradient is not finite.*reward", tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("how", ["copied", "new_optimizer"])
def test_any_optimizer_is_guarded(how):
    model = make_model(env=Fault(SpacesEnv(), "reward", np.nan, at=3))
    if how == "copied":
        model.policy = copy.deepcopy(model.policy)
    else:
        model.policy.optimizer = th.optim.SGD(model.policy.parameters())
    with pytest.raises(NonFiniteError, match="gradient is not finite"):
        model.learn(ROLLOUT)
    assert is_finite(model.policy)


@pytest.mark.parametrize(("at", "message"), [(4, "observation of environment 1 at step"), (5, "observation is not")])
def test_a_sound_environment_is_never_blamed(at, message):
    env = DummyVecEnv([SpacesEnv, lambda: Fault(SpacesEnv(), "observation", np.nan, at)])  # the time limit is 5
    with pytest.raises(NonFiniteError, match=message):
        make_model(env=env).learn(ROLLOUT)


def test_the_key_of_a_non_finite_observation_is_named():
    env = Fault(SpacesEnv(spaces.Dict(state=box([0, 0], [1, 1]))), "observation", np.nan, at=2)
    with pytest.raises(NonFiniteError, match=r"observation\['state'\] of environment 0 at step 2"):
        make_model(env=env).learn(ROLLOUT)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_predict_refuses_a_non_finite_observation(algorithm):
    with pytest.raises(NonFiniteError, match="observation"):
        make_model(algorithm).predict(np.array([0, np.nan, 0]))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_non_finite_action_does_not_reach_the_environment(name):
    policy = make_policy(distribution=name)
    policy.action_net.mean_net[0].bias.data[0] = np.nan  # as after an overflow in a hidden layer
    with pytest.raises(NonFiniteError, match="action is not finite"), th.no_grad():
        policy(th.tensor(observations(policy)))
