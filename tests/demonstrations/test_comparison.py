"""The scripts behind the results of docs/demonstrations.md and docs/logs.md."""

import dataclasses
import json
import sys
from pathlib import Path

from sb3_extras import DelayedTD3
from scripts.demonstrations import __main__ as command
from scripts.demonstrations.report import report
from scripts.demonstrations.tasks import TASKS
from scripts.logs.report import report as report_on_logs

RESULTS = Path(__file__).parents[2] / "results" / "demonstrations"


def test_the_report_follows_from_the_stored_results():
    assert report(RESULTS) == (RESULTS / "report.md").read_text()
    logs = RESULTS.with_name("logs")
    assert report_on_logs(logs) == (logs / "report.md").read_text()


def test_a_tiny_comparison_from_recording_to_report(tmp_path, monkeypatch):
    tiny = {"demonstrator_steps": 120, "snapshot_every": 60, "transitions": 200, "updates": 4}
    tiny |= {"online_steps": 12, "evaluate_every": 4, "episodes": 1}
    tiny |= {"learners": (DelayedTD3,), "online_learners": (DelayedTD3,)}
    tiny |= {"demonstrator_settings": {"policy_kwargs": {"net_arch": [8]}}}
    monkeypatch.setitem(TASKS, "Pendulum-v1", dataclasses.replace(TASKS["Pendulum-v1"], **tiny))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setitem(sys.modules, "d3rlpy", None)
    arguments = ["--out", str(tmp_path), "--envs", "Pendulum-v1", "--seeds", "100"]
    monkeypatch.setattr(sys, "argv", ["demonstrations", *arguments])
    command.main()
    run = json.loads((tmp_path / "Pendulum-v1" / "DelayedTD3-none-seed100.json").read_text())
    assert [*run["curve"]] == ["4", "8", "12"]
    page = (tmp_path / "report.md").read_text()
    assert "| Pendulum-v1 | cloning |" in page
    assert "| Pendulum-v1 | DelayedTD3 | middling |" in page
