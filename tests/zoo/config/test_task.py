"""The shipped default entries fit Dict, image and goal tasks."""

import pytest
from rl_zoo3 import ALGOS
from stable_baselines3 import HerReplayBuffer

from sb3_gauss.cli import main
from sb3_gauss.zoo import register
from sb3_gauss.zoo.config.entries import OUR_FOLDER, load_entry
from tests.algorithms.off_policy.test_subclass import SmoothDDPG
from tests.compare.helpers import arm, compare_args, records
from tests.zoo.helpers import ON_POLICY, OURS, run_folder, tiny, toy_flags, train_args

DICT = dict(policy="MultiInputPolicy")
HER = DICT | dict(replay_buffer_class="HerReplayBuffer", learning_starts=1000, n_steps=1)
ONE_KEY = {"stable_baselines3.common.vec_env.VecExtractDictObs": dict(key="observation")}


def trained(folder, algo, env="Bits-v0", number=1):
    return run_folder(folder, algo, number, env) / f"{env}.zip"


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        ("Toy-v0", {}, dict(policy="MlpPolicy")),
        ("SpacesToy-v0", {}, DICT),
        ("SpacesToy-v0", dict(env_kwargs=dict(image=True)), dict(policy="CnnPolicy")),
        ("Bits-v0", {}, HER),
        ("Bits-v0", dict(n_envs=3, env_kwargs=dict(max_episode_steps=700)), HER | dict(learning_starts=2100)),
        ("Bits-v0", dict(replay_buffer_class=None), DICT),
        ("Bits-v0", dict(n_steps=3), DICT),
        ("Bits-v0", dict(frame_stack=2), DICT),
        ("Bits-v0", dict(env_wrapper="gymnasium.wrappers.FlattenObservation"), dict(policy="MlpPolicy")),
        ("Bits-v0", dict(vec_env_wrapper=[ONE_KEY]), dict(policy="MlpPolicy")),
    ],
)
def test_the_default_entry_follows_the_task_and_the_users_settings(env, given, expected):
    register()
    assert load_entry("std3", env, given=given)[0] == expected | dict(n_timesteps=1e6)


def test_a_direct_subclass_of_the_base_gets_her_if_it_takes_its_arguments(monkeypatch):
    class Narrow(SmoothDDPG):
        def __init__(self, policy, env):
            super().__init__(policy, env)

    for algorithm, expected in ((SmoothDDPG, HER), (Narrow, {})):
        monkeypatch.setitem(ALGOS, "own", algorithm)
        assert load_entry("own", "Bits-v0")[0] == expected | dict(n_timesteps=1e6)


def test_a_users_file_and_the_zoos_entries_are_not_fitted():
    register()
    for entry, _ in (load_entry("std3", "Bits-v0", str(OUR_FOLDER / "std3.yml")), load_entry("sac", "Bits-v0")):
        assert entry["policy"] == "MlpPolicy" and "replay_buffer_class" not in entry


@pytest.mark.parametrize("algo", OURS)
def test_a_goal_task_is_trained_continued_and_enjoyed(tmp_path, algo):
    def argv(*flags):  # without the policy that the tiny settings name
        return [word for word in train_args(algo, tmp_path, *flags, env="Bits-v0") if not word.startswith("policy:")]

    assert main(argv()) == 0
    assert main(argv("-i", trained(tmp_path, algo))) == 0
    first, second = (ALGOS[algo].load(trained(tmp_path, algo, number=number)) for number in (1, 2))
    assert 0 < first._n_updates < second._n_updates
    if algo not in ON_POLICY:
        assert (second.replay_buffer_class, second.learning_starts) == (HerReplayBuffer, tiny(algo)["learning_starts"])
    assert main(["enjoy", *toy_flags(algo, tmp_path, "Bits-v0"), "-n", "16", "--no-render"]) == 0


@pytest.mark.parametrize("algo", ["gauss_ppo", "gauss_ppo_lstm", "gauss_td3"])
def test_an_image_task_gets_a_cnn(tmp_path, algo):
    argv = train_args(algo, tmp_path, "--env-kwargs", "image:True", env="SpacesToy-v0", steps=16)
    assert main([word for word in argv if not word.startswith("policy:")]) == 0
    assert "Conv2d" in str(ALGOS[algo].load(trained(tmp_path, algo, "SpacesToy-v0")).policy)


def test_an_agent_without_her_can_go_on_with_it(tmp_path):
    archive = trained(tmp_path, "std3")
    assert main(train_args("std3", tmp_path, env="Bits-v0", replay_buffer_class=None)) == 0
    assert ALGOS["std3"].load(archive).n_steps == 3
    assert main(train_args("std3", tmp_path, "-i", archive, env="Bits-v0")) == 0
    assert ALGOS["std3"].load(trained(tmp_path, "std3", number=2)).replay_buffer_class is HerReplayBuffer


def test_a_wrapper_that_does_not_exist_is_named(tmp_path, capsys):
    assert main(train_args("std3", tmp_path, env_wrapper="gymnasium.wrappers.Missing")) == 2
    assert "wrapper that does not exist" in capsys.readouterr().err


def test_a_study_fits_the_entry_of_each_tuned_arm(tmp_path):
    arms = {"her": arm("gauss_sac") | {"tuned": True}, "plain": arm("gauss_sac")}
    assert main(compare_args(tmp_path, arms, envs=["Bits-v0"])) == 0
    runs = {name: run for (name, _), run in records(tmp_path).items()}
    buffers = {name: run["config"]["hyperparams"].get("replay_buffer_class") for name, run in runs.items()}
    assert buffers == {"her": "HerReplayBuffer", "plain": None}
    assert {run["status"] for run in runs.values()} == {"done"}
