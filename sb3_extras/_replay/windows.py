"""The compiled part of sampling: drawing transitions, their n-step windows and priorities."""

from typing import Annotated

import numpy as np
from numba import types

from sb3_extras._kernels.jit import kernel, kernel_part
from sb3_extras._kernels.prefetch import prefetch
from sb3_extras._kernels.struct import Bytes, Doubles, Flags, Integers, Struct, Vector
from sb3_extras._replay import sum_tree

_MOST_REDRAWS = 64  # At most half of a vector env's steps are resets, so this is plenty.
_BELOW_ONE = 1 - 1e-13  # By more than rounding adds, which would lead round to the oldest slot.
_LINE, _PREFETCHED_BYTES, _PREFETCHED_STEPS = 64, 512, 8  # The processor follows longer runs.


_Words = Annotated[np.ndarray, types.uint32[:, ::1]]


class Seam(Struct):
    """A transition follows another only if its row of `starts` is the other's row of `ends`."""

    ends: Bytes
    starts: Bytes
    # The same rows if they are whole words, which are several times quicker to compare.
    end_words: _Words
    start_words: _Words

    @classmethod
    def between(cls, ends: np.ndarray, starts: np.ndarray) -> "Seam":
        seam = cls(ends=ends.view(np.uint8), starts=starts.view(np.uint8))
        if seam.ends.shape[1] % 4 == 0:
            seam.end_words, seam.start_words = ends.view(np.uint32), starts.view(np.uint32)
        return seam


class Ring(Struct):
    """Flat views of a buffer, in which transition `slot * n_envs + env` has that index."""

    n_envs: int
    rewards: Vector
    dones: Vector
    timeouts: Vector
    cuts: Flags
    unusable: Flags
    seams: list[Seam]  # One for each part of the observation.
    tree: Doubles  # Empty for uniform sampling.
    highest_priority: Doubles


class Windows(Struct):
    """One batch. Each window runs from the transition `indices` to the transition `last`."""

    draws: Doubles
    indices: Integers
    last: Integers
    rewards: Vector
    discounts: Vector  # gamma ** steps taken, and 0 where the episode terminated.
    lengths: Vector  # The steps taken.
    terminals: Vector
    weights: Vector

    @classmethod
    def of_size(cls, size: int) -> "Windows":
        integers = {name: np.zeros(size, np.int64) for name in ("indices", "last")}
        names = ("rewards", "discounts", "lengths", "terminals", "weights")
        return cls(draws=np.zeros(size), **integers, **{n: np.zeros(size, "f") for n in names})


@kernel
def open_slot(ring: Ring, slot: int) -> bool:
    """Clear a new slot's flags and give it the highest priority. Tells if any env is done."""
    first, any_done = slot * ring.n_envs, False
    for index in range(first, first + ring.n_envs):
        ring.timeouts[index], ring.cuts[index], ring.unusable[index] = 0, False, False
        any_done |= ring.dones[index] != 0
    if len(ring.tree):
        sum_tree.fill(ring.tree, first, ring.n_envs, ring.highest_priority[0])
    return any_done


@kernel
def discard(ring: Ring, slot: int, envs: np.ndarray) -> None:
    """Keep these envs' transitions in `slot` from being drawn."""
    for i in range(len(envs)):
        index = slot * ring.n_envs + envs[i]
        ring.unusable[index] = True
        if len(ring.tree):
            sum_tree.fill(ring.tree, index, 1, 0.0)


@kernel
def _usable_index(ring: Ring, filled: int, share: float) -> int:
    """Further tries come from SplitMix64, seeded by `share`, so a batch takes a fixed count."""
    index, state = min(int(share * filled), filled - 1), np.uint64(share * 2.0**53)
    for _ in range(_MOST_REDRAWS):
        if not ring.unusable[index]:
            break
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        index = np.int64((bits ^ (bits >> np.uint64(31))) % np.uint64(filled))  # type: ignore[assignment]
    return index


@kernel_part
def _favor_recent(draws: np.ndarray, recency: float, oldest: float) -> None:
    """Moves shares of the filled part towards the newest, which lies just before `oldest`."""
    for i in range(len(draws)):
        share = min(draws[i] ** (1 / (1 + recency)), _BELOW_ONE) + oldest
        draws[i] = share - 1 if share >= 1 else share


@kernel
def draw(
    ring: Ring, windows: Windows, filled: int, beta: float, recency: float, position: int
) -> None:
    """Turn `windows.draws`, uniform in [0, 1), into indices and importance weights."""
    draws, indices, size = windows.draws, windows.indices, len(windows.draws)
    if recency and len(ring.tree) == 0:  # Priorities favour new transitions in their own way.
        is_full = filled == len(ring.rewards)
        _favor_recent(draws, recency, position * ring.n_envs / filled if is_full else 0.0)
    if len(ring.tree) == 0 or ring.tree[1] == 0:
        for i in range(size):
            indices[i] = _usable_index(ring, filled, draws[i])
            windows.weights[i] = 0 if ring.unusable[indices[i]] else 1
        return
    for i in range(size):  # One draw from each equal slice of the total (Schaul 2016, B.2.1).
        draws[i] = (i + draws[i]) / size * ring.tree[1]
    sum_tree.find(ring.tree, filled, draws, indices)
    base, lowest = len(ring.tree) // 2, np.inf
    for i in range(size):
        lowest = min(lowest, ring.tree[base + indices[i]])
    for i in range(size):
        windows.weights[i] = np.float32(lowest / ring.tree[base + indices[i]]) ** np.float32(beta)


@kernel_part
def _differ(ends: np.ndarray, starts: np.ndarray, index: int, following: int) -> bool:
    row, next_row = np.uint64(index), np.uint64(following)  # Unsigned: no check for wrap-around.
    bits = np.uint32(0)
    for j in range(ends.shape[1]):
        bits = np.uint32(bits | (ends[row, j] ^ starts[next_row, j]))
    return bits != 0


@kernel_part
def _successor(ring: Ring, index: int, position: int) -> int:
    """The transition that goes on where this one ends, or -1.

    Observations are compared here, and not when they are added, since scripts write to the arrays.
    """
    capacity = len(ring.rewards)
    following = index + ring.n_envs - (capacity if index + ring.n_envs >= capacity else 0)
    if ring.dones[index] or ring.cuts[index] or ring.unusable[following]:
        return -1
    differs = 0 <= following - position * ring.n_envs < ring.n_envs  # It is the oldest, or empty.
    for part in range(len(ring.seams)):
        seam = ring.seams[part]
        if seam.end_words.shape[1]:
            differs |= _differ(seam.end_words, seam.start_words, index, following)
        else:
            differs |= _differ(seam.ends, seam.starts, index, following)
    return -1 if differs else following


@kernel_part
def _prefetch_seams(ring: Ring, index: int, n_seams: int) -> None:
    for part in range(len(ring.seams)):
        ends, starts = ring.seams[part].ends, ring.seams[part].starts
        width = ends.shape[1]
        for row in range(index, index + n_seams * ring.n_envs, ring.n_envs):
            for line in range(0, min(width, _PREFETCHED_BYTES) + _LINE - 1, _LINE):
                prefetch(ends, row * width + min(line, width - 1))
                prefetch(starts, (row + ring.n_envs) * width + min(line, width - 1))


@kernel
def find_ends(ring: Ring, position: int, is_end: np.ndarray) -> None:
    for index in range(len(is_end)):
        is_end[index] = _successor(ring, index, position) < 0


@kernel_part
def _longest_window(ring: Ring, index: int, position: int, n_steps: int, slots: int) -> int:
    """Tapered, it falls evenly from `n_steps` for the newest transitions to 1 for the oldest.

    A window takes its later actions for those of today's policy. The older they are, the less true
    that is, and the more their return understates the first action's value.
    """
    if slots == 0:
        return n_steps
    age = (position - 1 - index // ring.n_envs) % slots
    return n_steps - n_steps * age // slots


@kernel
def n_step_returns(
    ring: Ring,
    windows: Windows,
    position: int,
    n_steps: int,
    tapered_slots: int,
    gamma: float,
    reward_scale: float,
    reward_clip: float,
) -> None:
    """Sum up to `n_steps` rewards, for as long as each transition follows from the last.

    :param tapered_slots: the filled ones, if older transitions get shorter windows. Otherwise 0.
    """
    for i in range(len(windows.indices)):
        prefetch(ring.rewards, windows.indices[i])
        prefetch(ring.dones, windows.indices[i])
        _prefetch_seams(ring, windows.indices[i], min(n_steps - 1, _PREFETCHED_STEPS))
    for i in range(len(windows.indices)):
        index, total, discount = windows.indices[i], 0.0, 1.0
        longest = _longest_window(ring, index, position, n_steps, tapered_slots)
        for step in range(longest):
            reward = ring.rewards[index] * reward_scale
            total += discount * min(max(reward, -reward_clip), reward_clip)
            discount *= gamma
            windows.lengths[i] = step + 1
            following = _successor(ring, index, position) if step < longest - 1 else -1
            if following < 0:
                break
            index = following
        terminated = ring.dones[index] != 0 and ring.timeouts[index] == 0
        windows.last[i], windows.rewards[i] = index, total
        windows.terminals[i], windows.discounts[i] = terminated, 0.0 if terminated else discount


@kernel
def prioritize(
    ring: Ring, indices: np.ndarray, errors: np.ndarray, alpha: float, eps: float, floor: float
) -> bool:
    """Set priorities from TD errors. Returns False, and changes nothing, if one is not finite."""
    for i in range(len(errors)):
        if not abs(errors[i]) < np.inf:
            return False
        prefetch(ring.unusable, indices[i])
    base = len(ring.tree) // 2
    for i in range(len(errors)):
        if not ring.unusable[indices[i]]:
            priority = max(abs(np.float64(errors[i])) + eps, floor) ** alpha
            ring.tree[base + indices[i]] = priority
            ring.highest_priority[0] = max(ring.highest_priority[0], priority)
    sum_tree.resum(ring.tree, indices)
    return True
