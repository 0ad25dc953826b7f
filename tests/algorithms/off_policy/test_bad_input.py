"""Bad arguments are refused by name, and a NaN never reaches the buffer or the weights."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_gauss import D2TD3, MPO, NASTD3, SAC, STD3, VIREL, NonFiniteError, load
from tests.algorithms.off_policy.support import each_algorithm, is_finite, make, same, snapshot, spoil_rewards
from tests.envs import Fault, SpacesEnv, box

BAD_VALUES = [
    (STD3, "gamma", 1.5),
    (STD3, "tau", -1),
    (STD3, "batch_size", 0),
    (STD3, "n_steps", 0),
    (STD3, "buffer_size", 2.5),
    (STD3, "learning_starts", -1),
    (STD3, "learning_rate", "1e-3"),
    (STD3, "critic_learning_rate", -1.0),
    (STD3, "reward_scale", 0),
    (STD3, "precision", "float16"),
    (STD3, "compile", "yes"),
    (STD3, "train_freq", 0),
    (STD3, "gradient_steps", -2),
    (STD3, "action_noise", 0.1),
    (STD3, "action_noise", NormalActionNoise(np.zeros(2), np.ones(2))),
    (STD3, "action_noise", NormalActionNoise(np.zeros((3, 1)), np.ones(3))),
    (STD3, "replay_buffer_class", "HerReplayBuffer"),
    (STD3, "policy_delay", 0),
    (STD3, "exploration_std", float("nan")),
    (STD3, "saturation_coef", -1),
    (STD3, "weight_std", -0.1),
    (STD3, "n_weight_samples", 0),
    (D2TD3, "weight_std", 0),
    (D2TD3, "smooth_target", "no"),
    (NASTD3, "gumbel_temperature", 0.5),
    (NASTD3, "gumbel_temperature", (1, 0)),
    (VIREL, "temperature", "auto"),
    (VIREL, "residual_scale", 0),
    (MPO, "n_action_samples", 1),
    (MPO, "target_kl", 0),
    (MPO, "target_kl_std", -1e-6),
    (MPO, "actor_target_interval", 0),
    (MPO, "gama", 0.9),
]


@pytest.mark.parametrize(("algorithm", "name", "value"), BAD_VALUES)
def test_a_bad_value_is_refused_at_construction_and_at_load(algorithm, name, value, tmp_path):
    with pytest.raises(ValueError, match=name):
        make(algorithm, **{name: value})
    make(algorithm).save(tmp_path / "model")
    with pytest.raises(ValueError, match=name):
        load(tmp_path / "model", **{name: value})


def test_a_learning_rate_of_zero_loads(tmp_path):
    make(MPO).save(tmp_path / "model")
    assert load(tmp_path / "model", custom_objects={"learning_rate": 0.0}).lr_schedule(1) == 0


def keyed():
    return dict(env=SpacesEnv(spaces.Dict(state=box([0, 0], [1, 1]))), policy="MultiInputPolicy")


def acting_in(space):
    return dict(env=SpacesEnv(action_space=space))


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        (STD3, acting_in(spaces.Discrete(3)), "STD3 does not support the action space Discrete"),
        (MPO, acting_in(spaces.MultiBinary(3)), "MultiBinary"),
        (MPO, acting_in(spaces.Box(0, 5, (2,), np.int32)), "int32"),
        (VIREL, acting_in(spaces.Box(-np.inf, np.inf, (2,))), "real bounds"),
        (MPO, dict(acting_in(spaces.Discrete(3)), target_kl_std=1e-5), "target_kl_std"),
        (MPO, dict(acting_in(spaces.Discrete(3)), policy_kwargs=dict(std_init=0.3)), "std_init"),
        (MPO, dict(acting_in(spaces.Discrete(3)), action_noise=NormalActionNoise(np.zeros(1), np.ones(1))), "noise"),
        (MPO, dict(keyed(), optimize_memory_usage=True), "optimize_memory_usage"),
        (MPO, dict(optimize_memory_usage=True, replay_buffer_class=NStepReplayBuffer), "NStepReplayBuffer does not"),
        (MPO, dict(optimize_memory_usage=True), "handle_timeout_termination"),
        (MPO, dict(replay_buffer_class=HerReplayBuffer), "HerReplayBuffer needs Dict"),
        (MPO, dict(replay_buffer_kwargs=dict(gamma=0.5)), "gamma"),
        (MPO, dict(replay_buffer_kwargs=dict(n_sampled_goal=4)), "n_sampled_goal"),
        (
            MPO,
            dict(env=BitFlippingEnv(4), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, n_steps=2),
            "n_steps=2 does not work with replay_buffer_class=HerReplayBuffer",
        ),
        (MPO, dict(policy="CnnPolicy"), "NatureCNN cannot read"),
        (MPO, dict(policy="MLPPolicy"), "Did you mean 'MlpPolicy'"),
        (MPO, dict(env=DummyVecEnv([SpacesEnv] * 2), train_freq=(1, "episode")), "one environment"),
        (MPO, dict(policy_kwargs=dict(distribution="beta")), "distribution"),
        (MPO, dict(policy_kwargs=dict(net_arch=dict(pi=[8], vf=[8]))), "'vf'"),
        (VIREL, dict(policy_kwargs=dict(covariance="full")), "covariance"),
        (VIREL, dict(temperature=0.1, residual_scale=0.1), "residual_scale"),
        (STD3, dict(policy_kwargs=dict(std_init=0.3)), "std_init"),
        (NASTD3, dict(policy_kwargs=dict(operations=["zero"])), "operations"),
        (NASTD3, dict(policy_kwargs=dict(operations=["relu", "tan"])), "Did you mean 'tanh'"),
        (NASTD3, dict(policy_kwargs=dict(n_cells=0)), "n_cells"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(algorithm, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(algorithm, **arguments)


@each_algorithm
@pytest.mark.parametrize(
    ("field", "value", "at", "named"),
    [
        ("observation", np.nan, 12, "observation"),
        ("observation", np.inf, 15, "terminal observation"),
        ("reward", -np.inf, 12, "reward"),
    ],
)
def test_a_bad_transition_is_named_and_not_stored(algorithm, field, value, at, named):
    model = make(algorithm, DummyVecEnv([SpacesEnv, lambda: Fault(SpacesEnv(), field, value, at)]))
    with pytest.raises(NonFiniteError, match=f"The {named} of environment 1 at step {2 * at} "):
        model.learn(100)
    assert model.replay_buffer.pos == at - 1
    assert is_finite(model.learn(10, reset_num_timesteps=False))


def test_the_guilty_environment_and_key_are_named_under_vec_normalize():
    envs = [lambda: keyed()["env"], lambda: Fault(keyed()["env"], "observation", np.nan, 3)]
    with pytest.raises(NonFiniteError, match=r"observation\['state'\] of environment 1 at step 6 "):
        make(STD3, VecNormalize(DummyVecEnv(envs)), "MultiInputPolicy").learn(20)


@each_algorithm
@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.RMSprop])
def test_a_diverged_update_is_not_applied(algorithm, optimizer):
    model = make(algorithm, policy_kwargs=dict(optimizer_class=optimizer)).learn(20)
    spoil_rewards(model)
    trained = th.nn.ModuleList([model.actor, model.critic])
    before, moments = snapshot(trained), [dict(state) for state in model.critic.optimizer.state.values()]
    moments = [{name: value.clone() for name, value in state.items()} for state in moments]
    with pytest.raises(NonFiniteError, match="gradient is not finite"):
        model.train(gradient_steps=4, batch_size=16)
    after = snapshot(trained)
    for name in (name for name in before if ".running_" not in name):  # the batch's own statistics were fine
        if name.endswith("temperature"):  # NASTD3's follows a schedule
            continue
        # Normalising NASTD3's logits again may move their last bit.
        th.testing.assert_close(after[name], before[name], rtol=0, atol=1e-6 * name.endswith("logits"))
    assert all(same(*pair) for pair in zip(moments, model.critic.optimizer.state.values(), strict=True))
    assert all(tensor.isfinite().all() for tensor in model.policy.state_dict().values())


def test_an_argument_of_td3_alone_is_named_as_such():
    with pytest.raises(ValueError, match="target_policy_noise is an argument of TD3"):
        make(MPO, target_policy_noise=0.2)


def test_a_discrete_observation_must_start_at_zero():
    with pytest.raises(ValueError, match="does not start at 0"):
        make(STD3, SpacesEnv(spaces.Discrete(3, start=1)))


def test_a_deterministic_actor_says_that_it_has_no_std():
    with pytest.raises(ValueError, match="has no std"):
        make(STD3).policy.set_std(0.1)


def test_load_refuses_to_turn_gsde_on(tmp_path):
    make(SAC).save(tmp_path / "model")
    with pytest.raises(ValueError, match="load cannot change it"):
        SAC.load(tmp_path / "model", use_sde=True)


def test_train_says_when_the_buffer_is_empty():
    with pytest.warns(UserWarning, match="train made no update"):
        make(SAC).train(2)


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        (SAC, "gamma"),
        (SAC, "tau"),
        (SAC, "n_steps"),
        (SAC, "random_steps"),
        (SAC, "target_entropy"),
        (MPO, "target_kl_std"),
    ],
)
def test_a_misspelt_auto_is_offered_its_spelling(algorithm, name):
    with pytest.raises(ValueError, match=f"{name}='Auto' is not valid. Use 'auto' or a number"):
        make(algorithm, **{name: "Auto"})
