"""Two threads that each run a track of whole kernels, and wait for the other only where told."""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from sb3_extras._kernels.jit import bind, c_function, kernel
from sb3_extras._kernels.lanes import at, operation
from sb3_extras._kernels.program import GO_ON, Call, Pool, addresses_of, call, torch_pool
from sb3_extras._kernels.struct import Struct, pointer_to

NOT_RUN, DONE = -2, -1  # What `Team.run` gives, if not the position of a kernel that stopped.

_Counts: Any = pointer_to(np.dtype(np.int64))
_APART = 16  # Each thread's count has cache lines of its own.
_SPINS_BEFORE_YIELDING = 20_000  # The other thread may be waiting for this very core.


class Turn(NamedTuple):
    position: int  # Of its call.
    waits_for: int  # How many of the other track's turns must have ended.


class _Turn(Struct):
    function: int
    job: int
    position: int
    waits_for: int
    is_awaited: bool


class _Track(Struct):
    turns: list[_Turn]


class _Team(Struct):
    tracks: list[_Track]
    counts: _Counts  # Of each track's ended turns. Below 0, it stopped at the position ~count.
    pool: Pool
    worker: int
    yielder: int


@operation(types.int64)
def _acquire(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8)


@operation(types.void)
def _release(builder: Any, pointer: Any, value: Any) -> None:
    builder.store_atomic(value, pointer, "release", 8)


def _do_own_track(team: _Team) -> int:
    if call(team.pool.thread_count, ()) != 2:  # OpenMP may give fewer than were asked for.
        return GO_ON
    index = np.int64(call(team.pool.thread_index, ()))
    own, other = at(team.counts, index * _APART), at(team.counts, (1 - index) * _APART)
    turns, seen = team.tracks[index].turns, 0
    for count in range(len(turns)):
        turn, spins = turns[count], 0
        while seen < turn.waits_for:
            seen, spins = _acquire(other), spins + 1
            if seen < 0:
                return GO_ON
            if spins > _SPINS_BEFORE_YIELDING:
                call(team.yielder, ())
        if call(turn.function, (turn.job, 0, 1)):
            _release(own, ~turn.position)
            return GO_ON
        if turn.is_awaited:
            _release(own, count + 1)
    _release(own, len(turns))
    return GO_ON


@kernel
def _run(team: _Team) -> int:
    team.counts[0] = team.counts[_APART] = 0
    call(team.pool.run_parallel, (team.worker, team, 2, 0))
    first, second = _acquire(team.counts), _acquire(at(team.counts, _APART))
    if first < 0 or second < 0:
        return ~min(first, second)
    return DONE if first + second else NOT_RUN


@functools.cache
def _yielder() -> int | None:
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


class Team:
    """Needs `torch_pool`. No result depends on how the two threads are timed."""

    def __init__(self, calls: list[Call], tracks: list[list[Turn]]) -> None:
        self._calls, self._counts = calls, np.zeros(2 * _APART, np.int64)
        team = _Team(counts=self._counts.ctypes.data, pool=torch_pool(), yielder=_yielder())
        team.tracks = [self._track(*pair) for pair in (tracks, tracks[::-1])]
        team.worker = c_function(_do_own_track, _Team._numba_type_).address
        self.run = bind(_run, team)

    def _track(self, own: list[Turn], other: list[Turn]) -> _Track:
        awaited = {turn.waits_for for turn in other}
        turns = [
            _Turn(**addresses_of(self._calls[turn.position]), **turn._asdict()) for turn in own
        ]
        for count, turn in enumerate(turns, start=1):
            turn.is_awaited = count in awaited
        return _Track(turns=turns)
