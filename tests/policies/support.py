"""Tiny models, and the combinations of head options that the families declare."""

import numpy as np
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO

from sb3_gauss import GaussPolicy, RecurrentGaussPolicy
from sb3_gauss.distributions import FAMILIES
from sb3_gauss.networks.head import STD_SOURCES
from tests.envs import SpacesEnv

ROLLOUT = 8
ALGORITHMS = {
    PPO: dict(batch_size=ROLLOUT, n_epochs=2, learning_rate=1e-2),
    A2C: dict(learning_rate=1e-3),
    TRPO: dict(batch_size=ROLLOUT, n_critic_updates=1, cg_max_steps=2),
    RecurrentPPO: dict(batch_size=ROLLOUT, n_epochs=2, learning_rate=1e-2),
}
SHAPES = [dict(distribution=name, covariance=c) for name, family in FAMILIES.items() for c in family.covariances]
HEADS = [
    dict(shape, std_source=source)
    for shape in SHAPES
    for source in STD_SOURCES
    if (shape["covariance"], source) != ("full", "fixed")
]


def label(value):
    """Name a test after its options."""
    return "-".join(map(str, value.values())) if isinstance(value, dict) else None


def make_model(algorithm=PPO, env=None, policy=None, hyperparams=None, **options):
    recurrent = algorithm is RecurrentPPO
    return algorithm(
        policy or (RecurrentGaussPolicy if recurrent else GaussPolicy),
        env or SpacesEnv(),
        policy_kwargs={"net_arch": [8], **({"lstm_hidden_size": 4} if recurrent else {}), **options},
        **{"n_steps": ROLLOUT, "seed": 0, "device": "cpu", **ALGORITHMS[algorithm], **(hyperparams or {})},
    )


def make_policy(action_space=None, observation_space=None, **options):
    th.manual_seed(0)
    env = SpacesEnv(observation_space, action_space)
    return GaussPolicy(env.observation_space, env.action_space, lambda _: 1e-3, **options)


def observations(policy, count=6):
    space = policy.observation_space
    space.seed(1)
    batch = [space.sample() for _ in range(count)]
    return (
        {key: np.array([o[key] for o in batch]) for key in batch[0]} if isinstance(batch[0], dict) else np.array(batch)
    )


def assert_same_actions(first, second):
    batch = observations(first)
    for deterministic in (True, False):
        actions = []
        for policy in (first, second):
            th.manual_seed(0)
            actions.append(policy.predict(batch, deterministic=deterministic)[0])
        np.testing.assert_array_equal(*actions)


def assert_round_trips(model, folder):
    """Both ways of saving give back the same state and the same actions. Return the loaded model."""
    model.save(folder / "model.zip")
    model.policy.save(folder / "policy.pth")
    loaded = type(model).load(folder / "model.zip", device="cpu")
    for policy in (loaded.policy, type(model.policy).load(folder / "policy.pth", device="cpu")):
        th.testing.assert_close(policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0)
        assert_same_actions(policy, model.policy)
    return loaded


def is_finite(policy):
    return all(tensor.isfinite().all() for tensor in policy.state_dict().values())
