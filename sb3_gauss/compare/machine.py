"""What a result was measured on."""

import contextlib
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

PACKAGES = ("sb3-gauss", "stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "numpy", "mujoco")


def cpu_name(cpuinfo: str) -> str:
    """Name the first processor in the text of Linux's ``/proc/cpuinfo``, or else as Python does."""
    lines = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A virtual machine may call every generation "AMD EPYC", though they differ severalfold in speed.
    if not any(map(str.isdigit, name)) and {"cpu family", "model"} <= fields.keys():
        return f"{name} (family {fields['cpu family']}, model {fields['model']})"
    return name


def machine() -> dict[str, Any]:
    """Return the CPU and the versions in use here, and nothing that names this machine."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    cpuinfo = Path("/proc/cpuinfo")
    return {"cpu": cpu_name(cpuinfo.read_text() if cpuinfo.exists() else ""), "versions": versions}
