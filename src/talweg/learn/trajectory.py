"""The recorded iterates of a training, thinned to the memory limit of a solve's history."""

import numpy as np

from talweg.methods.history import most_rows
from talweg.native.kernel import Floats, Integers


class Trajectory:
    """Keeps the first point, every `stride`-th after it, and the last."""

    def __init__(self, x: Floats, step: int) -> None:
        self._capacity = most_rows(len(x))
        # Only the pages written take up memory.
        self._points = np.empty((self._capacity + 1, len(x)), x.dtype)
        self._points[0], self._first, self._last, self.stride = x, step, step, 1

    @property
    def steps_to_next(self) -> int:
        """How many steps may be taken before `note` must be called again."""
        return self.stride - (self._last - self._first) % self.stride

    def note(self, x: Floats, step: int) -> None:
        """Keep x as the last point, replacing the last one unless that is a `stride`-th."""
        if step - self._first > self._capacity * self.stride:
            for row in range(1, self._capacity // 2 + 1):  # A slice would be copied first.
                self._points[row] = self._points[2 * row]
            self.stride *= 2
        self._points[-((self._first - step) // self.stride)], self._last = x, step

    def finish(self) -> tuple[Floats, Integers, int]:
        """Return the points, the step of each, and the stride."""
        steps = np.append(np.arange(self._first, self._last, self.stride), self._last)
        return self._points[: len(steps)].copy(), steps, self.stride
