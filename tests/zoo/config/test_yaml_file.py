"""YAML as people type it, and files that must be refused."""

import pytest

from tests.zoo.config.samples import EXPECTED, KWARGS, PLAIN


def chain(length, link):
    """Return YAML in which each value refers to the one before."""
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.format(n)}\n" for n in range(length))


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


@pytest.mark.parametrize(
    ("text", "value"),
    [("no", False), ("On", True), ("'no'", "no"), ("n", "n"), ("1e3", 1000), ("!!float 1e3", 1000.0), ("1:30", "1:30")],
)
def test_a_value_for_the_users_own_environment_has_the_right_type(read, text, value):
    assert repr(read(PLAIN + f"  env_kwargs:\n    x: {text}")["env_kwargs"]["x"]) == repr(value)


def test_an_entry_may_override_one_that_it_merges(read):
    merging = PLAIN.replace("default:", "first: &first") + "default: {<<: *first, batch_size: 4}"
    assert read(merging) == EXPECTED | {"batch_size": 4}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace(KWARGS, "{net_arch: [1,024, 512]}"), "line 7 has 1,024"),
        (PLAIN.replace(KWARGS, "{net_arch: {pi: [2,048]}}"), "line 7 has 2,048"),
        (PLAIN.replace(KWARGS, "{net_arch: [1,200, 512]}"), "line 7 has 1,200"),
        ("a: &a {x: 1}\ndefault: {<<: *a, gamma: 0.5, gamma: 0.9}", "line 2 repeats 'gamma'"),
        ("a: &a {x: 1}\ndefault: {<<: *a, <<: *a}", r"Write '<<: \["),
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
