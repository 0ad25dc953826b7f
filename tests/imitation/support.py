"""A task with a known controller, and small models for it."""

import numpy as np
import stable_baselines3 as sb3
from sb3_contrib import TRPO, RecurrentPPO

from sb3_gauss import PPO, GaussPolicy, OffPolicyActorCritic, RecurrentGaussPolicy
from sb3_gauss.imitation import Demonstrations, clone
from tests.algorithms.off_policy import support
from tests.envs import SpacesEnv, uneven_box

ON_POLICY = [PPO, sb3.PPO, sb3.A2C, TRPO, RecurrentPPO]
LOW, HIGH = uneven_box().low, uneven_box().high


def name(algorithm):
    return f"{algorithm.__module__.partition('.')[0]}.{algorithm.__name__}"


def make(algorithm, env=None, policy="MlpPolicy", policy_kwargs=None, **kwargs):
    options = {"net_arch": [32], **(policy_kwargs or {})}
    if issubclass(algorithm, OffPolicyActorCritic):
        return support.make(algorithm, env, policy, options, **{"compile": False, **kwargs})
    policy = RecurrentGaussPolicy if algorithm is RecurrentPPO else GaussPolicy
    options |= dict(lstm_hidden_size=16) if algorithm is RecurrentPPO else {}
    settings = dict(n_steps=16, learning_rate=3e-4, seed=0, device="cpu")
    settings |= {} if algorithm is sb3.A2C else dict(batch_size=16)
    settings |= {} if algorithm in (sb3.A2C, TRPO) else dict(n_epochs=2)
    return algorithm(policy, SpacesEnv() if env is None else env, policy_kwargs=options, **settings | kwargs)


def normalized(actions):
    return 2 * (actions - LOW) / (HIGH - LOW) - 1


def controller(observation):
    """Each action follows one entry of an observation of ``SpacesEnv``, whose units differ widely."""
    return LOW + (HIGH - LOW) * (0.5 + 0.3 * (observation - [0, 2.5, 100]) / [1, 2.5, 10])


def shown(n_episodes=20, actor=controller):
    return Demonstrations.record(SpacesEnv(), actor, n_episodes, seed=0)


def fit(model, demonstrations, epochs=20, **kwargs):
    return clone(model, demonstrations, epochs, **dict(learning_rate=1e-2, progress_bar=False) | kwargs)


def act(model, observations):
    return model.predict(observations, deterministic=True)[0]


def error(model, actor=controller):
    """Return the root mean square distance from ``actor`` on new observations, in normalised units."""
    new = Demonstrations.record(SpacesEnv(), actor, 10, seed=1)
    return np.sqrt(np.mean((normalized(act(model, new.observations)) - normalized(new.actions)) ** 2))
