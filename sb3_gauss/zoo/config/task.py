"""The settings that follow from the task: the kind of policy, and HER for a task with goals."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
from rl_zoo3 import ALGOS
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_gauss.checks import check_int
from sb3_gauss.zoo.config.values import Config, as_mapping, as_number

_GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}
_HER_WARM_UP = 1000  # as in the Zoo's entry for FetchReach


def default_policy(algo: str, env_id: str, hyperparams: Config) -> str:
    """Return the algorithm's name for the kind of policy that fits the environment's observations."""
    with _opened(env_id, hyperparams) as env:
        return _policy(algo, env.observation_space)


def off_policy_settings(algo: str, env_id: str, given: Config) -> Config:
    """Return the policy for the task, and HER's settings if it has goals and the user's settings allow HER."""
    allows_her = "replay_buffer_class" not in given and as_number(given.get("n_steps", 1)) in (1, "auto")
    with _opened(env_id, given) as env:
        settings: Config = {"policy": _policy(algo, env.observation_space)}
        if not (allows_her and _has_goals(env)) or given.get("frame_stack"):  # stacked goals have no reward
            return settings
        episode = getattr(env.get_attr("spec")[0], "max_episode_steps", None) or 0
    # HER samples from finished episodes only. An agent that -i names may have been saved with longer returns.
    warm_up = max(_HER_WARM_UP, episode * check_int("n_envs", as_number(given.get("n_envs") or 1)))
    return settings | {"replay_buffer_class": "HerReplayBuffer", "learning_starts": warm_up, "n_steps": 1}


def _policy(algo: str, space: gym.Space) -> str:
    kind = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    return next((alias for alias in ALGOS[algo].policy_aliases if alias.startswith(kind)), "MlpPolicy")


def _has_goals(env: VecEnv) -> bool:
    space = env.observation_space
    return isinstance(space, gym.spaces.Dict) and space.keys() >= _GOAL_KEYS and env.has_attr("compute_reward")


@contextmanager
def _opened(env_id: str, hyperparams: Config) -> Iterator[VecEnv]:
    """Yield the environment within the config's wrappers, which may change its observations."""
    try:
        wrap, wrap_vector = (get_wrapper_class(hyperparams, key) for key in ("env_wrapper", "vec_env_wrapper"))
    except AttributeError as error:
        raise ValueError(f"The config names a wrapper that does not exist: {error}.") from error
    single = gym.make(env_id, **as_mapping("env_kwargs", hyperparams.get("env_kwargs")))
    env = DummyVecEnv([lambda: wrap(single) if wrap else single])
    with closing(wrap_vector(env) if wrap_vector else env) as wrapped:  # type: ignore[arg-type, type-var]
        yield wrapped  # type: ignore[misc]
