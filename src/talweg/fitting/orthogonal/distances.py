"""The signed distances of the points from the curve, as residuals in the parameters alone.

Each is the minimum over the shift of x, so by the envelope theorem its derivative holds that shift
fixed: it is the weighted gradient of the model there, times 1/√(1 + g·g) in the terms of `nearest`.
These are the rows from which ODRPACK takes its covariance. At a kink of the curve or an edge of its
domain the theorem does not apply, and the distances of those few points are differenced.
"""

import numpy as np

from talweg.fitting.orthogonal import nearest
from talweg.fitting.orthogonal.curve import Curve
from talweg.fitting.orthogonal.points import rows_of
from talweg.fitting.problem import FitProblem
from talweg.native.kernel import Floats

_SAME = 1e-6  # Relative. A scan that gains less has only found the same minimum again.


class Distances:
    """The distances of one fit, for one thread. Those at the latest parameters are kept."""

    scans = True
    """Whether each search looks beyond the first local minimum, which costs several times more."""

    def __init__(self, problem: FitProblem, sigma_x: Floats, p: Floats) -> None:
        data, count = problem.data, len(problem.data.y)
        weights = np.ones(count) if data.weights is None else data.weights
        rows, deviations = rows_of(data.x, count), rows_of(sigma_x, count)
        self._data = np.ascontiguousarray(np.vstack([rows, deviations, data.y, weights]))
        self.curve = Curve(problem, deviations, p)
        k, width = self.curve.x.shape
        self._lanes = np.zeros(width, nearest.LANE)
        self._vectors = np.zeros((width, nearest.VECTORS, k))
        self._latest = b"", np.empty(0)

    def values(self, p: Floats) -> Floats:
        """Return the distances in standard deviations, positive where the curve is above."""
        return self._found(p)[-2]

    def nearest(self, p: Floats) -> Floats:
        """Return the x at which the curve is nearest to each point, with a row per predictor."""
        return self._found(p)[:-2]

    def jacobian(self, p: Floats) -> Floats:
        found, curve, box = self._found(p), self.curve, self.curve.problem.box
        distances, factors = found[-2], found[-1] * self._data[-1]
        if np.isnan(distances[0]):
            return np.full((len(distances), len(p)), np.nan)
        curve.at(p)
        with np.errstate(all="ignore"):
            columns = curve.gradients(found[:-2], factors == factors)
            columns *= factors
        if box is not None:
            columns[box.lower == box.upper] = 0.0
        if not np.isfinite(columns).all():
            is_corner = ~np.isfinite(columns).all(axis=0)
            data = np.ascontiguousarray(self._data[:, is_corner])
            J = curve.differences(lambda q: self._search(q, data)[-2], distances[is_corner])
            columns[:, is_corner] = J.T
        return columns.T

    def confirm(self, p: Floats) -> bool:
        """Return whether the distances at p were right. If not, they are from now on."""
        found = self._found(p)
        self.curve.at(p)
        is_right = bool(np.isnan(found[-2, 0])) or self.curve.confirm(found[:-2])
        if is_right and not self.scans:
            self.scans = True
            gains = abs(found[-2]) - abs(self._search(p, self._data)[-2])
            is_right = not (gains > _SAME * abs(found[-2]).mean()).any()
            self.scans = not is_right
        if not is_right:
            self._latest = b"", np.empty(0)
        return is_right

    def _found(self, p: Floats) -> Floats:
        if (point := p.tobytes()) != self._latest[0]:
            self._latest = point, self._search(p, self._data)
        return self._latest[1]

    def _search(self, p: Floats, data: Floats) -> Floats:
        """Return the output of `nearest.advance`, which is all NaN if any point is undefined."""
        curve, lanes, vectors, scans = self.curve, self._lanes, self._vectors, self.scans
        found, stages = np.empty((1, 0)), lanes["stage"]
        out = np.empty((len(curve.x) + 2, data.shape[1]))
        curve.at(p)
        nearest.start(lanes)
        while (busy := nearest.advance(lanes, vectors, curve.x, found, data, out, scans)) > 0:
            found = curve.values_and_slopes(stages)
        if busy == nearest.UNDEFINED:
            out[:] = np.nan
        return out
