"""The hardware and package versions that a measurement was made with."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = (
    "sb3-extras",
    "stable-baselines3",
    "sb3-contrib",
    "rl_zoo3",
    "torch",
    "numpy",
    "scipy",
    "numba",
    "gymnasium",
    "mujoco",
    "Box2D",
)


def describe_machine() -> dict[str, Any]:
    """Plain values under `cpu`, `cores`, `system` and `versions`; nothing that names the host."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return {
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }


def machine_summary(machine: dict[str, Any]) -> str:
    """One line of text for a result of `describe_machine`."""
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}; {versions}"


def _cpu_name() -> str:
    # On Linux `platform.processor()` gives the architecture at best.
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
