"""Run Stable-Baselines3's own tests with our classes in place of DQN, TD3, DDPG and SAC.

    python scripts/run_sb3_tests.py [PYTEST OPTIONS, such as -k test_her]

The tests of the installed SB3 release are downloaded with pip into a temporary folder. Cases that
use none of the four classes are left out. The exit code is 1 if less than 95% of the DQN, TD3 and
DDPG cases pass. docs/migrating.md explains the cases that fail.
"""

import contextlib
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest
import stable_baselines3

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3

REPLACEMENTS = {"DQN": PERDQN, "TD3": DelayedTD3, "DDPG": OUDDPG, "SAC": ACOff}
DROP_INS = ("DQN", "TD3", "DDPG")  # ACOff is another algorithm than SAC, so it is only reported.
REQUIRED_SHARE = 0.95


def download_tests(folder: Path) -> Path:
    """Returns a folder with SB3's tests and pytest settings, but without its package."""
    release = f"stable-baselines3=={stable_baselines3.__version__}"
    options = ["--quiet", "--no-deps", "--no-binary", "stable-baselines3", "--dest", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, release], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        wanted = [
            member
            for member in archive
            if Path(member.name).parts[1:2] in (("tests",), ("pyproject.toml",))
        ]
        archive.extractall(folder, wanted, filter="data")
    return next(folder.glob("*/tests")).parent


def replaced_class(case: Any) -> str | None:
    """The stock name of the class that a case takes as a parameter, or else names in its body."""
    parameters = case.callspec.params.values() if hasattr(case, "callspec") else ()
    for value in parameters:
        if isinstance(value, type) and hasattr(value, "learn"):
            return next((name for name, ours in REPLACEMENTS.items() if value is ours), None)
    return next((name for name in REPLACEMENTS if name in case.function.__code__.co_names), None)


class Tally:
    """A pytest plugin that selects the cases and counts their outcomes by class."""

    def __init__(self) -> None:
        self.classes: dict[str, str | None] = {}
        self.outcomes: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        self.classes = {case.nodeid: replaced_class(case) for case in items}
        items[:] = [case for case in items if self.classes[case.nodeid]]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome

    def counts(self) -> dict[str | None, Counter[str]]:
        counts: dict[str | None, Counter[str]] = defaultdict(Counter)
        for case, outcome in self.outcomes.items():
            counts[self.classes[case]][outcome] += 1
        return counts


def main() -> int:
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(download_tests(Path(folder)))
        for name, ours in REPLACEMENTS.items():
            setattr(stable_baselines3, name, ours)
        status = pytest.main(["-q", "--tb=short", *sys.argv[1:]], plugins=[tally])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return status
    counts = tally.counts()
    for name, ours in REPLACEMENTS.items():
        figures = ", ".join(
            f"{counts[name][kind]} {kind}" for kind in ("passed", "failed", "skipped")
        )
        print(f"{ours.__name__} as {name}: {figures}")
    passed, failed = (sum(counts[name][kind] for name in DROP_INS) for kind in ("passed", "failed"))
    print(f"{', '.join(DROP_INS)}: {passed} of {passed + failed} cases pass")
    return int(passed < REQUIRED_SHARE * (passed + failed))


if __name__ == "__main__":
    sys.exit(main())
