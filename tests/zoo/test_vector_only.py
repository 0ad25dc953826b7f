"""``train``, ``enjoy`` and ``compare`` with an id that has only a ``vector_entry_point``."""

from itertools import count

import gymnasium as gym
import pytest
from stable_baselines3.common.monitor import load_results

from sb3_gauss.cli import main
from tests.batched import BatchedClock
from tests.compare.helpers import arm, compare_args, records
from tests.zoo.helpers import run_folder, toy_flags, train_args

ENV = "BatchedClock-v0"


@pytest.fixture(autouse=True)
def as_registered(monkeypatch):
    monkeypatch.setitem(gym.registry, ENV, gym.registry[ENV])
    BatchedClock.sizes.clear()


@pytest.mark.parametrize(("algo", "largest"), [("gauss_ppo", 4), ("mpo", 4), ("ppo", 1)])
def test_train_and_enjoy(algo, largest, tmp_path):
    assert main(train_args(algo, tmp_path, "--eval-freq", 32, steps=64, env=ENV, n_envs=4)) == 0
    assert max(BatchedClock.sizes) == largest
    episodes = load_results(run_folder(tmp_path, algo, env=ENV))
    assert set(zip(episodes["l"], episodes["r"], strict=True)) == ({(3, 6), (4, 10)} if largest > 1 else {(3, 6)})
    assert main(["enjoy", *toy_flags(algo, tmp_path, ENV), "--no-render", "-n", "8"]) == 0


def test_a_resumed_run_adds_to_its_monitor_file(tmp_path, monkeypatch):
    args, step, calls = (
        train_args("gauss_ppo", tmp_path, "--resume", steps=128, env=ENV, n_envs=4),
        BatchedClock.step,
        count(),
    )
    monkeypatch.setattr(BatchedClock, "step", lambda *args: step(*args) if next(calls) != 16 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(args)
    assert main(args) == 0
    assert len(load_results(run_folder(tmp_path, "gauss_ppo", env=ENV))) == 2 * (2 * 4 + 2 * 3)  # in 16 steps each


def test_compare(tmp_path):
    arms = {"ours": arm("gauss_ppo", n_envs=2)}
    assert main(compare_args(tmp_path, arms, envs=[ENV], gym_packages=["tests.batched"], metrics=["step"])) == 0
    runs = records(tmp_path)
    assert [run["returns"] for run in runs.values()] == [[6, 6]]
    assert set(runs["ours", 0]["curve"]["returns"]) >= {6, 10}
