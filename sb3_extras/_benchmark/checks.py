"""Whether a check, which is a set-up with a bar, has passed."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sb3_extras._benchmark.plan import PlannedRun
from sb3_extras._benchmark.results import Result, read_result


@dataclass(frozen=True)
class Check:
    name: str
    env: str
    bar: float
    seeds: int
    results: list[Result]  # of the seeds that have finished

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.results]

    @property
    def median(self) -> float | None:
        """None until every seed has finished, so that no lucky one decides."""
        return statistics.median(self.scores) if len(self.results) == self.seeds else None

    @property
    def failed(self) -> bool:
        return self.median is not None and self.median < self.bar

    @property
    def verdict(self) -> str:
        if self.median is None:
            return f"unfinished ({len(self.results)} of {self.seeds} seeds)"
        return "FAILED" if self.failed else "passed"


def load_checks(directory: Path, plan: Iterable[PlannedRun]) -> list[Check]:
    files: dict[tuple[str, str, float], list[Path]] = {}
    for line in plan:
        if line.bar is not None:
            files.setdefault((line.name, line.env, line.bar), []).append(directory / line.file)
    return [
        Check(*check, len(paths), [read_result(path) for path in paths if path.exists()])
        for check, paths in files.items()
    ]
