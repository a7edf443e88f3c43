"""The hardware and package versions that a measurement was made with."""

import os
import platform
import subprocess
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
    if commit := commit_of(Path(__file__).parents[2]):
        versions["commit"] = commit
    return {
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }


def commit_of(folder: Path) -> str:
    """Of a checkout of the package, and whether the package is edited. Empty if it is none."""
    # Without a .git of its own, git would answer for a repository further up.
    commit = _git(folder, "rev-parse", "--short", "HEAD") if (folder / ".git").exists() else ""
    is_edited = commit and _git(folder, "status", "--porcelain", "--", "sb3_extras")
    return f"{commit}, edited" if is_edited else commit


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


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
