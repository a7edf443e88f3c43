"""Carries a benchmark's recorded seconds over to this machine. Run it on an idle one.

It trains the start of one seed of each set-up again, one after the other, and scales that set-up's
seconds by what it finds.
"""

import argparse
import contextlib
import math
import statistics
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from sb3_extras._benchmark.report.scores import Entry, load_study
from sb3_extras._benchmark.results import Run
from sb3_extras._benchmark.runs.model import make_model, make_training_env
from sb3_extras._benchmark.runs.training import warm_up


def median_curve(entry: Entry) -> list[tuple[int, float]]:
    """Each evaluation's step, and its median seconds."""
    curves = zip(*(result.seconds for result in entry.results), strict=True)
    return list(zip(entry.results[0].steps, map(statistics.median, curves), strict=True))


def stretch(entry: Entry, least_seconds: float) -> tuple[int, float]:
    """The first evaluation that took so long, or the last."""
    points = median_curve(entry)
    return next((point for point in points if point[1] >= least_seconds), points[-1])


def recorded_seconds_to(entry: Entry, target: float) -> float:
    """Up to the step at which the median seed has reached the return, if it does."""
    needed = statistics.median(entry.first_reaching(target)[0])
    return next((seconds for step, seconds in median_curve(entry) if step >= needed), math.inf)


def seconds_to_reach(run: Run, step: int) -> float:
    """The schedules are those of the whole run."""
    warm_up(run)
    with threadpool_limits(1), contextlib.closing(make_training_env(run)) as env:
        start = time.process_time()
        model = make_model(run, env)
        model.learn(run.steps, callback=lambda *_: model.num_timesteps < step)
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the --out of a benchmark")
    parser.add_argument("--seconds", type=float, default=4, help="the least length of a stretch")
    options = parser.parse_args()

    ratios: dict[str, list[float]] = {}
    print("| Env | Algorithm | Steps | Recorded seconds | Now | Ratio | Seconds to 0.9 now |")
    print("|---|---|---|---|---|---|---|")
    for task in load_study(options.directory).tasks:
        for name, entry in task.entries.items():
            step, recorded = stretch(entry, options.seconds)
            now = seconds_to_reach(entry.results[0].run, step)
            ratios.setdefault("Stock" if entry.stock else "Ours", []).append(now / recorded)
            figures = f"{step:,} | {recorded:.1f} | {now:.1f} | {now / recorded:.2f}"
            to_learn = recorded_seconds_to(entry, task.return_at(0.9)) * now / recorded
            print(f"| {task.env} | {name} | {figures} | {to_learn:.1f} |", flush=True)
    for side, values in ratios.items():
        middle, low, high = statistics.median(values), min(values), max(values)
        print(f"\n{side}: a median of {middle:.2f}, from {low:.2f} to {high:.2f}.")


if __name__ == "__main__":
    main()
