"""Print this checkout's CPU time for a step over another's, in the speed benchmark's workloads.

    python scripts/compare_checkouts.py OTHER_CHECKOUT W1 W2 ... default

`default` sets ACOff with no arguments against the other's `preset="strong"`, on HalfCheetah.
The two take turns, since a machine's speed drifts. A figure is the median of the rounds' ratios.
"""

import os
import pickle
import statistics
import subprocess
import sys
from pathlib import Path

from sb3_extras._benchmark.speed.worker import make_env
from sb3_extras._benchmark.speed.workloads import WORKLOADS, our_settings

ROUNDS = 21
# Each checkout runs it with its own package. It times one round for each line that it reads.
WORKER = """
import inspect, logging, pickle, sys, time
import sb3_extras
from sb3_extras._benchmark.speed.worker import make_env

logging.disable(logging.WARNING)
name, env, settings, warm_up, steps = pickle.loads(bytes.fromhex(sys.argv[1]))
known = inspect.signature(getattr(sb3_extras, name)).parameters
settings = {key: each for key, each in settings.items() if key in known or each is not False}
model = getattr(sb3_extras, name)(env=make_env(env), **settings).learn(warm_up)
for _ in sys.stdin:
    start = time.process_time()
    model.learn(steps, reset_num_timesteps=False)
    print((time.process_time() - start) / steps, flush=True)
"""


def jobs_for(name: str) -> list[tuple]:
    """This checkout's, and the other's."""
    if name == "default":
        plain = {"policy": "MlpPolicy", "seed": 0, "device": "cpu"}
        both = plain, plain | {"preset": "strong"}
        return [("ACOff", "HalfCheetah-v5", settings, 6000, 300) for settings in both]
    workload = WORKLOADS[name]
    settings = our_settings(workload, make_env(workload.env))
    return [(workload.ours, workload.env, settings, 700, workload.steps_per_round)] * 2


def start(checkout: Path, job: tuple) -> subprocess.Popen[str]:
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    return subprocess.Popen(
        [sys.executable, "-c", WORKER, pickle.dumps(job).hex()],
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
        our_job, other_job = jobs_for(workload)
        with start(here, our_job) as ours, start(there, other_job) as other:
            ratios = [step_seconds(ours) / step_seconds(other) for _ in range(ROUNDS)]
        print(workload, f"{statistics.median(ratios):.2f}", flush=True)


if __name__ == "__main__":
    main()
