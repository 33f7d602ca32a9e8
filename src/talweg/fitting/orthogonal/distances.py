"""The signed distances of the points from the curve, as residuals in the parameters alone.

Each is the minimum over the shift of x, so by the envelope theorem its derivative holds that shift
fixed: it is the weighted gradient of the model there, times 1/√(1 + g·g) in the terms of `nearest`.
These are the rows from which ODRPACK takes its covariance. At a kink of the curve or an edge of its
domain the theorem does not apply, and the distances of those few points are differenced.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from talweg.fitting.orthogonal import blocks, nearest
from talweg.fitting.orthogonal.curve import Curve
from talweg.fitting.orthogonal.points import rows_of
from talweg.fitting.problem import FitProblem
from talweg.native.kernel import Floats

_SAME = 1e-6  # Of the mean distance. A scan that gains less has found the same minimum again.
_MOST_STEPS = 8  # Of a whole block. Gauss-Newton steps that gain a digit each have converged then.
_FEW = 1 / 64  # Of a block. To search for so many points costs as much as a step of all.
_COARSE_RADII = (1 / 4, 1 / 2, 3 / 4, 15 / 16)
_FAR = 5.0
"""Mean distances, or four standard deviations. Nearer points have coarse probes that are no more
than one standard deviation apart."""


class Distances:
    """The distances of one fit, for one thread. Those at the latest parameters are kept."""

    scans = True
    """Whether each distance is sought beyond the first local minimum, which costs far more. If not,
    the shifts start where they last ended."""

    def __init__(self, problem: FitProblem, sigma_x: Floats, p: Floats) -> None:
        data, count = problem.data, len(problem.data.y)
        rows, deviations = rows_of(data.x, count), rows_of(sigma_x, count)
        k = len(rows)
        self._data = own = np.empty((2 * k + 2, count))
        own[:k], own[k:-2], own[-2] = rows, deviations, data.y
        own[-1] = 1.0 if data.weights is None else data.weights
        self.curve = Curve(problem, deviations, p)
        self._lanes = np.zeros(self.curve.x.shape[1], nearest.LANE)
        self._vectors = np.zeros((len(self._lanes), nearest.VECTORS, k))
        self._latest, self._warm = (b"", np.empty(0)), own[:k]

    def values(self, p: Floats) -> Floats:
        """Return the distances in standard deviations, positive where the curve is above."""
        return self._found(p)[-2]

    def nearest(self, p: Floats) -> Floats:
        """Return the x at which the curve is nearest to each point, with a row per predictor."""
        return self._found(p)[:-2]

    def jacobian(self, p: Floats) -> Floats:
        found, curve, box = self._found(p), self.curve, self.curve.problem.box
        distances = found[-2]
        if np.isnan(distances[0]):
            return np.full((len(distances), len(p)), np.nan)
        curve.at(p)
        with np.errstate(all="ignore"):
            columns = curve.gradients(found[:-2], found[-1] * self._data[-1])
        if box is not None:
            columns[box.lower == box.upper] = 0.0
        if not np.isfinite(columns).all():
            is_corner = np.asarray(~np.isfinite(columns).all(axis=0))
            J = curve.differences(lambda q: self._search(q, is_corner)[-2], distances[is_corner])
            columns[:, is_corner] = J.T
        return columns.T

    def confirm(self, p: Floats) -> bool:
        """Return whether the distances at p were right. If not, they are from now on."""
        found = self._found(p)
        self.curve.at(p)
        if np.isnan(found[-2, 0]):
            return True
        is_right = self.curve.confirm(found[:-2])
        if is_right and not self.scans:
            sizes = abs(found[-2])
            mean = sizes.mean()
            is_open = self._screen(found, _COARSE_RADII) | (sizes > _FAR * mean)
            if is_open.any():
                gains = sizes[is_open] - abs(self._search(p, is_open, True)[-2])
                rounding = nearest.ROUNDING * abs(np.prod(self._data[-2:, is_open], axis=0)).max()
                is_right = not (gains > _SAME * mean + rounding).any()
        if not is_right:
            self.scan_always()
        return is_right

    def scan_always(self) -> None:
        self.scans, self._latest = True, (b"", np.empty(0))

    def _found(self, p: Floats) -> Floats:
        """Return the output of `nearest.advance`, which is all NaN if any point is undefined."""
        if (point := p.tobytes()) == self._latest[0]:
            return self._latest[1]
        self.curve.at(p)
        out, is_settled = self._step_blocks()
        if self.scans or not is_settled:
            is_open = np.isnan(out[-1])
            if self.scans:
                is_open |= self._screen(out, nearest.RADII.tolist())
            out[:, is_open] = searched = self._search(p, is_open)
            if np.isnan(searched[-2, :1]).any():
                out[:] = np.nan
        self._latest = point, out
        self._warm = self._warm if np.isnan(out[-2, 0]) else out[:-2]
        return out

    def _step_blocks(self) -> tuple[Floats, bool]:
        """Return where Gauss-Newton steps lead, and whether all points are stationary there."""
        curve, data = self.curve, self._data
        (k, width), out = curve.x.shape, np.empty((len(curve.x) + 2, data.shape[1]))
        starts, is_settled = data[:k] if self.scans else self._warm, True
        work = np.empty((blocks.SCRATCH_ROWS, width))
        # Even one point's search evaluates a whole block several times, which only many repay.
        few = _FEW * width if len(curve.blocks) >= _MOST_STEPS else 0
        for first in curve.blocks:
            curve.x[:] = starts[:, first : first + width]
            for _ in range(_MOST_STEPS):
                left = blocks.step(curve.x, curve.values_and_slopes(), data, first, out, work)
                if left <= few:
                    break
            is_settled &= not left
        return out, is_settled

    def _screen(self, found: Floats, radii: Sequence[float]) -> np.ndarray:
        """Return which points a scan at these radii shows to have a nearer point of the curve."""
        curve, data = self.curve, self._data
        is_open = np.zeros(data.shape[1], bool)
        probes = [(0, 0.0), *product(curve.moving, [*radii, *(-radius for radius in radii)])]
        for first, (axis, radius) in product(curve.blocks, probes):
            blocks.place(curve.x, data, first, found, axis, radius)
            blocks.flag(curve.values(), data, first, found, radius, is_open)
        return is_open

    def _search(self, p: Floats, is_chosen: np.ndarray, scans: bool = False) -> Floats:
        """Return what the safeguarded search finds for some points."""
        curve, lanes, vectors, scans = self.curve, self._lanes, self._vectors, scans or self.scans
        data = self._data.compress(is_chosen, axis=1)
        lanes, found = lanes[: data.shape[1]], np.empty((1, 0))
        stages, out = lanes["stage"], np.empty((len(curve.x) + 2, data.shape[1]))
        curve.at(p)
        curve.x[:] = self._data[: len(curve.x), :1]  # Idle lanes should not leave the traced path.
        nearest.start(lanes)
        while (busy := nearest.advance(lanes, vectors, curve.x, found, data, out, scans)) > 0:
            found = curve.values_and_slopes(stages)
        if busy == nearest.UNDEFINED:
            out[:] = np.nan
        return out
