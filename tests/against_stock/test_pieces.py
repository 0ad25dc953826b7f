"""Training in pieces is training in one piece, and a short run trains."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.envs import IdentityEnvBox
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import HParam
from stable_baselines3.common.monitor import Monitor

from sb3_gauss import MPO, PPO, SAC, STD3, GaussPolicy
from tests.against_stock.toy import Toy
from tests.algorithms.off_policy.support import ALGORITHMS, camera_space, make, same, snapshot
from tests.algorithms.ppo.support import make as make_ppo
from tests.envs import SpacesEnv, box

TINY = dict(policy_kwargs=dict(net_arch=[4]), train_freq=10, buffer_size=1000, seed=0, device="cpu")
RANDOM_STEPS = 480  # for three inputs and two actions


class Counting(spaces.Box):
    samples = 0

    def sample(self, *args, **kwargs):
        Counting.samples += 1
        return super().sample(*args, **kwargs)


@pytest.fixture
def env():
    """An environment in which ``Counting.samples`` is the number of random actions."""
    Counting.samples = 0
    return SpacesEnv(action_space=Counting(-1, 1, (2,)))


@pytest.mark.parametrize("steps", [60, 300])
def test_a_loop_of_load_learn_and_save_trains_without_a_buffer(steps, env, tmp_path):
    made = {}
    for algorithm in (sb3.SAC, SAC):
        algorithm("MlpPolicy", env, **TINY).learn(RANDOM_STEPS + 10).save(tmp_path / "model")
        Counting.samples, before = 0, (RANDOM_STEPS - 100) // 10
        for _ in range(3):
            model = algorithm.load(tmp_path / "model", env, "cpu").learn(steps, reset_num_timesteps=False)
            model.save(tmp_path / "model")
        made[algorithm] = model._n_updates - before
    assert made[SAC] >= made[sb3.SAC] / 2 and Counting.samples == 0


@pytest.mark.parametrize("algorithm", [SAC, MPO, STD3])
def test_short_calls_add_up_and_share_one_warm_up(algorithm, env):
    model, stock = algorithm("MlpPolicy", env, **TINY), sb3.SAC("MlpPolicy", SpacesEnv(), **TINY)
    for _ in range(5):
        model.learn(110), stock.learn(110)
    assert (model._n_updates, stock._n_updates, Counting.samples) == (45, 5, RANDOM_STEPS)


def test_a_trained_policy_never_acts_at_random(env, tmp_path):
    SAC("MlpPolicy", env, **TINY).learn(RANDOM_STEPS + 20).save(tmp_path / "model")
    Counting.samples, fresh = 0, SAC("MlpPolicy", env, **TINY)
    fresh.set_parameters(tmp_path / "model")
    only_actor = SAC("MlpPolicy", env, **TINY)
    only_actor.actor.load_state_dict(fresh.actor.state_dict())
    for model in (fresh, only_actor, SAC.load(tmp_path / "model", env, "cpu")):
        model.learn(50)
    assert Counting.samples == 0


@pytest.mark.parametrize("reset_num_timesteps", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, *ALGORITHMS])
def test_many_calls_give_the_weights_of_one(algorithm, reset_num_timesteps):
    class Endless(SpacesEnv):
        """A reset changes nothing, and each piece ends with an episode."""

        def reset(self, *, seed=None, options=None):
            if getattr(self, "steps", None) != 0:
                self.first = super().reset(seed=seed)
            return self.first

    def run(pieces):
        env = Endless(horizon=8)
        model = make_ppo(env, learning_rate=3e-4) if algorithm is PPO else make(algorithm, env, learning_starts=20)
        for steps in pieces:
            model.learn(steps, reset_num_timesteps=reset_num_timesteps)
        return snapshot(model.policy)

    assert same(run([16, 16, 16, 16]), run([64]))


@pytest.mark.parametrize("algorithm", [sb3.PPO, PPO, *ALGORITHMS])
def test_the_default_learning_rate_is_a_number_that_can_be_logged(algorithm, tmp_path):
    model = algorithm("MlpPolicy", SpacesEnv(), tensorboard_log=str(tmp_path)).learn(0)
    hparams = HParam({"learning rate": model.learning_rate}, {"rollout/ep_rew_mean": 0})
    model.logger.record("hparams", hparams, exclude=("stdout", "log", "json", "csv"))
    model.logger.dump()
    assert model.lr_schedule(0) == model.lr_schedule(1) == model.learning_rate


def test_a_linear_schedule_stops_at_zero_when_the_last_steps_overshoot():
    ppo = make_ppo(learning_rate=lambda left: 1e-3 * left).learn(20)
    sac = make(SAC, learning_rate=lambda left: 1e-3 * left, train_freq=16).learn(20)
    assert ppo.logger.name_to_value["train/learning_rate"] == sac.logger.name_to_value["train/learning_rate"] == 0


SPACES = dict(
    float64=spaces.Box(0, 1, (3,), np.float64),
    mixed=spaces.Dict(camera=camera_space(), gear=spaces.Discrete(3), state=box([0, 0], [1, 9], np.float64)),
)


@pytest.mark.parametrize(("algorithm", "space"), [(SAC, "float64"), (MPO, "mixed"), (PPO, "float64"), (PPO, "mixed")])
def test_compiling_ends_before_the_first_step_and_leaves_the_model_as_it_is(algorithm, space, traced):
    env, seen = SpacesEnv(SPACES[space], box([-1, 2], [1, 2])), []
    policy = "MultiInputPolicy" if space == "mixed" else "MlpPolicy"
    model = (
        make_ppo(env, batch_size=6, compile=True) if algorithm is PPO else make(algorithm, env, policy, compile=True)
    )
    before, generators = snapshot(model.policy), (th.get_rng_state(), np.random.get_state()[1])
    model._setup_learn(32)
    assert same(before, snapshot(model.policy)) and len(traced) == 2
    assert th.equal(generators[0], th.get_rng_state()) and (generators[1] == np.random.get_state()[1]).all()
    model.learn(32, lambda *_: seen.append(len(traced)) or True)
    assert set(seen) == {len(traced)} == {2} and model.compiled


def test_a_later_call_that_starts_to_compile_does_so_before_its_first_step(traced):
    model, seen = make(STD3, weight_std=0).learn(20), set()
    model.learn(10**6, lambda *_: seen.add(len(traced)) or model.num_timesteps < 25, reset_num_timesteps=False)
    assert seen == {2} and model.compiled


class ChangingStd(BaseCallback):
    def _on_step(self):
        self.model.policy.log_std.data.fill_(-0.1 * self.n_calls)
        return True

    def _on_rollout_end(self):
        self.actions, self.log_probs = (
            self.model.rollout_buffer.actions.copy(),
            self.model.rollout_buffer.log_probs.copy(),
        )


def test_ppo_scores_each_action_under_the_policy_that_chose_it():
    stock, ours = ChangingStd(), ChangingStd()
    for algorithm, callback in ((sb3.PPO, stock), (PPO, ours)):
        algorithm(GaussPolicy, Toy(), n_steps=16, batch_size=16, seed=0, device="cpu").learn(16, callback)
    np.testing.assert_allclose(ours.actions, stock.actions, atol=1e-4)
    np.testing.assert_allclose(ours.log_probs, stock.log_probs, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "policy", "steps", "settings"),
    [
        (SAC, "MlpPolicy", 400, dict(gamma=0.95, policy_kwargs=dict(net_arch=[64, 64]))),
        (PPO, "MlpPolicy", 1000, dict(n_steps=256, n_epochs=4)),
        (sb3.PPO, GaussPolicy, 1000, dict(n_steps=256, n_epochs=4)),
        (sb3.PPO, GaussPolicy, 2000, dict(n_steps=512, n_epochs=5)),
    ],
)
def test_sb3s_own_test_of_a_very_short_run(algorithm, policy, steps, settings):
    env = Monitor(IdentityEnvBox(eps=0.5))
    model = algorithm(policy, env, learning_rate=1e-3, seed=0, device="cpu", **settings).learn(steps)
    assert evaluate_policy(model, env, 5)[0] > 90


@pytest.mark.parametrize(
    ("algorithm", "name"), [(SAC, "buffer_size"), (SAC, "batch_size"), (SAC, "n_steps"), (PPO, "n_steps")]
)
def test_an_absurd_size_is_refused_with_the_limit(algorithm, name):
    with pytest.raises(ValueError, match=rf"{name}=.* at most 10,000,000,000"):
        algorithm("MlpPolicy", "Pendulum-v1", **{name: 1e13})


@pytest.mark.parametrize(("algorithm", "name"), [(SAC, "buffer_size"), (PPO, "n_steps")])
def test_a_buffer_that_cannot_be_allocated_is_refused_by_name(algorithm, name):
    with pytest.raises(ValueError, match=f"{name}=10,000,000,000 needs more memory"):
        algorithm("MlpPolicy", SpacesEnv(spaces.Box(0, 1, (10_000,))), **{name: 10**10})
