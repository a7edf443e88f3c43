"""Makes the runs of docs/logs.md that are missing, and reports.

Run it from the repository's root, as `python -m scripts.logs`.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import torch

from sb3_extras._benchmark.machine import describe_machine
from scripts.logs import runs
from scripts.logs.plants import PLANTS
from scripts.logs.report import report
from scripts.logs.tasks import TASKS

_LEARNERS = ("ACOff", "DelayedTD3", "OUDDPG")


def planned(seeds: list[int]) -> dict[str, list[tuple]]:
    """The arguments of each function in `runs`. Those that share a log follow each other."""
    logs = [*product(PLANTS, (True, False), seeds)]
    return {
        "improvement": [(*log[:2], learner, log[2]) for log, learner in product(logs, _LEARNERS)],
        "balancing": [*product(_LEARNERS[:2], seeds)],
        "estimates": [*product(TASKS, [True], seeds), *product(PLANTS, [False], seeds)],
        "size": [(1,), (10,)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/logs"))
    parser.add_argument("--parts", nargs="*", choices=planned([]), default=[*planned([])])
    parser.add_argument("--seeds", nargs="*", type=int, default=[940, 941, 942])
    options = parser.parse_args()
    torch.set_num_threads(1)
    machine = {name: describe_machine()[name] for name in ("cpu", "versions")}
    for part in options.parts:
        for arguments in planned(options.seeds)[part]:
            file = options.out / part / f"{'-'.join(map(str, arguments))}.json"
            if not file.exists():
                result = {"arguments": arguments} | getattr(runs, part)(*arguments) | machine
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(result) + "\n")
                print(file, flush=True)
    (options.out / "report.md").write_text(report(options.out))


if __name__ == "__main__":
    main()
