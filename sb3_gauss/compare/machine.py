"""What a result was measured on."""

import contextlib
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

PACKAGES = ("sb3-gauss", "stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "numpy", "mujoco")


def machine() -> dict[str, Any]:
    """Return the CPU and the versions in use here, and nothing that names this machine."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    lines = Path("/proc/cpuinfo").read_text().splitlines() if os.path.exists("/proc/cpuinfo") else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {"cpu": next(names, None) or platform.processor() or platform.machine(), "versions": versions}
