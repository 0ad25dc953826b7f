import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import NonFiniteError, checks, finite
from tests.envs import box


def test_a_misspelt_name_gets_a_suggestion_and_a_strange_one_the_list():
    with pytest.raises(ValueError, match=r"mode='betta'.*Did you mean 'beta'"):
        checks.check_choice("mode", "betta", [None, "beta"])
    with pytest.raises(ValueError, match=r"mode=\[1\].*one of: None, 'beta'"):
        checks.check_choice("mode", [1], [None, "beta"])
    with pytest.raises(ValueError, match=r"arch has the unknown key 'qf'.*'pi'"):
        checks.check_keys("arch", {"pi": 1, "qf": 2}, ["pi"])


@pytest.mark.parametrize("value", ["false", 0, None])
def test_only_bools_are_bools(value):
    assert checks.check_bool("flag", np.True_) is True
    with pytest.raises(ValueError, match=f"flag={value!r}.*True or False"):
        checks.check_bool("flag", value)


@pytest.mark.parametrize("value", [0, 1.5, math.nan, math.inf, True, "0.5", None, [0.5]])
def test_bad_numbers(value):
    with pytest.raises(ValueError, match=r"rate=.*above 0 and at most 1\.$"):
        checks.check_number("rate", value, 0, 1, above=True)


def test_good_numbers():
    assert [checks.check_number("rate", value, 0, 1) for value in (0, np.float32(0.5), 1)] == [0, 0.5, 1]
    assert [repr(checks.check_int("steps", value)) for value in (1, np.int64(2), 1e6)] == ["1", "2", "1000000"]


@pytest.mark.parametrize("value", [0, 1.5, math.inf, math.nan, True, "3", None])
def test_bad_integers(value):
    with pytest.raises(ValueError, match=r"steps=.*whole number of at least 1"):
        checks.check_int("steps", value)


@pytest.mark.parametrize(
    ("value", "expected"), [(2, [2, 2, 2, 2]), ([1, 2, 3, 4], [1, 2, 3, 4]), ([[1, 2], [3, 4]], [1, 2, 3, 4])]
)
def test_per_dimension_flattens(value, expected):
    np.testing.assert_array_equal(checks.per_dimension("x", value, (2, 2)), np.array(expected, float), strict=True)


@pytest.mark.parametrize("value", [[1], [1, 2, 3], [1, [2]], [1, 0], [1, math.nan], "1", None, True])
def test_per_dimension_refuses(value):
    with pytest.raises(ValueError, match=r"x=.*one positive finite number, or 2"):
        checks.per_dimension("x", value, (2,))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 5, (2,), np.int64), "dtype int64.*MultiDiscrete"),
        (spaces.Box(0, 1, (2,), np.float16), "dtype float16.*float32"),
        (box([1, 2], [1, 2]), "low == high everywhere"),
        (box([1], [1 + 1e-12], np.float64), "too narrow.*RescaleAction"),
        (spaces.Discrete(3, start=1), "start at 0"),
        (spaces.MultiDiscrete([[2, 2], [2, 2]]), "matrix"),
        (spaces.MultiBinary(2), "Agent does not support.*Box, Discrete"),
    ],
)
def test_bad_action_spaces(space, message):
    with pytest.raises(ValueError, match=message):
        checks.check_action_space(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete), "Agent")


@pytest.mark.parametrize("value", [math.nan, -math.inf, 1e39])
def test_check_finite_says_where(value):
    batch = dict(image=np.zeros((2, 4), np.uint8), state=np.zeros((2, 3)))
    finite.check_finite("observation", batch)
    batch["state"][1, 2] = value
    with pytest.raises(NonFiniteError, match=r"observation\['state'\] of environment 1 at step 7.*index \[2\]"):
        finite.check_finite("observation", batch, step=7)


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_check_gradients_refuses_what_would_spoil_adam(value):
    finite.check_gradients([th.ones(3), th.tensor([1e10, 0])])
    with pytest.raises(NonFiniteError, match="gradient is not finite"):
        finite.check_gradients([th.ones(3), th.tensor([value, 0])])


def test_the_zoo_can_prune_on_non_finite_error():
    assert issubclass(NonFiniteError, ValueError)
