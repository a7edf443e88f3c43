"""`sb3-extras benchmark speed`: times `learn`, replay and start-up beside their peers."""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from sb3_extras._benchmark.machine import describe_machine, machine_summary
from sb3_extras._benchmark.speed import parts, workloads
from sb3_extras._benchmark.speed.parts import new_process
from sb3_extras._benchmark.speed.workloads import WORKLOADS
from sb3_extras._saving.files import replacing

SPEED_FORMAT = 1
_DEFAULT_PARTS = (*WORKLOADS, "replay", "startup")
_OTHER_PARTS = {
    "replay": parts.replay,
    "startup": parts.startup,
    "long": parts.long_run,
}


def _cores() -> list[int]:
    available = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
    return sorted(available(0))[:2]


def time_workload(name: str, warm_up: int, rounds: int) -> dict[str, list[float]]:
    """Microseconds per step in each round. Only one contestant runs at a time."""
    workload, cores = WORKLOADS[name], _cores()
    libraries = ["stock", "ours", *(["sbx"] if importlib.util.find_spec("sbx") else [])]
    # Neighbours in this order are compared, so the machine has little time to drift between them.
    contestants: dict[str, tuple[str, list[int], str | None]] = {
        "torch": ("ours", cores[:1], "torch"),
        "stock": ("stock", cores[:1], None),
        "fused": ("ours", cores[:1], "fused"),
    }
    if len(cores) > 1:
        contestants["fused, two cores"] = ("ours", cores, "fused")
    if "sbx" in libraries:
        contestants["sbx"] = ("sbx", cores[:1], None)
    with contextlib.ExitStack() as stack:
        processes = {library: stack.enter_context(new_process()) for library in libraries}
        warming = [
            process.submit(workloads.warm_up, workload, library, warm_up, cores[-(i > 0)])
            for i, (library, process) in enumerate(processes.items())
        ]
        for each in warming:
            each.result()
        times: dict[str, list[float]] = {contestant: [] for contestant in contestants}
        for _ in range(rounds):
            for contestant, (library, own_cores, backend) in contestants.items():
                timing = processes[library].submit(
                    workloads.time_round, workload.steps_per_round, own_cores, backend
                )
                times[contestant].append(timing.result())
        floor = processes["ours"].submit(workloads.dense_floor, cores[0]).result()
    return times | {"dense floor": [floor]}


def _speed_up(slow: list[float], fast: list[float]) -> float:
    """The median of the rounds' own ratios, in which the machine's drift cancels."""
    return statistics.median(a / b for a, b in zip(slow, itertools.cycle(fast)))


def _table(part: str, figures: dict[str, list[float]]) -> Table:
    timed_learn = part in WORKLOADS
    title = f"{part}: microseconds per step on {WORKLOADS[part].env}" if timed_learn else part
    table = Table("", "median", "range", *["stock / this"] * timed_learn, title=title)
    for name, values in figures.items():
        median = statistics.median(values)
        cells = [name, f"{median:,.1f}", f"{min(values):,.1f} to {max(values):,.1f}"]
        if timed_learn:
            cells.append(f"{_speed_up(figures['stock'], values):.2f}")
        table.add_row(*cells)
    return table


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="sb3-extras benchmark speed",
        description="Run it on an idle machine. SBX and cpprb take part if they are installed.",
    )
    every = [*WORKLOADS, *_OTHER_PARTS]
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(every)}; by default all but long")
    parser.add_argument("--warm-up", type=int, default=10_000, help="steps trained before timing")
    parser.add_argument("--rounds", type=int, default=11, help="timings of each contestant")
    parser.add_argument("--out", type=Path, help="a folder for one JSON file per part")
    options = parser.parse_args(argv)
    if unknown := [part for part in options.parts if part not in every]:
        parser.error(f"unknown part {unknown[0]!r}: choose from {', '.join(every)}")
    if options.rounds < 1 or options.warm_up < 0:
        parser.error("--rounds must be at least 1, and --warm-up at least 0")
    machine, console = describe_machine(), Console(markup=False, highlight=False)
    console.print(machine_summary(machine))
    for part in options.parts or _DEFAULT_PARTS:
        print(f"Measuring {part}...", file=sys.stderr, flush=True)
        result: dict[str, Any] = {"format": SPEED_FORMAT, "part": part, "machine": machine}
        if part in WORKLOADS:
            result["warm_up"] = options.warm_up
            result["figures"] = time_workload(part, options.warm_up, options.rounds)
        else:
            result["figures"] = _OTHER_PARTS[part](options.rounds)
        console.print(_table(part, result["figures"]))
        if options.out:
            with replacing(options.out / part, "json") as file:
                file.write(f"{json.dumps(result, indent=1)}\n".encode())
    return 0
