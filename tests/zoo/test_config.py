import functools

import numpy as np
import pytest
import torch as th
from rl_zoo3 import ALGOS
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss import MPO
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.zoo import register
from sb3_gauss.zoo.config import OUR_FOLDER, ZOO_FOLDER, evaluate, load_entry, merge
from sb3_gauss.zoo.fingerprint import differences, fingerprint
from sb3_gauss.zoo.hyperparams import clean
from sb3_gauss.zoo.yaml_file import read_yaml
from tests.zoo.helpers import OURS

PLAIN = """\
default:
  policy: MlpPolicy
  n_timesteps: 1000000
  learning_rate: 0.001
  batch_size: 100
  target_kl: null
  policy_kwargs: "dict(activation_fn=nn.ReLU, net_arch=[8])"
"""
EXPECTED = dict(policy="MlpPolicy", n_timesteps=1000000, learning_rate=0.001, batch_size=100, target_kl=None)
EXPECTED["policy_kwargs"] = dict(activation_fn=th.nn.ReLU, net_arch=[8])
KWARGS = '"dict(activation_fn=nn.ReLU, net_arch=[8])"'


def chain(length, link):
    """Return YAML in which each value refers to the one before."""
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.format(n)}\n" for n in range(length))


@pytest.fixture
def read(tmp_path):
    def read(content, name="conf.yml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return clean(PPO, load_entry("ppo", "Pendulum-v1", str(tmp_path / name))[0])

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        *(PLAIN.replace("0.001", rate) for rate in ("1e-3", "1.0e-3", "1E-3", "'1e-3'", "!!float 1e-3", ".001")),
        *(PLAIN.replace("1000000", steps) for steps in ("1e6", "1.0e6", "!!float 1e6", "1_000_000", "'1e6'")),
        *(PLAIN.replace("size: 100", f"size: {size}") for size in ("1e2", "100.0", "0100")),
        *(PLAIN.replace("null", none) for none in ("None", "~", "")),
        *(
            PLAIN.replace(KWARGS, f"{{activation_fn: {name}, net_arch: [8]}}")
            for name in ("relu", "ReLU", "nn.ReLU", "torch.nn.ReLU")
        ),
        PLAIN + "  clip_range_vf: None\n  normalize: None\n",
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
    ],
)
def test_yaml_as_people_type_it(read, content):
    assert repr(read(content)) == repr(EXPECTED)  # repr tells 100 from 100.0


def test_a_python_file_is_a_config_too(read):
    assert read("hyperparams = {'Pendulum-v1': dict(policy='MlpPolicy', gamma=0.5)}", "conf.py")["gamma"] == 0.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("learning_rate", "learnig_rate"), "Did you mean 'learning_rate'"),
        (PLAIN.replace("net_arch", "net_ach"), "Did you mean 'net_arch'"),
        (PLAIN.replace("MlpPolicy", "MLPPolicy"), "Did you mean 'MlpPolicy'"),
        (PLAIN.replace("MlpPolicy", "sb3_gauss.GausPolicy"), "cannot be imported"),
        (PLAIN.replace("  policy: MlpPolicy\n", ""), "names no policy"),
        (PLAIN.replace("nn.ReLU", "nn.Relu"), "not a valid Python expression"),
        (PLAIN.replace(KWARGS, "[8]"), "Use a mapping"),
        (PLAIN.replace("0.001", "0,001"), "learning_rate='0,001'"),
        (PLAIN.replace("0.001", "lin_fast"), "lin_3e-4"),
        (PLAIN.replace("size: 100", "size: 2.5"), "whole number"),
        (PLAIN + "  ent_coef: lin_0.1\n", "cannot follow a schedule"),
        (PLAIN + "  ent_coef: [0, 0.01]\n", r"ent_coef=\[0, 0.01\]"),
        (PLAIN + "  clip_range: [0.1, 0.2]\n", r"clip_range=\[0.1, 0.2\]"),
        (PLAIN + "  use_sde: 'false'\n", "True or False"),
        (PLAIN + "  n_envs: 0\n", "at least 1"),
        (PLAIN + "  gamma: 99\n", "gamma=99 .* at most 1"),
        (PLAIN + "  gae_lambda: 95\n", "gae_lambda=95 .* at most 1"),
        (PLAIN + "  n_steps: 0\n", "n_steps=0 .* at least 1"),
        (PLAIN.replace("size: 100", "size: -1"), "batch_size=-1 .* at least 1"),
        (PLAIN.replace("0.001", "-0.001"), "learning_rate=-0.001 .* at least 0"),
        (PLAIN.replace("0.001", "lin_-1"), "learning_rate=-1.0 .* at least 0"),
        (PLAIN + "  normalize: {norm_reward: 'false'}\n", "norm_reward='false' .* True or False"),
        (PLAIN + "  normalize: dict(gamma=99)\n", "gamma=99 .* at most 1"),
        (PLAIN + "  monitor_kwargs: {allow_early_resets: 'no'}\n", "True or False"),
        (PLAIN.replace(KWARGS, "{ortho_init: 'false'}"), "ortho_init='false' .* True or False"),
        (PLAIN.replace(KWARGS, "{net_arch: [1,024, 512]}"), "line 7 has 1,024"),
        (PLAIN.replace(KWARGS, "{net_arch: {pi: [2,048]}}"), "line 7 has 2,048"),
        (PLAIN.replace(KWARGS, "{net_arch: [1,200, 512]}"), "line 7 has 1,200"),
        (PLAIN.replace("[8]", "[1,000, 512]"), "width in net_arch=0"),
        (PLAIN + "  seed: 3\n", "--seed"),
        (PLAIN + "  batch_size: 4\n", "line 8 repeats 'batch_size'"),
        (PLAIN.replace("  batch", "\tbatch"), "line 5.*not tabs"),
        (PLAIN.replace("default", "Pendulum-v0"), "no entry for Pendulum-v1"),
        ("default:\npolicy: MlpPolicy\n", "Indent"),
        (("# réglé\n" + PLAIN).encode("latin-1"), "line 1 is not UTF-8"),
        ("", "empty"),
        ("a: &a [*a]", "limit of 100 levels"),
        ("a:\n" + "- " * 2000, "limit of 100 levels"),
        (chain(600, "[*a{}]"), "limit of 100 levels"),
        (chain(600, "{{<<: *a{}}}"), "limit of 100 levels"),
        (chain(40, "[*a{0}, *a{0}]"), "limit of 200,000 values"),
        (chain(40, "{{<<: [*a{0}, *a{0}]}}"), "limit of 200,000 values"),
        (PLAIN.replace("[8]", "[" * 150 + "8" + "]" * 150), "limit of 100 levels"),
        (PLAIN.replace("0.001", "9" * 400), "limit of 100 digits"),
        (PLAIN.replace("0.001", "9" * 5000), "limit"),
        (PLAIN + "  n_envs: 1e13\n", "limit of 1,000,000"),
        pytest.param("#" * 1_000_001, "limit of 1,000,000 bytes", id="large"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_list_is_kept_where_the_constructor_takes_one():
    assert clean(ALGOS["td3"], dict(policy="MlpPolicy", train_freq=[1, "episode"]))["train_freq"] == [1, "episode"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(tau=5), "tau=5"),
        (dict(buffer_size=-1), "buffer_size=-1"),
        (dict(train_freq=[0, "step"]), "train_freq=0"),
        (dict(policy_kwargs=dict(n_critics=0)), "n_critics=0"),
        (dict(replay_buffer_class="HerReplayBuffer", replay_buffer_kwargs=dict(copy_info_dict="no")), "copy_info_dict"),
    ],
)
def test_a_fault_of_an_off_policy_config_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        clean(SAC, dict(policy="MlpPolicy", **settings))


def test_a_list_without_spaces_and_clipping_at_infinity_are_valid(read):
    cleaned = read(PLAIN.replace(KWARGS, "{net_arch: [8,128,256]}") + "  normalize: {clip_obs: .inf}\n")
    assert cleaned["policy_kwargs"] == dict(net_arch=[8, 128, 256]) and cleaned["normalize"] == dict(clip_obs=np.inf)


def test_noise_needs_both_of_its_keys():
    with pytest.raises(ValueError, match="go together"):
        clean(SAC, dict(policy="MlpPolicy", noise_type="normal"))


def test_arguments_are_collected_along_forwarded_kwargs():
    class Child(SAC):
        def __init__(self, *args, critic_learning_rate: float = 1.0, **kwargs): ...

    assert {"critic_learning_rate", "tau"} <= set(accepted_arguments(Child))
    assert "supported_action_spaces" not in accepted_arguments(Child)  # SAC does not forward that
    cleaned = clean(Child, dict(policy="MlpPolicy", critic_learning_rate="lin_1e-2", ent_coef="auto_0.1"))
    assert cleaned["critic_learning_rate"](0.5) == 0.005
    assert cleaned["ent_coef"] == "auto_0.1"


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


@pytest.mark.parametrize(
    "make",
    [
        lambda x: NormalActionNoise(np.zeros(2), np.full(2, x)),
        lambda x: lambda progress: progress * x,
        lambda x: evaluate("rate", f"lambda progress: progress * {x}"),
        lambda x: functools.partial(th.nn.LeakyReLU, x),
    ],
)
def test_a_fingerprint_follows_an_objects_values_not_its_address(make):
    assert fingerprint(make(0.1)) == fingerprint(make(0.1)) != fingerprint(make(0.2))


SCHEDULES = """\
import math
LR, OTHER = 0.01, 1
def named(left):
    return LR * left
hyperparams = {"default": dict(policy="MlpPolicy", learning_rate=SCHEDULE)}
"""


@pytest.mark.parametrize(
    ("schedule", "old", "new"),
    [
        ("lambda left: LR * left", "0.01", "0.02"),
        ("named", "0.01", "0.02"),
        ("lambda left: named(left)", "0.01", "0.02"),
        ("lambda left, rate=LR: rate * left", "0.01", "0.02"),
        ("lambda left: sum(LR for _ in [left])", "0.01", "0.02"),
        ("lambda left: LR * left", ": LR * left", ": LR"),
        ("lambda left: math.sin(left)", "sin", "cos"),
    ],
)
def test_a_fingerprint_follows_what_a_function_computes(read, schedule, old, new):
    def of(text):
        return fingerprint(read(text, "conf.py"))

    text = SCHEDULES.replace("SCHEDULE", schedule)
    assert differences((of(text), of(text.replace(old, new)))).startswith("learning_rate.")
    assert of(text) == of("# a comment\n\n" + text.replace("0.01, 1", "0.01,1"))


def test_a_fingerprint_follows_a_value_that_the_config_computes(read, monkeypatch):
    def of(rate):
        monkeypatch.setenv("RATE", rate)
        text = SCHEDULES.replace("SCHEDULE", "named").replace("0.01", "float(os.environ['RATE'])")
        return fingerprint(read("import os\n" + text, "conf.py"))

    assert "LR was 0.1, and is now 0.2" in differences((of("0.1"), of("0.2")))


def test_a_python_config_that_holds_itself_is_refused(read):
    with pytest.raises(ValueError, match="limit of 100 levels"):
        read("loop = {}\nloop['x'] = loop\nhyperparams = {'default': dict(env_kwargs=loop)}", "conf.py")


@pytest.mark.parametrize(
    ("schedule", "stored", "other"),
    [
        ("lambda left: LR * left * 0.5", {"<run_path>.<lambda>": [None, 0.5]}, "named"),
        ("named", {"<run_path>.named": [None], "(reads)": {}, "(code for cpython-311)": "1f"}, "lambda left: left"),
        ("named", "<run_path>.named", "lambda left: left"),
    ],
)
def test_a_function_in_an_older_record_is_matched_by_its_name(read, schedule, stored, other):
    def of(text):
        return fingerprint(read(SCHEDULES.replace("SCHEDULE", text), "conf.py")["learning_rate"])

    assert not differences((stored, of(schedule)), (of(schedule), stored), ([stored], [of(schedule)]))
    assert differences((stored, of(other))) and differences(([stored], [of(other)]))


def test_a_path_that_begins_like_a_schedule_stays_a_path():
    cleaned = clean(MPO, dict(policy="MlpPolicy", demonstrations="lin_actuator.npz"))
    assert cleaned["demonstrations"] == "lin_actuator.npz"
