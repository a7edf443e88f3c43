"""A binary tree of sums in one array: the root at 1, the children of n at 2n and 2n + 1.

A parent is always recomputed from its children, never adjusted, so the sums cannot drift. Batches
move through the tree level by level, which lets the processor overlap their cache misses.
"""

import numpy as np

from sb3_extras._kernels.jit import kernel
from sb3_extras._kernels.prefetch import prefetch


def new_tree(capacity: int) -> np.ndarray:
    return np.zeros(2 << (capacity - 1).bit_length())


def leaves(tree: np.ndarray) -> np.ndarray:
    return tree[len(tree) // 2 :]


@kernel
def fill(tree: np.ndarray, first: int, count: int, value: float) -> None:
    """Give `count` neighbouring leaves one value."""
    start = len(tree) // 2 + first
    for node in range(start, start + count):
        tree[node] = value
    resum_range(tree, first, count)


@kernel
def resum_range(tree: np.ndarray, first: int, count: int) -> None:
    low, high = len(tree) // 2 + first, len(tree) // 2 + first + count - 1
    while low > 1:
        low, high = low >> 1, high >> 1
        for node in range(low, high + 1):
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def resum(tree: np.ndarray, indices: np.ndarray) -> None:
    """Bring the ancestors of the leaves `indices` up to date."""
    base, level = len(tree) // 2, 1
    while base >> level:
        previous, n_nodes = np.uint64(0), 0
        for i in range(len(indices)):
            node = np.uint64((base + indices[i]) >> level)
            if node != previous:  # A sample's indices ascend, so equal nodes are neighbours.
                tree[node] = tree[node + node] + tree[node + node + np.uint64(1)]
                previous, n_nodes = node, n_nodes + 1
        if n_nodes == 1:  # All paths have met.
            indices = indices[:1]
        level += 1


@kernel
def find(tree: np.ndarray, filled: int, masses: np.ndarray, found: np.ndarray) -> None:
    """Find the leaf in which each cumulative mass falls, using up `masses`."""
    base = remaining = len(tree) // 2
    while remaining >= 2 * filled:  # Start at the smallest subtree that holds every filled leaf.
        remaining >>= 1
    for i in range(len(found)):
        found[i] = base // remaining
    while remaining > 1:
        for i in range(len(found)):
            child = np.uint64(2 * found[i])
            left = tree[child]
            # Rounding can leave a mass at or above a subtree's sum: never enter an empty one.
            go_right = (masses[i] >= left) & (tree[child + np.uint64(1)] > 0)
            masses[i] -= left * go_right
            found[i] = 2 * found[i] + go_right
            prefetch(tree, 2 * found[i] * (remaining > 2))
        remaining >>= 1
    for i in range(len(found)):
        found[i] -= base
