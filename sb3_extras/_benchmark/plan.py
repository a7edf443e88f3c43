"""A directory's plan, which tells a report what to expect and which files are current."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sb3_extras._benchmark.results import (
    FORMAT,
    Run,
    damaged,
    file_prefix,
    is_figure,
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
    bar: float | None = None  # of a check


def write_plan(directory: Path, runs: Iterable[Run], bars: Mapping[str, float]) -> None:
    """`bars` holds the bar of each check, by its name."""
    planned = (PlannedRun(x.name, x.env, x.seed, x.file, bars.get(x.name)) for x in runs)
    filled = ({key: value for key, value in vars(x).items() if value is not None} for x in planned)
    lines = ",\n".join(f" {json.dumps(fields)}" for fields in filled)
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
            if line.bar is not None and not is_figure(line.bar):
                raise damaged(path, f"the bar of {line.name} is not a finite number")
        if not plan or len({(line.name, line.env, str(line.seed)) for line in plan}) < len(plan):
            raise damaged(path, "it lists no run, or one twice")
    except (AttributeError, KeyError, TypeError) as error:
        raise damaged(path, f"it is not a plan: {error}") from None
    return plan
