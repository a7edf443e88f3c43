"""Records the data of docs/demonstrations.md, makes the runs that are missing, and reports.

Run it from the repository's root, as `python -m scripts.demonstrations`.
"""

import argparse
import importlib.util
import json
from pathlib import Path
from typing import Any

import minari
import torch

from sb3_extras._benchmark.machine import describe_machine
from scripts.demonstrations.compare import runs
from scripts.demonstrations.record import record
from scripts.demonstrations.report import report
from scripts.demonstrations.tasks import QUALITIES, TASKS


def _write(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content, indent=1) + "\n")
    print(file, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/demonstrations"))
    parser.add_argument("--envs", nargs="*", choices=TASKS, default=[*TASKS])
    parser.add_argument(
        "--seeds", nargs="*", type=int, help="by default each task's; none only reports"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    has_d3rlpy, machine = importlib.util.find_spec("d3rlpy"), describe_machine()
    for task in map(TASKS.__getitem__, options.envs):
        for seed in task.seeds if options.seeds is None else options.seeds:
            data = options.out / task.env / "data.json"
            if (
                not data.exists()
                or task.dataset_id(QUALITIES[-1]) not in minari.list_local_datasets()
            ):
                _write(data, record(task))
            for name, run in runs(task, seed):
                file = data.with_name(f"{name}-seed{seed}.json")
                if not file.exists() and (has_d3rlpy or not name.startswith("d3rlpy")):
                    _write(file, run() | {"cpu": machine["cpu"], "versions": machine["versions"]})
    (options.out / "report.md").write_text(report(options.out))


if __name__ == "__main__":
    main()
