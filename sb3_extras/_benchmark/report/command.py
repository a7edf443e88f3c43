"""`sb3-extras report`: rebuilds the tables and pictures of a result directory."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from sb3_extras._benchmark.checks import load_checks
from sb3_extras._benchmark.exit_codes import exit_code
from sb3_extras._benchmark.plan import read_plan
from sb3_extras._benchmark.report.comparison import all_pairs
from sb3_extras._benchmark.report.page import render, render_checks
from sb3_extras._benchmark.report.plots import draw_all
from sb3_extras._benchmark.report.scores import load_study
from sb3_extras._benchmark.results import write_file
from sb3_extras._input.errors import InputError


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="sb3-extras report", description="Write report.md and its pictures into DIR."
    )
    parser.add_argument("directory", type=Path, metavar="DIR", help="the --out of a benchmark")
    parser.add_argument(
        "--include",
        type=Path,
        action="append",
        default=[],
        metavar="OTHER",
        help="compare with this directory's results on the same envs too",
    )
    parser.add_argument(
        "--threshold", type=float, default=0.9, help="the normalised score to time (default: 0.9)"
    )
    options = parser.parse_args(argv)
    return exit_code(
        parser.prog, lambda: _report(options.directory, options.include, options.threshold)
    )


def _report(directory: Path, includes: list[Path], threshold: float) -> int:
    if not 0 < threshold < math.inf:
        raise InputError(f"--threshold must be a normalised score above 0, not {threshold}")
    checks = load_checks(directory, read_plan(directory))
    if checks and includes:
        raise InputError(f"--include has no effect: {directory} holds checks, not a comparison")
    if checks:
        _write(directory, {"report.md": render_checks(checks).encode()})
        return 0
    study = load_study(directory, includes)
    pairs = all_pairs(study.tasks, threshold)
    files = draw_all(study.tasks, pairs, threshold) if study.tasks else {}
    files["report.md"] = render(study, pairs, threshold).encode()
    _write(directory, files)
    if study.missing:
        print(f"Missing runs, listed at its end: {len(study.missing)}")
    return 0


def _write(directory: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_file(directory / name, content)
    print(f"Wrote {directory / 'report.md'}")
