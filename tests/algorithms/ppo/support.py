"""Small models of our PPO, and of SB3's with the same policy."""

import stable_baselines3 as sb3
from gymnasium import spaces

from sb3_gauss import PPO, GaussPolicy
from sb3_gauss.storage.migrations import added_since_first_release
from tests.envs import SpacesEnv

SETTINGS = dict(n_steps=16, batch_size=8, n_epochs=2, learning_rate=1e-2, gae_lambda=0.95, seed=0, device="cpu")


def make(env=None, policy="MlpPolicy", policy_kwargs=None, **kwargs):
    options = {"net_arch": [8], **(policy_kwargs or {})}
    env = env or SpacesEnv()
    policy = "MultiInputPolicy" if policy == "MlpPolicy" and isinstance(env.observation_space, spaces.Dict) else policy
    return PPO(policy, env, policy_kwargs=options, **{**SETTINGS, **kwargs})


def make_as_stock(*args, **kwargs):
    return make(*args, **{**added_since_first_release(PPO), "normalize_returns": False, **kwargs})


def make_stock(env=None, policy=GaussPolicy, policy_kwargs=None, **kwargs):
    options = {
        "net_arch": [8],
        **({} if isinstance(policy, str) else {"normalize_returns": False}),
        **(policy_kwargs or {}),
    }
    return sb3.PPO(policy, env or SpacesEnv(), policy_kwargs=options, **{**SETTINGS, **kwargs})
