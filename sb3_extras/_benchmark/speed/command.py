"""`sb3-extras benchmark speed`: times `learn`, replay and start-up beside their peers."""

import argparse
import contextlib
import json
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from rich.console import Console

from sb3_extras._benchmark.machine import describe_machine, machine_summary
from sb3_extras._benchmark.speed import changes, parts
from sb3_extras._benchmark.speed.checkout import read_checkout
from sb3_extras._benchmark.speed.contest import WorkerFailed, time_two_at_once, time_workload
from sb3_extras._benchmark.speed.tables import table_of
from sb3_extras._benchmark.speed.workloads import WORKLOADS, Figures
from sb3_extras._saving.files import replacing

SPEED_FORMAT = 1
_DEFAULT_PARTS = (*WORKLOADS, "changes", "together", "replay", "startup")
_SMALL_PARTS = {"replay": parts.replay, "startup": parts.startup, "long": parts.long_run}
_PEER_PACKAGES = ("sbx-rl", "jax", "cpprb", "rltools", "mkl")
_PEER_WARM_UP = 1000


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-extras benchmark speed",
        description="Run it on an idle machine. SBX, RLtools and cpprb take part if they are "
        "installed, and so do the games of W7 and W8.",
    )
    every = [*WORKLOADS, "changes", "together", *_SMALL_PARTS]
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(every)}; by default all but long")
    add(
        "--warm-up",
        type=int,
        default=10_000,
        help="steps that ours trains before timing; in W8 at most 1000",
    )
    add(
        "--peer-warm-up",
        type=int,
        help="the same for other libraries, whose dense products gain nothing from training; by "
        f"default --warm-up, up to {_PEER_WARM_UP}",
    )
    add("--rounds", type=int, default=11, help="timings of each contestant")
    add(
        "--beside",
        type=read_checkout,
        metavar="FOLDER",
        help="another checkout of sb3_extras, to be timed in the same rounds of W1 to W9",
    )
    add("--out", type=Path, help="a folder for one JSON file per part")
    options = parser.parse_args(argv)
    if unknown := [part for part in options.parts if part not in every]:
        parser.error(f"unknown part {unknown[0]!r}: choose from {', '.join(every)}")
    if options.peer_warm_up is None:
        options.peer_warm_up = min(options.warm_up, _PEER_WARM_UP)
    if options.rounds < 1 or min(options.warm_up, options.peer_warm_up) < 0:
        parser.error("--rounds must be at least 1, and --warm-up and --peer-warm-up at least 0")
    missing = [name for name, workload in WORKLOADS.items() if not workload.is_installed]
    for part in filter(missing.__contains__, options.parts):
        parser.error(f'{part} needs its game. In a clone, run: pip install ".[minatar,atari]"')
    options.parts = options.parts or [part for part in _DEFAULT_PARTS if part not in missing]
    spelt_out = [name for name, workload in WORKLOADS.items() if not workload.is_default]
    if options.beside and not {*spelt_out} & {*options.parts}:
        parser.error(f"--beside applies only to {', '.join(spelt_out)}")
    return options


def _measure(part: str, options: argparse.Namespace) -> Figures:
    if part in WORKLOADS:
        return time_workload(
            WORKLOADS[part], options.warm_up, options.peer_warm_up, options.rounds, options.beside
        )
    if part == "together":
        return time_two_at_once(WORKLOADS["W10"], options.warm_up, options.rounds)
    if part == "changes":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(changes.time_changes, options.warm_up, options.rounds).result()
    return _SMALL_PARTS[part](options.rounds)


def main(argv: Sequence[str]) -> int:
    options = _parse(argv)
    machine, console = describe_machine(), Console(markup=False, highlight=False)
    for package in _PEER_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            machine["versions"][package] = metadata.version(package)
    console.print(machine_summary(machine))
    for part in options.parts:
        print(f"Measuring {part}...", file=sys.stderr, flush=True)
        result: dict[str, Any] = {"format": SPEED_FORMAT, "part": part, "machine": machine}
        if part in WORKLOADS:
            result["warm_up"] = WORKLOADS[part].warm_up(options.warm_up)
        try:
            result["figures"] = _measure(part, options)
        except WorkerFailed as error:
            print(f"{part} stopped, because {error}", file=sys.stderr)
            return 1
        console.print(table_of(part, result["figures"]))
        if options.out:
            with replacing(options.out / part, "json") as file:
                file.write(f"{json.dumps(result, indent=1)}\n".encode())
    return 0
