"""The built-in spaces draw only what can be built."""

import gymnasium as gym
import numpy as np
import optuna
import pytest
from gymnasium import spaces
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import GaussPolicy
from sb3_gauss.algorithms.off_policy.virel import _RAW_RESIDUAL_SCALE
from sb3_gauss.zoo import register
from sb3_gauss.zoo.config.values import merge
from sb3_gauss.zoo.search.samplers import HEAD_CHOICES, OFF_POLICY_SPACES, Task
from tests.zoo.helpers import OURS

BOX = spaces.Box(-1, 1, (2,))
optuna.logging.set_verbosity(optuna.logging.WARNING)


def samples(algo, count, hyperparams, observations=BOX, actions=BOX):
    register()
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    her = "replay_buffer_class" in hyperparams
    extra = dict(using_her_replay_buffer=her, her_kwargs={}, task=Task(hyperparams, observations, actions))
    for _ in range(count):
        trial = study.ask()
        sampled = HYPERPARAMS_SAMPLER[algo](trial, 2, 1, extra)
        assert HYPERPARAMS_CONVERTER[algo](trial.params) == sampled
        yield sampled


def test_the_search_covers_every_option_of_the_head_in_valid_combinations():
    drawn = [sampled["policy_kwargs"] for sampled in samples("gauss_ppo", 40, {})]
    for options in drawn:
        GaussPolicy(BOX, BOX, lambda _: 0.0, **options | {"net_arch": []})
    for key, choices in HEAD_CHOICES.items():
        assert {options[key] for options in drawn if key in options} == set(choices)


@pytest.mark.parametrize(
    ("given", "actions"),
    [
        (dict(covariance="full"), BOX),
        (dict(log_std_init=-2, mean_activation="tanh"), BOX),
        (dict(std_init=[0.1, 0.9]), BOX),
        (dict(std_bounds=(0.3, 0.6)), BOX),
        (dict(action_scale=2.0), spaces.Box(-np.inf, np.inf, (2,))),
        ({}, spaces.Discrete(3)),
    ],
)
def test_the_search_keeps_and_respects_the_configs_options(given, actions):
    for sampled in samples("gauss_ppo", 6, dict(policy_kwargs=given), actions=actions):
        assert not given.keys() & sampled["policy_kwargs"].keys()
        GaussPolicy(BOX, actions, lambda _: 0.0, **given | sampled["policy_kwargs"] | {"net_arch": []})


@pytest.mark.parametrize(
    "config",
    [
        dict(bounds_coef=0.1, adaptive_kl=0.01),
        dict(use_sde=True),
        dict(use_sde=True, policy_kwargs=dict(squash_output=True, use_expln=True, log_std_init=-2)),
    ],
)
def test_the_search_draws_only_heads_that_our_ppo_takes_with_the_configs_arguments(config):
    for sampled in samples("gauss_ppo", 8, config):
        options = sampled["policy_kwargs"]
        assert ("log_std_init" in options) == (config == dict(use_sde=True))
        ALGOS["gauss_ppo"]("MlpPolicy", "Toy-v0", **merge(config, dict(policy_kwargs=options)))


@pytest.mark.parametrize(
    ("algo", "config", "actions", "colors"),
    [
        *((algo, {}, BOX, {0, 0.5, 1, 2}) for algo in OURS[2:]),
        ("mpo", {}, spaces.Discrete(3), {None}),
        ("gauss_sac", dict(use_sde=True), BOX, {None}),
        ("gauss_td3", dict(action_noise=NormalActionNoise(np.zeros(2), np.ones(2))), BOX, {None}),
    ],
)
def test_the_color_is_searched_where_it_shapes_the_noise(algo, config, actions, colors):
    assert {sampled.get("noise_color") for sampled in samples(algo, 20, config, actions=actions)} == colors


@pytest.mark.parametrize(
    ("algo", "env_id", "config"),
    [
        *((algo, "Toy-v0", {}) for algo in OURS[2:]),
        ("mpo", "CartPole-v1", {}),
        ("virel", "Toy-v0", dict(temperature=0.1)),
        ("gauss_sac", "Toy-v0", dict(use_sde=True)),
        ("std3", "GoalToy-v0", {}),
        ("mpo", "GoalToy-v0", dict(replay_buffer_class=HerReplayBuffer)),
    ],
)
def test_every_off_policy_sample_builds(algo, env_id, config):
    env = gym.make(env_id)
    policy = "MultiInputPolicy" if env_id == "GoalToy-v0" else "MlpPolicy"
    for sampled in samples(algo, 3, config, env.observation_space, env.action_space):
        assert ("replay_buffer_kwargs" in sampled) == ("replay_buffer_class" in config)
        ALGOS[algo](policy, env, buffer_size=100, **config | sampled)


@pytest.mark.parametrize("algo", OFF_POLICY_SPACES)
def test_an_off_policy_space_holds_the_defaults(algo):
    register()
    model = ALGOS[algo]("MlpPolicy", "Toy-v0", buffer_size=1, policy_kwargs=dict(net_arch=[4]))
    for name, space in OFF_POLICY_SPACES[algo].items():
        default = getattr(model, name)
        if name == "residual_scale":  # its default, None, stands for this where rewards are not normalised
            default = _RAW_RESIDUAL_SCALE
        assert default in space.values if hasattr(space, "values") else space.low < default < space.high, name
