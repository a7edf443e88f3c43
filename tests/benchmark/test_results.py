"""Which stored results are current, and which are damaged."""

import json
import math
import shutil
from pathlib import Path

import pytest
from stable_baselines3 import DQN

from sb3_extras.__main__ import main
from sb3_extras._benchmark import algorithms
from sb3_extras._benchmark.plan import read_plan
from sb3_extras._benchmark.report.scores import load_study
from sb3_extras._benchmark.results import find_result
from sb3_extras._benchmark.runs.suite import load_suite

RESULTS = Path(__file__).parents[2] / "results"


def stock_runs():
    """Their defaults are SB3's, so their published results outlast changes to ours."""
    return [run for run in load_suite("standard").runs if algorithms.is_stock(run.algorithm)]


@pytest.fixture
def gain_an_argument(monkeypatch):
    """Every class and every policy gets one more."""
    defaults = algorithms.constructor_defaults
    monkeypatch.setattr(algorithms, "constructor_defaults", lambda cls: defaults(cls) | {"new": 1})


@pytest.fixture
def stored(tmp_path):
    """A copy of the published results on Acrobot, their command, and the file of one."""
    out = tmp_path / "out"
    shutil.copytree(RESULTS / "standard" / "Acrobot-v1", out / "Acrobot-v1")
    suite = tmp_path / "suite.yml"
    suite.write_text("envs: {Acrobot-v1: {steps: 100000, seeds: 2, algorithms: dqn}}")
    command = ["benchmark", str(suite), "--out", str(out)]
    assert all(find_result(out, run) for run in load_suite(str(suite)).runs)
    assert main(command) == 0
    return out, command, out / read_plan(out)[0].file


@pytest.mark.parametrize("name", ["standard", "same-settings", "defaults", "warm-up", "strong"])
def test_the_published_results_are_whole(name):
    study = load_study(RESULTS / name)
    assert study.tasks and not study.missing


def test_a_new_argument_keeps_results_current(gain_an_argument):
    runs = stock_runs()
    assert all(run.defaults["new"] == run.defaults["policy"]["new"] == 1 for run in runs)
    assert all(find_result(RESULTS / "standard", run) for run in runs)


def test_after_a_new_argument_nothing_is_trained_and_the_report_is_whole(
    gain_an_argument, stored, capsys
):
    out, command, _ = stored
    assert main(command) == main(["report", str(out)]) == 0
    assert "0 runs to train, 2 finished" in capsys.readouterr().out
    assert "All 2 runs have finished" in (out / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("cls", [DQN, DQN.policy_aliases["MlpPolicy"]])
def test_a_changed_default_is_noticed_beside_a_new_argument(cls, gain_an_argument, monkeypatch):
    monkeypatch.setattr(cls.__init__, "__defaults__", (123, *cls.__init__.__defaults__[1:]))
    stale = {run.name for run in stock_runs() if find_result(RESULTS / "standard", run) is None}
    assert stale == {"dqn"}


@pytest.mark.parametrize(("lost", "is_current"), [("replay_buffer_class", True), ("gamma", False)])
def test_a_lost_argument_matters_unless_it_was_none(lost, is_current):
    run = next(run for run in stock_runs() if run.name == "dqn")
    del run.defaults[lost]
    assert bool(find_result(RESULTS / "standard", run)) == is_current


def test_results_of_format_1_are_reported_whole(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/results", tmp_path / "out")
    assert main(["report", str(out)]) == 0
    report = (out / "report.md").read_text(encoding="utf-8")
    assert "All 3 runs have finished" in report
    for path in out.glob("*/*.json"):
        returns = json.loads(path.read_text())["final_returns"]
        assert f"| {sum(returns) / len(returns):.1f} |" in report


def changed(**changes):
    def change(path):
        fields = json.loads(path.read_text())
        edits = {name: edit(fields[name]) for name, edit in changes.items()}
        path.write_text(json.dumps(fields | edits))

    return change


def copied_from(pattern):
    return lambda path: shutil.copy(next(path.parent.glob(pattern)), path)


def head(values):
    return values[:-1]


DAMAGE = {
    "truncated": lambda path: path.write_text('{"format": 1, "run"'),
    "no run": lambda path: path.write_text('{"format": 1}'),
    "a list": lambda path: path.write_text("[]"),
    "deep": lambda path: path.write_text("[" * 100_000),
    "short returns": changed(returns=head),
    "empty returns": changed(returns=lambda _: []),
    "a short curve": changed(steps=head, seconds=head, returns=head),
    "short final returns": changed(final_returns=head),
    "NaN": changed(final_returns=lambda values: [math.nan, *values[1:]]),
    "infinite": changed(random_return=lambda _: math.inf),
    "too large": changed(returns=lambda values: [10**400, *values[1:]]),
    "null": changed(seconds=lambda values: [None, *values[1:]]),
    "text": changed(returns=lambda values: [*map(str, values)]),
    "negative seconds": changed(seconds=lambda values: [-1, *values[1:]]),
    "no machine": changed(machine=lambda _: None),
    "other settings": changed(run=lambda run: run | {"settings": {}}),
    "another seed": copied_from("dqn-seed1-*"),
    "another algorithm": copied_from("acoff-seed10-*"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_result_is_named_and_left_alone(damage, stored, capsys):
    out, command, path = stored
    DAMAGE[damage](path)
    content = path.read_bytes()
    for arguments in (["report", str(out)], command):
        assert main(arguments) == 2
        assert f"{path} is damaged" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_a_curve_with_a_gap_is_named(stored, capsys):
    out, _, path = stored
    changed(**dict.fromkeys(("steps", "seconds", "returns"), lambda values: values[1:]))(path)
    assert main(["report", str(out)]) == 2
    assert f"{path} is damaged" in capsys.readouterr().err


def test_a_later_format_is_not_called_damaged(stored, capsys):
    out, _, path = stored
    path.write_text('{"format": 2}')
    assert main(["report", str(out)]) == 2
    assert f"{path} has format 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "edit",
    [
        lambda runs: runs + runs[:1],
        lambda runs: [runs[0], runs[1] | {"file": runs[0]["file"]}],
        lambda runs: [runs[0] | {"file": None}],
        lambda runs: None,
    ],
)
def test_a_damaged_plan_is_named(edit, stored, capsys):
    out, *_ = stored
    changed(runs=edit)(out / "plan.json")
    assert main(["report", str(out)]) == 2
    assert "plan.json is damaged" in capsys.readouterr().err
