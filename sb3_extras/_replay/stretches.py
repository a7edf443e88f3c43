"""Draws a batch whose rows lie in a few stretches of episodes, each with the steps that led to it.

The buffer is cut into blocks of slots, and those at episodes' ends. A transition that is drawn as
usual picks its block, and rows are drawn within the block as they would be among all. So each row
keeps its chance, and many share one pass of the memory.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._kernels.jit import bind, kernel, kernel_part
from sb3_extras._kernels.struct import Doubles, Integers, Struct, Vector
from sb3_extras._replay.reader import Reader
from sb3_extras._replay.rows import RowsOfAll, copy_all
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._replay.windows import Ring, Windows, _successor, draw, n_step_returns
from sb3_extras._spaces import ActionFormat, by_key

_BLOCKS_PER_SPAN = 2
_FEWEST_ROWS, _MOST_ROWS = 4, 16  # Of a batch, in one stretch of full length.


class Stretches(Struct):
    """They lie end to end in a history, whose rows are observations."""

    span: int  # The steps before a block that go with it.
    block: int
    order: Integers  # In which the drawn transitions pick blocks, for as long as there is room.
    shares: Doubles  # Uniform in [0, 1), one for each row of the batch.
    # For each row of the history.
    sources: Integers  # The transition that led to it, or for a stretch's first, that leaves it.
    goes_on: Vector
    is_first: Vector
    # For each stretch.
    starts: Integers  # In the history.
    blocks: Integers  # There too: where its block begins, and then where it ends.
    # For each row of the batch, in the history.
    rows: Integers


@kernel_part
def _predecessor(ring: Ring, index: int, filled: int, position: int) -> int:
    before = index - ring.n_envs + (len(ring.rewards) if index < ring.n_envs else 0)
    if before >= filled or ring.unusable[before]:
        return -1
    return before if _successor(ring, before, position) == index else -1


@kernel_part
def _lay_out(
    ring: Ring, out: Stretches, number: int, drawn: int, filled: int, position: int, n_steps: int
) -> int:
    """Adds the stretch around a transition. Gives where it ends, or -1 if there is no room."""
    start, place = out.starts[number], drawn // ring.n_envs % out.block
    first, n_before = drawn, 0
    before = _predecessor(ring, first, filled, position)
    while before >= 0 and n_before < place + out.span:
        first, n_before = before, n_before + 1
        before = _predecessor(ring, first, filled, position)
    # Past the last slot comes the first, which begins a block.
    n_left = min(out.block - place, len(ring.rewards) // ring.n_envs - drawn // ring.n_envs)
    count, index = 0, first
    while index >= 0 and count < n_before + n_left + n_steps - 1:
        count += 1
        if start + count >= len(out.sources):
            return -1
        out.sources[start + count] = index
        out.goes_on[start + count], out.is_first[start + count] = 1, 0
        if count <= n_before:
            index = (index + ring.n_envs) % len(ring.rewards)
        else:
            index = _successor(ring, index, position)
    is_overwritten = position > 0 and first // ring.n_envs == position  # What came before it.
    out.sources[start], out.goes_on[start] = first, 0
    out.is_first[start] = before < 0 and not is_overwritten
    out.blocks[2 * number] = start + max(n_before - place, 0)
    out.blocks[2 * number + 1] = start + min(n_before + n_left, count)
    return start + count + 1


@kernel_part
def _mass(ring: Ring, index: int) -> float:
    has_priorities = len(ring.tree) > 0 and ring.tree[1] > 0
    return ring.tree[len(ring.tree) // 2 + index] if has_priorities else 1.0


@kernel_part
def _draw_within(ring: Ring, out: Stretches, number: int, first: int, stop: int) -> None:
    """The batch's rows from `first` to `stop`, one from each equal slice of the block's mass."""
    row, end, total = out.blocks[2 * number], out.blocks[2 * number + 1], 0.0
    for each in range(row, end):
        total += _mass(ring, out.sources[each + 1])
    passed = _mass(ring, out.sources[row + 1])
    for i in range(first, stop):
        while row < end - 1 and passed <= (i - first + out.shares[i]) / (stop - first) * total:
            row += 1
            passed += _mass(ring, out.sources[row + 1])
        out.rows[i] = row


@kernel
def draw_stretches(
    ring: Ring,
    windows: Windows,
    out: Stretches,
    filled: int,
    beta: float,
    recency: float,
    position: int,
    n_steps: int,
) -> int:
    """As `draw`, and fills `out`. Gives the number of stretches."""
    draw(ring, windows, filled, beta, recency, position)
    size, count = len(windows.indices), 0
    while count < size:
        end = _lay_out(
            ring, out, count, windows.indices[out.order[count]], filled, position, n_steps
        )
        if end < 0:
            break
        count += 1
        out.starts[count] = end
    for row in range(out.starts[count], len(out.sources)):  # Real steps, which no row uses.
        out.sources[row], out.goes_on[row] = out.sources[row - out.starts[count]], 0
        out.is_first[row] = 0
    for number in range(count):
        _draw_within(ring, out, number, size * number // count, size * (number + 1) // count)
    lowest = np.inf
    for i in range(size):
        windows.indices[i] = out.sources[out.rows[i] + 1]
        lowest = min(lowest, _mass(ring, windows.indices[i]))
    for i in range(size):
        weight = np.float32(lowest / _mass(ring, windows.indices[i])) ** np.float32(beta)
        windows.weights[i] = 0 if ring.unusable[windows.indices[i]] else weight
    return count


class StretchReader(Reader):
    """`history` has the arrays of `Batch.history`.

    :param span: how many earlier steps of its episode each row has at least, if there are so many.
    """

    def __init__(
        self,
        buffer: UniformReplayBuffer,
        size: int,
        env: VecNormalize | None,
        actions: ActionFormat,
        span: int,
    ) -> None:
        super().__init__(buffer, size, env, actions)
        block = span // _BLOCKS_PER_SPAN
        per_stretch = min(max(span // 8, _FEWEST_ROWS), _MOST_ROWS)
        length = -(-size // per_stretch) * (span + block + buffer.n_steps)
        self._rows = np.zeros((size, 2), np.int64)  # Of observations, and of the next ones.
        out = self._stretches = Stretches(
            span=span,
            block=block,
            order=np.arange(size),
            shares=np.zeros(size),
            sources=np.zeros(length, np.int64),
            goes_on=np.zeros(length, np.float32),
            is_first=np.zeros(length, np.float32),
            starts=np.zeros(size + 1, np.int64),
            blocks=np.zeros(2 * size, np.int64),
            rows=np.zeros(size, np.int64),
        )
        self._seen = by_key(self._observations(out.sources, 1))
        self.history: dict[Any, np.ndarray] = {
            **{("observations", key): part for key, part in self._seen.items()},
            "actions": self._actions(actions, out.sources),
            "goes_on": out.goes_on[:, None],
            "is_first": out.is_first[:, None],
            "rows": self._rows,
        }
        self._draw = bind(draw_stretches, buffer.ring, self.windows, out)
        self._sum_returns = bind(n_step_returns, buffer.ring, self.windows)
        self._copy = bind(copy_all, RowsOfAll(each=self._copies))

    def _look(self, size: int, env: VecNormalize | None) -> tuple[Any, ...]:
        return *super()._look(size, env), self._buffer.n_steps

    def read(self, generator: np.random.Generator) -> None:
        buffer, out, windows = self._buffer, self._stretches, self.windows
        for_draws, for_returns = buffer.sampling_arguments(self._env)
        generator.random(out=windows.draws)
        generator.random(out=out.shares)
        out.order[:] = generator.permutation(len(out.order))  # Priorities give them sorted.
        starts = out.starts[: self._draw(*for_draws, buffer.pos, buffer.n_steps)]
        self._sum_returns(buffer.pos, *for_returns)
        self._rows[:, 0], self._rows[:, 1] = out.rows, out.rows + windows.lengths
        self._copy()
        for fill in self._fillers:
            fill()
        for key, part in by_key(buffer.observations_at(out.sources[starts], 0, self._env)).items():
            self._seen[key][starts] = part
