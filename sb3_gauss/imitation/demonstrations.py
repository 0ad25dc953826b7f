"""``Demonstrations``, and where they come from."""

from typing import Any

import numpy as np
from typing_extensions import Self

from sb3_gauss.checks import check_int
from sb3_gauss.imitation.acting import Agent, as_rows, raw_env, run
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.storage.transitions import Transitions


class Demonstrations(Transitions):
    """Steps in the environment's units, with a row for each, and one episode after another.

    Cloning needs the first two arrays. The argument ``demonstrations`` of an off-policy class needs the others too.

    An episode ends where ``terminated`` or ``truncated`` is true, and where ``next_observations`` differs from the
    following row. Images may have their channels first or last. An action that is outside the Box by less than 5% of
    its width, and of the largest action, is clipped, and one further out is an error.

    :param observations: an array, or a dict of arrays for a Dict space
    :param actions: what was done in each observation
    :param rewards: what each step earned
    :param next_observations: what each step led to; at the end of an episode, the observation before the reset
    :param terminated: whether the step ended its episode, so that nothing follows it
    :param truncated: whether the episode was cut off after the step, as by a time limit
    """

    @classmethod
    def record(
        cls, env: Any, actor: Any, n_episodes: int, *, deterministic: bool = True, seed: int | None = None
    ) -> Self:
        """Record whole episodes.

        :param env: an id, an environment, a ``VecEnv`` or a ``VectorEnv``, whose episodes end
        :param actor: a model, or a function from one observation to one action
        :param n_episodes: how many; several environments share them evenly
        :param deterministic: whether a model acts without noise
        :param seed: for the first reset
        """
        n_episodes = check_int("n_episodes", n_episodes)
        env, normalize = raw_env(env)
        agent = Agent("actor", actor, deterministic, normalize)
        if seed is not None:
            env.seed(seed)
        # With a fixed share for each environment, short episodes are not favoured.
        left, steps = (n_episodes + np.arange(env.num_envs)[::-1]) // env.num_envs, []
        for step in run(env, agent):
            step["kept"] &= left > 0
            left -= step["kept"] & (step["terminated"] | step["truncated"])
            steps.append(step)
            if not left.any():
                break
        rows = as_rows(steps)
        return cls(**rows | dict(actions=rows["actions"].astype(env.action_space.dtype)))

    @classmethod
    def from_minari(cls, dataset: Any) -> Self:
        """Read all episodes of a Minari dataset.

        :param dataset: a ``MinariDataset``, or the id of one that is on this machine
        """
        if isinstance(dataset, str):
            try:
                import minari
            except ImportError as error:
                raise ImportError("Reading a Minari dataset needs Minari. Run: pip install 'minari[hdf5]'") from error
            dataset = minari.load_dataset(dataset)
        if not (episodes := list(dataset.iterate_episodes())):
            raise ValueError("The Minari dataset has no episodes. Check its id, and any filter on it.")
        parts = [split_keys(episode.observations) for episode in episodes]
        if not all(isinstance(x, np.ndarray) for x in (*parts[0].values(), episodes[0].actions)):
            raise ValueError("The Minari dataset has nested, Tuple or Text spaces. Flatten them, and give the arrays.")
        observations, next_observations = (
            join_keys({key: np.concatenate([part[key][rows] for part in parts]) for key in parts[0]})
            for rows in (slice(-1), slice(1, None))
        )
        actions, rewards, terminated = (
            np.concatenate([getattr(episode, name) for episode in episodes])
            for name in ("actions", "rewards", "terminations")
        )
        ends = np.concatenate([np.arange(len(episode))[::-1] == 0 for episode in episodes])
        return cls(observations, actions, rewards, next_observations, terminated, ends & ~terminated.astype(bool))
