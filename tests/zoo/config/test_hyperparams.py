"""Hyperparameters are checked against their constructor, and get the types that it needs."""

import numpy as np
import pytest
from rl_zoo3 import ALGOS
from stable_baselines3 import SAC

from sb3_gauss import MPO, GaussPolicy
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.zoo.config.hyperparams import clean
from tests.zoo.config.samples import KWARGS, PLAIN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("learning_rate", "learnig_rate"), "Did you mean 'learning_rate'"),
        (PLAIN.replace("net_arch", "net_ach"), "Did you mean 'net_arch'"),
        (PLAIN.replace("MlpPolicy", "MLPPolicy"), "Did you mean 'MlpPolicy'"),
        (PLAIN.replace("MlpPolicy", "sb3_gauss.GausPolicy"), "cannot be imported"),
        (PLAIN.replace("  policy: MlpPolicy\n", ""), "names no policy"),
        (PLAIN.replace("nn.ReLU", "nn.Relu"), "not a valid Python expression"),
        (PLAIN.replace(KWARGS, "[8]"), "Use a mapping"),
        (PLAIN.replace("0.001", "0,001"), "learning_rate='0,001'"),
        (PLAIN.replace("0.001", "lin_fast"), "lin_3e-4"),
        (PLAIN.replace("size: 100", "size: 2.5"), "whole number"),
        (PLAIN + "  ent_coef: lin_0.1\n", "cannot follow a schedule"),
        (PLAIN + "  ent_coef: [0, 0.01]\n", r"ent_coef=\[0, 0.01\]"),
        (PLAIN + "  clip_range: [0.1, 0.2]\n", r"clip_range=\[0.1, 0.2\]"),
        (PLAIN + "  use_sde: 'false'\n", "True or False"),
        (PLAIN + "  n_envs: 0\n", "at least 1"),
        (PLAIN + "  gamma: 99\n", "gamma=99 .* at most 1"),
        (PLAIN + "  gae_lambda: 95\n", "gae_lambda=95 .* at most 1"),
        (PLAIN + "  n_steps: 0\n", "n_steps=0 .* at least 1"),
        (PLAIN.replace("size: 100", "size: -1"), "batch_size=-1 .* at least 1"),
        (PLAIN.replace("0.001", "-0.001"), "learning_rate=-0.001 .* at least 0"),
        (PLAIN.replace("0.001", "lin_-1"), "learning_rate=-1.0 .* at least 0"),
        (PLAIN + "  normalize: {norm_reward: 'false'}\n", "norm_reward='false' .* True or False"),
        (PLAIN + "  normalize: dict(gamma=99)\n", "gamma=99 .* at most 1"),
        (PLAIN + "  monitor_kwargs: {allow_early_resets: 'no'}\n", "True or False"),
        (PLAIN.replace(KWARGS, "{ortho_init: 'false'}"), "ortho_init='false' .* True or False"),
        (PLAIN.replace("[8]", "[1,000, 512]"), "width in net_arch=0"),
        (PLAIN + "  seed: 3\n", "--seed"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_list_is_kept_where_the_constructor_takes_one():
    assert clean(ALGOS["td3"], dict(policy="MlpPolicy", train_freq=[1, "episode"]))["train_freq"] == [1, "episode"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(tau=5), "tau=5"),
        (dict(buffer_size=-1), "buffer_size=-1"),
        (dict(train_freq=[0, "step"]), "train_freq=0"),
        (dict(policy_kwargs=dict(n_critics=0)), "n_critics=0"),
        (dict(replay_buffer_class="HerReplayBuffer", replay_buffer_kwargs=dict(copy_info_dict="no")), "copy_info_dict"),
    ],
)
def test_a_fault_of_an_off_policy_config_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        clean(SAC, dict(policy="MlpPolicy", **settings))


def test_a_policy_that_is_given_as_a_class_is_refused_with_the_cure():
    with pytest.raises(ValueError, match=r"the class GaussPolicy.*dotted path"):
        clean(ALGOS["ppo"], dict(policy=GaussPolicy))


def test_a_list_without_spaces_and_clipping_at_infinity_are_valid(read):
    cleaned = read(PLAIN.replace(KWARGS, "{net_arch: [8,128,256]}") + "  normalize: {clip_obs: .inf}\n")
    assert cleaned["policy_kwargs"] == dict(net_arch=[8, 128, 256]) and cleaned["normalize"] == dict(clip_obs=np.inf)


def test_noise_needs_both_of_its_keys():
    with pytest.raises(ValueError, match="go together"):
        clean(SAC, dict(policy="MlpPolicy", noise_type="normal"))


def test_arguments_are_collected_along_forwarded_kwargs():
    class Child(SAC):
        def __init__(self, *args, critic_learning_rate: float = 1.0, **kwargs): ...

    assert {"critic_learning_rate", "tau"} <= set(accepted_arguments(Child))
    assert "supported_action_spaces" not in accepted_arguments(Child)  # SAC does not forward that
    cleaned = clean(Child, dict(policy="MlpPolicy", critic_learning_rate="lin_1e-2", ent_coef="auto_0.1"))
    assert cleaned["critic_learning_rate"](0.5) == 0.005
    assert cleaned["ent_coef"] == "auto_0.1"


def test_a_path_that_begins_like_a_schedule_stays_a_path():
    cleaned = clean(MPO, dict(policy="MlpPolicy", demonstrations="lin_actuator.npz"))
    assert cleaned["demonstrations"] == "lin_actuator.npz"
