"""Moves a saved buffer's transitions into a buffer of another kind or number of envs."""

from typing import Any

import numpy as np

from sb3_extras._replay.observations import SharedFrames
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import ARRAYS, UniformReplayBuffer
from sb3_extras._spaces import by_key


def capacity_for(source: Any, n_envs: int) -> int:
    """The source's capacity, rounded up to whole slots so that no transition is dropped."""
    return -(-source.buffer_size * source.n_envs // n_envs) * n_envs


def transfer(source: Any, target: UniformReplayBuffer) -> None:
    """Fill the empty `target` from one of our buffers or one of SB3's plain ones."""
    ours = isinstance(source, UniformReplayBuffer)
    (slots, envs), padding, last_of_run = _origins(source, target.n_envs)
    size = len(slots)
    target.full, target.pos = size == target.buffer_size, size % target.buffer_size
    if source.n_envs == target.n_envs:
        target.pos = source.pos
    # With optimize_memory_usage, SB3 keeps a next observation in the following slot.
    overlapping = not ours and source.optimize_memory_usage
    next_slots = (slots + 1) % source.buffer_size if overlapping else slots
    firsts = by_key(source.observations)
    seconds = firsts if overlapping else by_key(source.next_observations)
    for key, (column, next_column) in target.columns.items():
        shared = isinstance(column, SharedFrames)
        parts: Any = range(size) if shared else [slice(size)]
        for part in parts:
            column[part] = firsts[key][slots[part], envs[part]]
            next_column[part] = seconds[key][next_slots[part], envs[part]]
    if ours:
        target.illegal = np.zeros((*target.illegal.shape[:3], source.illegal.shape[3]), bool)
    for name in ARRAYS:
        if hasattr(source, name):
            getattr(target, name)[:size] = getattr(source, name)[slots, envs]
    target.cuts[:size] |= last_of_run
    target.unusable[:size] |= padding
    if overlapping and source.full:  # That slot's observation has been overwritten.
        target.unusable[:size] |= slots == source.pos
    if isinstance(target, PrioritizedReplayBuffer):
        priorities, highest = np.ones(slots.shape), 1.0
        if isinstance(source, PrioritizedReplayBuffer) and source.alpha > 0:
            exponent = target.alpha / source.alpha
            priorities = source.priorities[slots * source.n_envs + envs] ** exponent
            highest = source.ring.highest_priority.item() ** exponent
        target._restore_priorities((priorities * ~target.unusable[:size]).ravel(), highest)


def _origins(source: Any, n_envs: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """For each [slot, env] of the target: where it comes from, if it only pads, if a run ends."""
    size = source.size()
    indices = np.arange(size * source.n_envs, dtype=np.int64).reshape(size, source.n_envs)
    padding = np.zeros(indices.shape, bool)
    if source.n_envs != n_envs:
        # Each env's history, oldest first, is laid end to end and dealt into equal runs.
        history = np.roll(indices, -source.pos, axis=0).T.ravel()
        rows = -(-len(history) // n_envs)
        indices = np.resize(history, (n_envs, rows)).T
        padding = (np.arange(n_envs * rows, dtype=np.int64) >= len(history)).reshape(n_envs, rows).T
    slots, envs = np.divmod(indices, source.n_envs)
    return (slots, envs), padding, slots == (source.pos - 1) % source.buffer_size
