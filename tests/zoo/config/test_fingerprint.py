"""A fingerprint changes when the config does, and only then."""

import functools

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.noise import NormalActionNoise

from sb3_gauss.zoo.config.fingerprint import differences, fingerprint
from sb3_gauss.zoo.config.values import evaluate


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
