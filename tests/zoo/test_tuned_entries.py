"""Every continuous-action entry of the Zoo for PPO, SAC and TD3 trains with our classes, without a warning."""

import argparse
import re

import gymnasium as gym
import numpy as np
import pytest

from sb3_gauss import GaussPolicy
from sb3_gauss.zoo import register
from sb3_gauss.zoo.config.entries import ZOO_FOLDER
from sb3_gauss.zoo.config.values import without
from sb3_gauss.zoo.config.yaml_file import read_yaml
from sb3_gauss.zoo.manager import Manager
from tests.zoo import envs

# A ResourceWarning is about a file that any earlier test left open, and comes whenever the garbage is collected.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
DISCRETE = re.compile(r"atari|CartPole|MountainCar-|Acrobot|LunarLander-|MiniGrid")
# The first two need packages that are not installed, and the third is missing from Gymnasium 1.
UNAVAILABLE = ("AutoencoderWrapper", "ResizeObservation", "time_limit.TimeLimit")
LIMITS = dict(n_envs=2, buffer_size=200, learning_starts=16, gradient_steps=2)


class Track(envs.Toy):
    observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def observe(self):
        return self.observation_space.sample()


gym.register("Track-v0", Track, max_episode_steps=envs.EPISODE, disable_env_checker=True)
STAND_INS = {"MlpPolicy": "Toy-v0", "MultiInputPolicy": "GoalToy-v0", "CnnPolicy": "Track-v0"}


def shrunk(algo, entry):
    """Return the entry with the sizes that cost time made small."""
    full_rollout = entry.get("n_steps", 2048) * entry.get("n_envs", 1)
    entry = entry | {key: min(entry[key], limit) for key, limit in LIMITS.items() if key in entry}
    if "env_wrapper" in entry:
        entry["env_wrapper"] = [each for each in entry["env_wrapper"] if not any(x in str(each) for x in UNAVAILABLE)]
    if algo == "ppo":  # two rollouts of one minibatch each; a rollout that is smaller than batch_size stays so
        steps = min(entry.get("batch_size", 64), full_rollout)
        sizes = dict(n_steps=steps // entry.get("n_envs", 1), n_epochs=min(entry.get("n_epochs", 10), 2))
        return entry | sizes | dict(n_timesteps=2 * steps)
    frequency = entry.get("train_freq", 1)
    rollout = (frequency if isinstance(frequency, int) else envs.EPISODE) * entry.get("n_envs", 1)
    return without(LIMITS, ["n_envs", "gradient_steps"]) | entry | dict(n_timesteps=16 + 3 * rollout)


def distinct_entries():
    for algo in ("ppo", "sac", "td3"):
        seen = []
        for name, entry in read_yaml(ZOO_FOLDER / f"{algo}.yml").items():
            if not DISCRETE.match(name) and (small := shrunk(algo, entry)) not in seen:
                seen.append(small)
                yield pytest.param(algo, small, id=f"{algo}-{name}")


def train(algo, entry, folder, **changes):
    """Train as the Zoo does, with the entry as the whole config."""
    register()
    env = STAND_INS[entry["policy"]]
    flags = dict(eval_freq=-1, log_interval=-1, verbose=0, device="cpu")
    manager = Manager(argparse.Namespace(), algo, env, str(folder), **flags)
    manager.entry = lambda: entry | changes
    model, _ = manager.setup_experiment()
    before = [weight.clone() for weight in model.policy.parameters()]
    manager.learn(model)
    after = list(model.policy.parameters())
    assert model._n_updates >= 3 and model.use_sde == entry.get("use_sde", False)
    assert all(new.isfinite().all() for new in after)
    assert any(not new.equal(old) for new, old in zip(after, before, strict=True))
    return model


@pytest.mark.parametrize(("algo", "entry"), list(distinct_entries()))
def test_our_class_trains_with_the_zoos_entry(tmp_path, algo, entry):
    model = train(f"gauss_{algo}", entry, tmp_path, compile=False)
    assert type(model).__module__.startswith("sb3_gauss.")


def test_sb3s_ppo_trains_our_policy_with_a_gsde_entry(tmp_path):
    entry = shrunk("ppo", read_yaml(ZOO_FOLDER / "ppo.yml")["HalfCheetahBulletEnv-v0"])
    policy = train("ppo", entry, tmp_path, policy="sb3_gauss.GaussPolicy").policy
    assert type(policy) is GaussPolicy and policy.use_sde
