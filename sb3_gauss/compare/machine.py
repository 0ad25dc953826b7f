"""This machine's usable cores, and the hardware and versions to record with a result."""

import contextlib
import math
import os
import platform
from pathlib import Path
from typing import Any

from sb3_gauss.storage.records import installed_versions

PACKAGES = ("sb3-gauss", "stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "numpy", "mujoco")


def cpu_name(cpuinfo: str) -> str:
    """Return the CPU's name from the text of Linux's ``/proc/cpuinfo``, or from ``platform`` if that has none."""
    lines = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A virtual machine may call every generation "AMD EPYC", though they differ severalfold in speed.
    if not any(map(str.isdigit, name)) and {"cpu family", "model"} <= fields.keys():
        return f"{name} (family {fields['cpu family']}, model {fields['model']})"
    return name


def machine() -> dict[str, Any]:
    """Return the CPU model and the package versions. Nothing in the result identifies the host."""
    versions = {"python": platform.python_version()} | installed_versions(*PACKAGES)
    cpuinfo = Path("/proc/cpuinfo")
    return {"cpu": cpu_name(cpuinfo.read_text() if cpuinfo.exists() else ""), "versions": versions}


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that this process may run on, or fewer if the CPU quota of its cgroup or a parent is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memberships, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)  # version 2 of cgroups names no controllers
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (mount / controllers / name for name in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max": there is no quota here
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                cores = min(cores, max(1, math.floor(quota / period))) if quota > 0 else cores
    return cores
