"""The speed benchmark's tables. Every cell is plain text, never markup."""

import itertools
import statistics

from rich.table import Table
from rich.text import Text

from sb3_extras._benchmark.speed.workloads import WORKLOADS, Figures


def speed_up(slow: list[float], fast: list[float]) -> float:
    """The median of the rounds' own ratios, in which the machine's drift cancels."""
    return statistics.median(a / b for a, b in zip(slow, itertools.cycle(fast)))


def _summary(values: list[float]) -> list[str]:
    digits = 2 if max(values) < 10 else 1
    median, least, most = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return [median, f"{least} to {most}"]


def _table(title: str, headers: list[str], rows: list[list[str]]) -> Table:
    table = Table(*headers, title=Text(title))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _workload_table(part: str, figures: Figures) -> Table:
    rows = []
    for name, values in figures.items():
        suffix = ", callback" if name.endswith(", callback") else ""
        stock, fused = figures[f"stock{suffix}"], figures[f"fused{suffix}"]
        ratios = f"{speed_up(stock, values):.2f}", f"{1 / speed_up(fused, values):.0%}"
        rows.append([name, *_summary(values), *ratios])
    title = f"{part}: microseconds per step on {WORKLOADS[part].env}"
    return _table(
        title, ["", "median", "range", "stock / this", "fused's speed / this one's"], rows
    )


def _changes_table(figures: Figures) -> Table:
    names, rows = [*figures], []
    for ours, stock in zip(names[::2], names[1::2], strict=True):
        medians = [f"{statistics.median(figures[name]):,.0f}" for name in (ours, stock)]
        ratios = [a / b for a, b in zip(figures[stock], figures[ours], strict=True)]
        ratio, spread = _summary(ratios)
        rows.append([f"{ours} / {stock.rpartition(': ')[2]}", *medians, ratio, spread])
    headers = ["", "ours", "stock", "speed-up", "range"]
    return _table("changes: microseconds per step", headers, rows)


def table_of(part: str, figures: Figures) -> Table:
    if part in WORKLOADS:
        return _workload_table(part, figures)
    if part == "changes":
        return _changes_table(figures)
    rows = [[name, *_summary(values)] for name, values in figures.items()]
    return _table(part, ["", "median", "range"], rows)
