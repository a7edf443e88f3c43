"""Decides whether more threads are worth using at present.

Threads wait for each other many times in an update, so on a busy machine they can be far slower
than one thread alone. Their number changes no result, which is why a clock may choose it.
"""

_WINDOW_SECONDS = 0.05
_FEWEST_WINDOWS_BETWEEN_TRIALS, _MOST_WINDOWS_BETWEEN_TRIALS = 4, 64
# Threads also slow what follows an update, since they leave the weights in other cores' caches.
_LEAST_GAIN = 1.15
# Of the clock's time. Between updates a thread spins, which behind a slow env only heats a core.
_LEAST_SHARE = 0.2


class ThreadPacer:
    """Times both ways in short windows, keeps to the quicker, and now and then tries the other."""

    def __init__(self) -> None:
        self.parallel = False
        self._costs = {False: 0.0, True: 0.0}
        self._began, self._seconds, self._updates = 0.0, 0.0, 0
        self._windows_in_a_row, self._windows_until_trial = 0, _FEWEST_WINDOWS_BETWEEN_TRIALS

    def record(self, start: float, end: float) -> None:
        """Takes the times of one update."""
        self._began = self._began if self._updates else start
        self._seconds, self._updates = self._seconds + end - start, self._updates + 1
        if self._seconds < _WINDOW_SECONDS:
            return
        if self._seconds < _LEAST_SHARE * (end - self._began):
            self.parallel, self._seconds, self._updates = False, 0.0, 0
            return
        cost = self._seconds / self._updates * (_LEAST_GAIN if self.parallel else 1)
        self._costs[self.parallel], self._seconds, self._updates = cost, 0.0, 0
        self._windows_in_a_row += 1
        beaten = self._costs[not self.parallel] < cost
        if not beaten and self._windows_in_a_row < self._windows_until_trial:
            return
        if beaten and self._windows_in_a_row > 1:  # Perhaps by a passing load, so look again soon.
            self._windows_until_trial = _FEWEST_WINDOWS_BETWEEN_TRIALS
        elif not beaten:
            doubled = 2 * self._windows_until_trial
            self._windows_until_trial = min(doubled, _MOST_WINDOWS_BETWEEN_TRIALS)
        self.parallel, self._windows_in_a_row = not self.parallel, 0
