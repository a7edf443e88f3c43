"""Decides whether more threads are worth using at present.

Threads wait for each other after every product, so on a busy machine they can be many times slower
than one thread alone. Their number changes no result, which is why a clock may choose it.
"""

_WINDOW_SECONDS = 0.05
_WINDOWS_BETWEEN_TRIALS = 60


class ThreadPacer:
    """Times both ways in short windows, keeps to the quicker, and now and then tries the other."""

    def __init__(self) -> None:
        self.parallel = False
        self._seconds_per_update = {False: 0.0, True: 0.0}
        self._seconds, self._updates, self._windows_in_a_row = 0.0, 0, 0

    def record(self, seconds: float) -> None:
        """Takes the duration of one update."""
        self._seconds, self._updates = self._seconds + seconds, self._updates + 1
        if self._seconds < _WINDOW_SECONDS:
            return
        costs = self._seconds_per_update
        costs[self.parallel] = self._seconds / self._updates
        self._seconds, self._updates = 0.0, 0
        self._windows_in_a_row += 1
        beaten = costs[not self.parallel] < costs[self.parallel]
        if beaten or self._windows_in_a_row >= _WINDOWS_BETWEEN_TRIALS:
            self.parallel, self._windows_in_a_row = not self.parallel, 0
