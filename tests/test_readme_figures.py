"""Holds the README's figures to the results that are stored in results/."""

import functools
import json
import re
from pathlib import Path

import numpy as np

from sb3_extras._benchmark.checks import load_checks
from sb3_extras._benchmark.plan import read_plan
from sb3_extras._benchmark.report import control_suite, published
from sb3_extras._benchmark.report.scores import load_study
from sb3_extras._benchmark.speed.tables import speed_up
from sb3_extras._benchmark.speed.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PROSE = " ".join(README.split())
TIMED = [part for part in WORKLOADS if (ROOT / "results" / "speed" / f"{part}.json").exists()]
ZOO_NAMES = {"PERDQN": "per_dqn", "DelayedTD3": "delayed_td3", "OUDDPG": "ou_ddpg"}


def table(first_heading, page=README):
    """Its header, and then its rows."""
    (text,) = re.findall(rf"^\| {first_heading} \|.*?(?=\n\n)", page, re.MULTILINE | re.DOTALL)
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in text.splitlines())
    return header, *rows


@functools.cache
def tasks(folder):
    study = load_study(ROOT / "results" / folder)
    assert study.tasks
    assert not study.missing
    return study.tasks


def only_entry(task):
    (entry,) = task.entries.values()
    return entry


def speed_result(part):
    return json.loads((ROOT / "results" / "speed" / f"{part}.json").read_text())


def test_means_on_deepmind_control():
    study = load_study(ROOT / "results" / "control")
    (entries,) = control_suite.complete_entries(study.tasks).values()
    (_, _, *agents), *rows = table("Tasks, env steps")
    for title, *shown in rows:
        name, steps = title.split(", ")
        group = control_suite.GROUPS[name]
        curves = [control_suite.own_curve(entries, group)]
        curves += [control_suite.published_curve(agent, group) for agent in agents]
        means = [f"{curve[int(steps.replace(',', ''))]:.0f}" for curve in curves]
        assert [cell.strip("*") for cell in shown] == means
    assert len(rows) == 6


def test_means_on_the_bodies():
    bodies = published.comparable(tasks("bodies"))
    envs = [task.env for task in bodies]
    header, *rows = table("Agent")
    assert [f"{name}-v4" for name in header[1:-1]] == envs
    for agent, *shown in rows:
        means = [
            published.mean_return(only_entry(task), 100_000)
            if agent == "`ACOff`"
            else published.returns_of(agent, task.env)[100_000]
            for task in bodies
        ]
        expected = [*(f"{mean:,.0f}" for mean in means), f"{published.score(envs, means):.2f}"]
        assert [cell.strip("*") for cell in shown] == expected


def test_means_of_the_strong_preset():
    bodies = published.comparable(tasks("strong-long"))
    envs = [task.env for task in bodies]
    header, (_, *shown), _ = table("Agent", (ROOT / "docs" / "strong.md").read_text("utf-8"))
    assert [f"{name}-v4" for name in header[1:-1]] == envs
    means = [published.mean_return(only_entry(task), 300_000) for task in bodies]
    assert shown == [*(f"{mean:,.0f}" for mean in means), f"{published.score(envs, means):.2f}"]


def test_medians_with_no_arguments():
    folders = [ROOT / "results" / name for name in ("small-tasks", "shop", "operations")]
    checks = [check for each in folders for check in load_checks(each, read_plan(each))]
    stored = [check for check in checks if check.median is not None]
    shown = [
        (float(bar), float(cell.strip("*")))
        for _, _, *cells in (
            [c.replace(",", "").replace("\N{MINUS SIGN}", "-") for c in row]
            for row in table("Task")[1:]
        )
        for bar, cell in zip(cells[:1] * 2, cells[1:], strict=True)
        if cell not in ("", "not run")
    ]
    np.testing.assert_allclose(sorted(shown), sorted((c.bar, c.median) for c in stored), rtol=0.01)


def test_returns_and_seconds_against_stock():
    by_name = {task.env.partition("-")[0]: task for task in tasks("standard")}
    _, *rows = table("Env")
    for env, pair, returns, seconds in rows:
        task = by_name[env]
        entries = [task.entries[ZOO_NAMES.get(name, name.lower())] for name in pair.split(" / ")]
        means = (f"{entry.finals.mean():,.0f}".replace("-", "\N{MINUS SIGN}") for entry in entries)
        assert returns == " / ".join(means), (env, pair)
        ours, stock = (np.median(each.first_reaching(task.return_at(0.9))[1]) for each in entries)
        times = " / ".join(f"{time:.{int(time < 10)}f}" for time in (ours, stock))
        assert seconds == ("" if env == "Hopper" else times), (env, pair)
        assert ours <= stock / 5, (env, pair)
    assert "in a fifth of the time or less." in PROSE
    assert len(rows) == sum(not e.stock for t in by_name.values() for e in t.entries.values())


def test_speed_ups():
    def over(peer, figures):
        """Of a peer with several builds, the quickest counts."""
        builds = [times for name, times in figures.items() if name.startswith(peer)]
        if not builds:
            return ""
        ratio = speed_up(min(builds, key=np.median), figures["fused"])
        return f"{ratio:.1f}\N{MULTIPLICATION SIGN}"

    _, *rows = table("Task, networks")
    assert [row[1:] for row in rows] == [
        [over(peer, speed_result(part)["figures"]) for peer in ("stock", "sbx", "rltools")]
        for part in TIMED
    ]


def test_minatar_against_published_dqn():
    assert "PERDQN beats published DQN at 1M frames on all five MinAtar games" in PROSE
    ours = {
        task.env: np.mean([result.training_return for result in only_entry(task).results])
        for task in tasks("minatar")
        if task.steps == 1_000_000
    }
    assert [env for env, (dqn, _) in published.MINATAR_DQN.items() if ours[env] <= dqn] == []
