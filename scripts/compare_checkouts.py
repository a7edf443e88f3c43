"""Print this checkout's CPU time for a step over another's, in the speed benchmark's workloads.

    python scripts/compare_checkouts.py OTHER_CHECKOUT W1 W2 ...

The two take turns, since a machine's speed drifts. A figure is the median of the rounds' ratios.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 21
# Each checkout runs it with its own package. It times one round for each line that it reads.
WORKER = """
import logging, sys, time
import sb3_extras
from sb3_extras._benchmark.speed.worker import make_env
from sb3_extras._benchmark.speed.workloads import WORKLOADS, settings_for

logging.disable(logging.WARNING)
workload = WORKLOADS[sys.argv[1]]
env = make_env(workload.env)
model = getattr(sb3_extras, workload.ours)(env=env, **settings_for(workload, env)).learn(700)
for _ in sys.stdin:
    start = time.process_time()
    model.learn(workload.steps_per_round, reset_num_timesteps=False)
    print((time.process_time() - start) / workload.steps_per_round, flush=True)
"""


def start(checkout: Path, workload: str) -> subprocess.Popen[str]:
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    return subprocess.Popen(
        [sys.executable, "-c", WORKER, workload],
        cwd=checkout,
        env=os.environ | one_thread | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def step_seconds(worker: subprocess.Popen[str]) -> float:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    here, there = Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve()
    for workload in sys.argv[2:]:
        with start(here, workload) as ours, start(there, workload) as other:
            ratios = [step_seconds(ours) / step_seconds(other) for _ in range(ROUNDS)]
        print(workload, f"{statistics.median(ratios):.2f}", flush=True)


if __name__ == "__main__":
    main()
