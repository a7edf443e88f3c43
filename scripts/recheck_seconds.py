"""Shows whether a benchmark's recorded seconds hold on this machine. Run it on an idle one.

It trains the start of one seed of each set-up again, one after the other.
"""

import argparse
import contextlib
import statistics
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from sb3_extras._benchmark.report.scores import Entry, load_study
from sb3_extras._benchmark.results import Run
from sb3_extras._benchmark.runs.model import make_model, make_training_env
from sb3_extras._benchmark.runs.training import warm_up


def stretch(entry: Entry, least_seconds: float) -> tuple[int, float]:
    """The first evaluation that took so long, or the last: its step, and its median seconds."""
    curves = zip(*(result.seconds for result in entry.results), strict=True)
    points = list(zip(entry.results[0].steps, map(statistics.median, curves), strict=True))
    return next((point for point in points if point[1] >= least_seconds), points[-1])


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
    print("| Env | Algorithm | Steps | Recorded seconds | Now | Now / recorded |")
    print("|---|---|---|---|---|---|")
    for task in load_study(options.directory).tasks:
        for name, entry in task.entries.items():
            step, recorded = stretch(entry, options.seconds)
            now = seconds_to_reach(entry.results[0].run, step)
            ratios.setdefault("Stock" if entry.stock else "Ours", []).append(now / recorded)
            figures = f"{step:,} | {recorded:.1f} | {now:.1f} | {now / recorded:.2f}"
            print(f"| {task.env} | {name} | {figures} |", flush=True)
    for side, values in ratios.items():
        middle, low, high = statistics.median(values), min(values), max(values)
        print(f"\n{side}: a median of {middle:.2f}, from {low:.2f} to {high:.2f}.")


if __name__ == "__main__":
    main()
