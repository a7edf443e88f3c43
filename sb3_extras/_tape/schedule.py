"""Shares a tape's steps between two threads. Twin critics, above all, are independent stretches."""

from collections import defaultdict
from collections.abc import Collection

from sb3_extras._kernels.team import Turn
from sb3_extras._tape import passes
from sb3_extras._tape.builder import Step
from sb3_extras._tape.memory import Memory, Origin, View

# Rough costs in microseconds. They decide which thread takes a step, and so change no result.
_PER_STEP, _PER_ITEM, _PER_MULTIPLY_ADD = 0.1, 1.5e-4, 1.2e-5
_HANDOVER, _PER_ITEM_HANDED_OVER = 1.0, 4e-4
_LEAST_SAVING, _LEAST_SHARE_SAVED = 200.0, 0.2


def _cost(step: Step) -> float:
    if step.kind == "product":
        left, right, *_ = step.inputs
        return _PER_STEP + left.size * max(right.shape[1], 16) * _PER_MULTIPLY_ADD
    return _PER_STEP + sum(view.size for view in (*step.inputs, *step.outputs)) * _PER_ITEM


def _forerunners(steps: list[Step], may_stop: Collection[int]) -> list[dict[int, int]]:
    """For each step, those that must have ended, with how many items it reads of theirs.

    Effects keep their order. A step that stops must find all that lasts as one thread leaves it.
    """
    accesses: dict[object, list[tuple[int, View, bool]]] = defaultdict(list)
    found, fence, lasting = [], list[int](), list[int]()
    for position, step in enumerate(steps):
        own = [(view, False) for view in step.inputs] + [(view, True) for view in step.outputs]
        needed: dict[int, int] = {}
        for view, writes in own:
            for earlier, other, wrote in accesses[_home(view.memory)]:
                if (writes or wrote) and (
                    other.memory is not view.memory or view.may_overlap(other)
                ):
                    items = 0 if writes else min(view.size, other.size)
                    needed[earlier] = max(needed.get(earlier, 0), items)
        for view, writes in own:
            accesses[_home(view.memory)].append((position, view, writes))
        if step.is_effect or position in may_stop:
            needed, fence, lasting = dict.fromkeys(fence + lasting, 0) | needed, [position], []
        elif any(view.memory.origin is not Origin.TEMPORARY for view in step.outputs):
            needed = dict.fromkeys(fence, 0) | needed
            lasting.append(position)
        found.append(needed)
    return found


def _home(memory: Memory) -> object:
    """The user's code may read a gradient, which the tape knows as another memory."""
    return memory if memory.storage is None else memory.storage.data_ptr()


def two_tracks(steps: list[Step], may_stop: Collection[int]) -> list[list[Turn]] | None:
    """Each time, the step that can begin soonest goes to that thread. None if little is saved."""
    costs = [*map(_cost, steps)]
    if sum(costs) < 2 * _LEAST_SAVING or any(step.kind == "convolution" for step in steps):
        return None
    forerunners, followers = _forerunners(steps, may_stop), defaultdict(list)
    for position, needed in enumerate(forerunners):
        for earlier in needed:
            followers[earlier].append(position)
    missing, tracks, clocks = [*map(len, forerunners)], [list[Turn](), list[Turn]()], [0.0, 0.0]
    placed: dict[int, tuple[int, int, float]] = {}  # Its track, its count there, and its end.

    def needs(position: int, track: int) -> tuple[float, float, int]:
        """When its inputs are there, what fetching them costs, and the count to wait for."""
        since, fetching, count = 0.0, 0.0, 0
        for earlier, items in forerunners[position].items():
            its_track, its_count, end = placed[earlier]
            if its_track != track:
                since, count = max(since, end + _HANDOVER), max(count, its_count)
                fetching += items * _PER_ITEM_HANDED_OVER
        return since, fetching, count

    ready = {(p, t): needs(p, t) for p, count in enumerate(missing) if not count for t in (0, 1)}
    while ready:
        start, position, track = min(
            (max(clocks[t], since) + fetching, p, t)
            for (p, t), (since, fetching, _) in ready.items()
        )
        tracks[track].append(Turn(position, waits_for=ready[position, track][2]))
        clocks[track] = start + costs[position]
        placed[position] = track, len(tracks[track]), clocks[track]
        del ready[position, 0], ready[position, 1]
        for later in followers[position]:
            missing[later] -= 1
            if not missing[later]:
                ready |= {(later, t): needs(later, t) for t in (0, 1)}
    saving = sum(costs) - max(clocks)
    return tracks if saving >= max(_LEAST_SAVING, _LEAST_SHARE_SAVED * sum(costs)) else None


def place_temporaries(steps: list[Step], tracks: list[list[Turn]]) -> tuple[dict[Memory, int], int]:
    """A thread reuses only its own room. What both touch has room for the whole replay."""
    by_track = [[steps[turn.position] for turn in track] for track in tracks]
    first, second = map(passes.uses_of, by_track)
    shared = {memory: [0] for memory in first if memory in second}
    own = [{m: each for m, each in uses.items() if m not in shared} for uses in (first, second)]
    starts, size = dict[Memory, int](), 0
    for found, length in map(passes.place, [*own, shared]):
        starts |= {memory: size + start for memory, start in found.items()}
        size += length
    return starts, size
