import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_gauss.cli import main
from sb3_gauss.wrappers import GuidedAction, ShrinkToBounds
from tests.envs import SpacesEnv, box
from tests.policies.support import make_model

FADE = dict(initial=1, final=0.2, steps=8)
GUIDED = []


def brake(observation):
    GUIDED.append(observation)
    return -0.2 * observation[2:]


def plane():
    return SpacesEnv(box([-1, -1], [1, 1]), box([-4, -4], [4, 4]))


def test_the_blend_uses_the_latest_observation():
    env = GuidedAction(plane(), lambda observation: 2 * observation, 0.25)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        expected = 0.75 * np.array([1, -3]) + 0.5 * observation
        observation, *_, info = env.step(np.float32([1, -3]))
        np.testing.assert_allclose(env.unwrapped.actions[-1], expected, rtol=1e-6)
        assert env.action_space.contains(env.unwrapped.actions[-1]) and info["guide_weight"] == 0.25


def test_the_blend_is_clipped():
    env = GuidedAction(plane(), lambda _: [100, 2], 0.5)
    env.reset()
    np.testing.assert_array_equal(env.action([0, 0]), [4, 1])


@pytest.mark.parametrize("seed", [None, 3])
def test_the_weight_fades_across_episodes(seed):
    env = GuidedAction(plane(), np.ones_like, FADE)
    for _ in range(2):
        env.reset(seed=seed)
        for _ in range(5):
            env.step(np.zeros(2))
    np.testing.assert_allclose(np.array(env.unwrapped.actions)[:, 0], [1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.2])
    DummyVecEnv([lambda: Monitor(env)]).env_method("set_wrapper_attr", "guide_steps", 4)
    assert env.guide_weight == pytest.approx(0.6)


def test_a_faded_guide_is_not_called():
    env = GuidedAction(plane(), lambda _: pytest.fail("called"), 0)
    env.reset()
    np.testing.assert_array_equal(env.action([1, 2]), [1, 2])


def test_the_policy_is_scored_on_what_it_drew():
    inner = plane()
    model = make_model(env=GuidedAction(inner, np.ones_like, 0.5)).learn(8)
    drawn = model.rollout_buffer.actions.reshape(8, 2)
    np.testing.assert_allclose(inner.actions, 0.5 * drawn.clip(-4, 4) + 0.5, atol=1e-6)


def test_shrinking_keeps_the_direction_from_the_centre():
    env = ShrinkToBounds(SpacesEnv(action_space=box([-2, 10, 7], [2, 30, 7])), margin=[1, 0.5, 1])
    assert env.action_space == box([-4, 5, 7], [4, 35, 7])
    np.testing.assert_array_equal(env.action([4, 25, 7]), [2, 22.5, 7])
    np.testing.assert_allclose(env.action([1.5, 5, 7]), [1, 10, 7])
    inside = np.float32([0.1, 29.9, 7])
    np.testing.assert_array_equal(env.action(inside), inside)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shrunk_actions_are_in_the_real_box(dtype):
    space = box([[-2000, 0], [0.001, 0.1]], [[2000, 1], [0.1, 0.7]], dtype)
    env = ShrinkToBounds(SpacesEnv(action_space=space), 0.7)
    env.action_space.seed(0)
    assert all(space.contains(env.action(env.action_space.sample())) for _ in range(300))


@pytest.mark.filterwarnings("ignore:.*(different from the unwrapped|symmetric and normalized)")
@pytest.mark.filterwarnings("error:.*deterministic|.*not equal")
@pytest.mark.parametrize(
    "wrap",
    [lambda e: GuidedAction(e, brake, 0.5), lambda e: GuidedAction(e, brake, FADE), lambda e: ShrinkToBounds(e, 1)],
)
def test_gymnasiums_checker_passes(wrap):
    env = wrap(gym.make("Pendulum-v1"))
    check_env(env, skip_render_check=True)
    assert type(env.spec.make()) is type(env)


def test_both_work_from_a_zoo_config(tmp_path):
    (tmp_path / "config.yml").write_text(f"""
Pendulum-v1:
  policy: sb3_gauss.GaussPolicy
  n_timesteps: 64
  n_steps: 64
  env_wrapper:
    - sb3_gauss.wrappers.ShrinkToBounds: {{margin: 0.5}}
    - sb3_gauss.wrappers.GuidedAction:
        guide: {__name__}.brake
        weight: {{initial: 1, final: 0, steps: 1e1}}
""")
    GUIDED.clear()
    flags = f"--algo gauss_ppo --env Pendulum-v1 --eval-freq -1 -f {tmp_path} -conf {tmp_path / 'config.yml'}"
    assert main(["train", *flags.split()]) == 0
    assert len(GUIDED) == 10
    assert PPO.load(tmp_path / "gauss_ppo/Pendulum-v1_1/Pendulum-v1.zip").action_space == box([-3], [3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GuidedAction(plane(), "no_such.guide", 0.5), "cannot be imported"),
        (lambda: GuidedAction(plane(), dict, 0.5), "Give a function"),
        (lambda: GuidedAction(plane(), brake, 1.5), "weight=1.5"),
        (lambda: GuidedAction(plane(), brake, dict(final=0, steps=5)), "Give all keys"),
        (lambda: GuidedAction(plane(), brake, dict(FADE, step=5)), "Did you mean 'steps'"),
        (lambda: GuidedAction(SpacesEnv(action_space=spaces.Discrete(2)), brake, 0.5), "does not support"),
        (lambda: ShrinkToBounds(plane(), -1), "margin=-1"),
        (lambda: ShrinkToBounds(SpacesEnv(action_space=box([-np.inf], [1])), 1), "real bounds"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("advice", [[1.0], [0, np.nan]])
def test_bad_advice_never_reaches_the_environment(advice):
    env = GuidedAction(plane(), lambda _: advice, 0.5)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros(2))
    env.reset()
    with pytest.raises(ValueError, match="The guide returned"):
        env.step(np.zeros(2))
    assert env.unwrapped.actions == []
