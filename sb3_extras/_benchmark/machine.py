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
_CPUINFO = Path("/proc/cpuinfo")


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


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def machine_summary(machine: dict[str, Any]) -> str:
    """One line of text for a result of `describe_machine`."""
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}; {versions}"


def _cpu_name() -> str:
    # On Linux `platform.processor()` gives the architecture at best.
    lines = _CPUINFO.read_text().splitlines() if _CPUINFO.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # Virtual machines give several generations of a processor the same name.
    if "cpu family" in fields and "model" in fields:
        return f"{name} (family {fields['cpu family']}, model {fields['model']})"
    return name
