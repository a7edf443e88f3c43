"""Compares two algorithms over the envs that both have results on."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from sb3_extras._benchmark.report.estimates import (
    Estimate,
    differs_clearly,
    interquartile_mean,
    probability_of_improvement,
)
from sb3_extras._benchmark.report.scores import Task

_CLOCK_TICK = 1e-6  # a coarse clock may record no time at all


@dataclass(frozen=True)
class SpeedUp:
    """How many times sooner the first reaches the threshold, as the median over envs."""

    factor: float
    envs: int
    is_lower_bound: bool


@dataclass(frozen=True)
class Comparison:
    first: str
    second: str
    against_stock: bool  # the first is ours and the second is stock
    envs: int
    scaled_envs: int
    scores: tuple[Estimate, Estimate] | None  # normalised, over the envs that have a scale
    improvement: Estimate
    verdict: str
    speed_up: SpeedUp | None


def all_pairs(tasks: list[Task], threshold: float) -> list[Comparison]:
    """In each pair ours comes before stock, and a variant before a plain algorithm."""
    rank = {
        name: (entry.stock, name == entry.results[0].run.algorithm)
        for task in tasks
        for name, entry in task.entries.items()
    }
    pairs = []
    for first, second in itertools.combinations(sorted(rank, key=rank.__getitem__), 2):
        shared = [task for task in tasks if first in task.entries and second in task.entries]
        # One env with a single seed would take the intervals away from all the others.
        replicated = [
            task
            for task in shared
            if min(len(task.entries[name].results) for name in (first, second)) > 1
        ]
        if shared:
            pairs.append(compare(first, second, replicated or shared, threshold))
    return pairs


def compare(first: str, second: str, tasks: list[Task], threshold: float) -> Comparison:
    finals = [[task.entries[name].finals for task in tasks] for name in (first, second)]
    improvement = probability_of_improvement(*finals)
    verdict = "no clear difference"
    if differs_clearly(*finals):
        verdict = f"{first if improvement.value > 0.5 else second} is better"

    scaled = [task for task in tasks if task.has_scale]
    scores = None
    if scaled:
        scores = (
            interquartile_mean([task.normalized(first) for task in scaled]),
            interquartile_mean([task.normalized(second) for task in scaled]),
        )
    entries = tasks[0].entries
    return Comparison(
        first=first,
        second=second,
        against_stock=entries[second].stock and not entries[first].stock,
        envs=len(tasks),
        scaled_envs=len(scaled),
        scores=scores,
        improvement=improvement,
        verdict=verdict,
        speed_up=_speed_up(first, second, scaled, threshold),
    )


def _speed_up(first: str, second: str, tasks: list[Task], threshold: float) -> SpeedUp | None:
    """Every doubt counts against the first: where it never gets there, the env's factor is 0."""
    factors, is_lower_bound = [], False
    for task in tasks:
        own, other = (
            float(np.median(task.entries[name].first_reaching(task.return_at(threshold))[1]))
            for name in (first, second)
        )
        if math.isinf(own) and math.isinf(other):
            continue
        if math.isinf(other):
            other, is_lower_bound = task.entries[second].total_seconds, True
        factors.append(other / max(own, _CLOCK_TICK))
    return SpeedUp(float(np.median(factors)), len(factors), is_lower_bound) if factors else None
