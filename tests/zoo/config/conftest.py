import pytest
from stable_baselines3 import PPO

from sb3_gauss.zoo.config.entries import load_entry
from sb3_gauss.zoo.config.hyperparams import clean


@pytest.fixture
def read(tmp_path):
    """Write a config, and return its checked entry for PPO."""

    def read(content, name="conf.yml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return clean(PPO, load_entry("ppo", "Pendulum-v1", str(tmp_path / name))[0])

    return read
