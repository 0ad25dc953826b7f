"""The hardware and versions to record with a result."""

import platform
from pathlib import Path

from sb3_gauss.storage.records import installed_versions


def cpu_name(cpuinfo: str) -> str:
    """Return the CPU's name from the text of Linux's ``/proc/cpuinfo``, or from ``platform`` if that has none."""
    lines = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A virtual machine may call every generation "AMD EPYC", though they differ severalfold in speed.
    if not any(map(str.isdigit, name)) and {"cpu family", "model"} <= fields.keys():
        return f"{name} (family {fields['cpu family']}, model {fields['model']})"
    return name


def machine() -> dict[str, object]:
    """Return the CPU model and the package versions. Nothing in the result identifies the host."""
    versions = {"python": platform.python_version()} | installed_versions("rl-zoo3", "mujoco")
    cpuinfo = Path("/proc/cpuinfo")
    return {"cpu": cpu_name(cpuinfo.read_text() if cpuinfo.exists() else ""), "versions": versions}
