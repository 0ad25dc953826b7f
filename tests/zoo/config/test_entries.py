"""Where a config comes from, and the shipped ones."""

import pytest
from rl_zoo3 import ALGOS

from sb3_gauss.zoo import register
from sb3_gauss.zoo.config.entries import OUR_FOLDER, ZOO_FOLDER, load_entry
from sb3_gauss.zoo.config.hyperparams import clean
from sb3_gauss.zoo.config.values import merge
from sb3_gauss.zoo.config.yaml_file import read_yaml
from tests.zoo.helpers import OURS


def test_a_python_file_is_a_config_too(read):
    assert read("hyperparams = {'Pendulum-v1': dict(policy='MlpPolicy', gamma=0.5)}", "conf.py")["gamma"] == 0.5


def test_a_python_config_that_holds_itself_is_refused(read):
    with pytest.raises(ValueError, match="limit of 100 levels"):
        read("loop = {}\nloop['x'] = loop\nhyperparams = {'default': dict(env_kwargs=loop)}", "conf.py")


def test_stock_v5_tasks_get_the_zoos_tuned_v4_entry():
    entry, source = load_entry("ppo", "Hopper-v5")
    assert entry == read_yaml(ZOO_FOLDER / "ppo.yml")["Hopper-v4"]
    assert source == "rl_zoo3/ppo.yml: Hopper-v4"
    assert load_entry("ppo", "Pusher-v5")[1] == "rl_zoo3/ppo.yml: default"


@pytest.mark.parametrize("path", sorted(set(ZOO_FOLDER.glob("*.yml")) - {ZOO_FOLDER / "her.yml"}), ids=lambda p: p.stem)
def test_our_checks_accept_every_entry_of_the_zoo(path):
    for name, entry in read_yaml(path).items():
        if (path.stem, name) != ("ppo_lstm", "default"):  # that one names MlpPolicy, and fails in the Zoo too
            assert clean(ALGOS[path.stem], entry).keys() <= entry.keys()


@pytest.mark.parametrize("algo", OURS)
def test_each_of_our_yamls_is_valid_and_has_a_default(algo):
    register()
    entries = read_yaml(OUR_FOLDER / f"{algo}.yml")
    assert "default" in entries
    for entry in entries.values():
        assert "n_timesteps" in clean(ALGOS[algo], entry)


def test_policy_kwargs_merge_and_the_base_is_untouched():
    base = dict(gamma=0.9, policy_kwargs="dict(net_arch=[4], ortho_init=False)")
    merged = merge(base, dict(policy_kwargs=dict(net_arch=[8])))
    assert merged == dict(gamma=0.9, policy_kwargs=dict(net_arch=[8], ortho_init=False))
    assert isinstance(base["policy_kwargs"], str)
