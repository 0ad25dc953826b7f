import platform

import pytest
import torch as th

from sb3_gauss.checks import check_device
from sb3_gauss.compare.machine import cpu_name


def cpuinfo(name, family, model):
    return f"processor\t: 0\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: {name}\n\n"


def test_generations_that_share_a_name_are_told_apart():
    assert cpu_name(cpuinfo("AMD EPYC", 25, 17)) == "AMD EPYC (family 25, model 17)"
    assert cpu_name(cpuinfo("AMD EPYC", 26, 2)) == "AMD EPYC (family 26, model 2)"


def test_a_name_with_a_number_is_enough():
    assert cpu_name(cpuinfo("AMD EPYC 7B13", 25, 1) + cpuinfo("another", 6, 1)) == "AMD EPYC 7B13"


@pytest.mark.parametrize("text", ["", "processor\t: 0\nCPU architecture: 8\n"])
def test_python_names_the_processor_where_linux_does_not(text, monkeypatch):
    monkeypatch.setattr(platform, "processor", lambda: "arm")
    assert cpu_name(text) == "arm"


@pytest.mark.parametrize(("present", "missing"), [(None, "cuda"), ("cuda", "cuda:1"), ("cuda", "mps")])
def test_a_missing_device_is_refused(monkeypatch, present, missing):
    monkeypatch.setattr(th.accelerator, "current_accelerator", lambda **_: present and th.device(present))
    monkeypatch.setattr(th.accelerator, "device_count", lambda: 1)
    check_device(present or "auto")
    with pytest.raises(ValueError, match="Use --device cpu"):
        check_device(missing)
