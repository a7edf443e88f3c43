"""Fits a running mean and variance to one batch after another."""

import numpy as np

from sb3_extras._kernels.jit import bind, kernel

# Batch n has the weight _RECENCY / (n - 1 + _RECENCY). A plain mean would be ruled by the first
# transitions, which are replayed most often. So the statistics follow the buffer, and settle.
_RECENCY = 8.0


@kernel
def _mix_in(
    rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, count: np.ndarray, room: np.ndarray
) -> None:
    """The rows are summed around the first, so that nothing cancels."""
    for j in range(len(mean)):
        room[0, j], room[1, j], room[2, j], room[3, j] = mean[j], variance[j], 0, 0
    for i in range(len(rows)):
        for j in range(len(mean)):
            offset = np.float64(rows[i, j]) - np.float64(rows[0, j])
            room[2, j] += offset
            room[3, j] += offset * offset
    share = _RECENCY / (count[0] + _RECENCY)
    count[0] += 1
    for j in range(len(mean)):
        offset = room[2, j] / len(rows)
        spread = max(room[3, j] / len(rows) - offset * offset, 0)
        shift = rows[0, j] + offset - mean[j]
        mean[j] = rows[0, j] + offset - (1 - share) * shift
        variance[j] = (1 - share) * (variance[j] + share * shift * shift) + share * spread


class Fitter:
    """Works in place on the three arrays, for batches of one size."""

    def __init__(
        self, size: int, mean: np.ndarray, variance: np.ndarray, count: np.ndarray
    ) -> None:
        self.mean, self.variance, self._count = mean, variance, count
        self._rows, self._room = np.zeros((size, len(mean)), np.float32), np.zeros((4, len(mean)))
        self._mix_in = bind(_mix_in, self._rows, mean, variance, count, self._room)

    def fit(self, values: np.ndarray) -> None:
        self._rows[:] = values.reshape(self._rows.shape)
        self._mix_in()

    def undo(self) -> None:
        """Take back the latest `fit`."""
        self.mean[:], self.variance[:] = self._room[:2]
        self._count -= 1
