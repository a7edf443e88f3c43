"""A run, and the result file that it leaves. Later releases must still open these files."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sb3_extras._benchmark.errors import InputError

FORMAT = 1
PLAN = "plan.json"


@dataclass(frozen=True)
class Run:
    """Everything that decides a result, as plain data."""

    name: str  # the algorithm's zoo name, or the name of a variant
    algorithm: str
    env: str
    steps: int
    seed: int
    evaluations: int
    episodes: int
    final_episodes: int
    settings: dict[str, Any]
    defaults: dict[str, Any]  # of the class and its policy, so that a change there is noticed

    def __str__(self) -> str:
        return f"{self.name} on {self.env}, seed {self.seed}"

    @property
    def file(self) -> str:
        """The result's path in the directory. Any change to the run changes it."""
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{_slug(self.env)}/{_slug(self.name)}-seed{self.seed}-{digest[:10]}.json"


@dataclass(frozen=True)
class Result:
    run: Run
    machine: dict[str, Any]
    backend: str | None
    random_return: float  # of uniform actions, on the final episodes
    final_returns: list[float]  # one per episode
    # The learning curve: one entry per evaluation.
    steps: list[int]
    seconds: list[float]
    returns: list[float]


@dataclass(frozen=True)
class PlannedRun:
    """A line of the plan, which tells a report what to expect and which files are current."""

    name: str
    env: str
    seed: int
    file: str


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:60]


def write_result(directory: Path, result: Result) -> None:
    fields = {"format": FORMAT, **asdict(result)}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    write_atomically(directory / result.run.file, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_result(path: Path) -> Result:
    fields = _read_versioned(path)
    try:
        return Result(**{**fields, "run": Run(**fields["run"])})
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a result file: {error}") from None


def write_plan(directory: Path, runs: list[Run]) -> None:
    planned = (PlannedRun(run.name, run.env, run.seed, run.file) for run in runs)
    lines = ",\n".join(f" {json.dumps(asdict(line))}" for line in planned)
    write_atomically(directory / PLAN, f'{{"format": {FORMAT}, "runs": [\n{lines}\n]}}\n'.encode())


def read_plan(directory: Path) -> list[PlannedRun]:
    path = directory / PLAN
    if not path.is_file():
        raise InputError(f"{path} does not exist; `sb3-extras benchmark SUITE --out DIR` writes it")
    try:
        return [PlannedRun(**line) for line in _read_versioned(path)["runs"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a plan: {error}") from None


def _read_versioned(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); delete it and run the suite") from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if version != FORMAT:
        raise InputError(f"{path} has format {version}; this release reads format {FORMAT}")
    return fields


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
