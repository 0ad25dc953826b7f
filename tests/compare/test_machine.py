import os
import platform

import pytest
import torch as th

from sb3_gauss.checks import check_device
from sb3_gauss.compare.machine import cpu_name, usable_cores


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


V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ("5:memory:/x\n4:cpu,cpuacct:/docker/1f", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"}, 4),
        ("4:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(("present", "missing"), [(None, "cuda"), ("cuda", "cuda:1"), ("cuda", "mps")])
def test_a_missing_device_is_refused(monkeypatch, present, missing):
    monkeypatch.setattr(th.accelerator, "current_accelerator", lambda **_: present and th.device(present))
    monkeypatch.setattr(th.accelerator, "device_count", lambda: 1)
    check_device(present or "auto")
    with pytest.raises(ValueError, match="Use --device cpu"):
        check_device(missing)
