"""A directory's plan, which tells a report what to expect and which files are current."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from sb3_extras._benchmark.results import (
    FORMAT,
    Run,
    damaged,
    file_prefix,
    read_versioned,
    write_file,
)
from sb3_extras._input.errors import InputError

_PLAN = "plan.json"


@dataclass(frozen=True)
class PlannedRun:
    name: str
    env: str
    seed: int
    file: str


def write_plan(directory: Path, runs: Iterable[Run]) -> None:
    planned = (PlannedRun(run.name, run.env, run.seed, run.file) for run in runs)
    lines = ",\n".join(f" {json.dumps(asdict(line))}" for line in planned)
    write_file(directory / _PLAN, f'{{"format": {FORMAT}, "runs": [\n{lines}\n]}}\n'.encode())


def read_plan(directory: Path) -> list[PlannedRun]:
    path = directory / _PLAN
    if not path.is_file():
        raise InputError(f"{path} does not exist; `sb3-extras benchmark SUITE --out DIR` writes it")
    try:
        plan = [PlannedRun(**line) for line in read_versioned(path)["runs"]]
        for line in plan:
            if not line.file.startswith(file_prefix(line.name, line.env, line.seed)):
                raise damaged(path, f"{line.file} is listed for another run")
        if not plan or len({(line.name, line.env, str(line.seed)) for line in plan}) < len(plan):
            raise damaged(path, "it lists no run, or one twice")
    except (AttributeError, KeyError, TypeError) as error:
        raise damaged(path, f"it is not a plan: {error}") from None
    return plan
