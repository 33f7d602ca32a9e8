"""The memory of the interior-point method for one program, its scaling and its first point."""

import math
from ctypes import addressof
from typing import NamedTuple

import numpy as np

from talweg.methods.constrained.interior import state
from talweg.methods.constrained.interior.state import BOUND, GAP, ROW_SCALE, SCALE, U, Y, Z
from talweg.methods.ldl.analysis import Analysis, analyse
from talweg.methods.ldl.multifrontal import THRESHOLD, Factorisation
from talweg.native.kernel import Floats, Integers
from talweg.problem.nlp.program import NonlinearProgram, address_of_evaluate

FIRST_MU, PUSH = 0.1, 0.01
"""μ₀, and κ₁ = κ₂: how far the start is moved within its bounds."""
LEEWAY = 1e4
"""θmax: by how much the violation may grow beyond that of the start."""
LAST_MU = 1e-14
"""A bound's gap ends at μ/z, and one with no multiplier at √μ."""
WARM_MU = 1e-9
"""The least μ of a warm start. Below it, a change in the active set would take many steps."""
LEAST, MOST = 1e-2, 1e2
"""Variables, and the changes of the rows over them, are scaled only as far as into this range.
So a problem that is well scaled takes the steps of the paper, whose limit on gradients is MOST."""


class KKTPattern(NamedTuple):
    """The rows and columns of all entries, numbered as in the KKT matrix, and its analysis."""

    places: Integers
    gradient_count: int
    analysis: Analysis


def kkt_pattern(nlp: NonlinearProgram) -> KKTPattern | None:
    """Return the pattern, or None if its factors would be too large."""
    (rows, columns), n, m = nlp.jacobian_pattern, nlp.bounds.shape[1], nlp.limits.shape[1]
    places = np.hstack([[rows + (n - 1), columns], nlp.hessian_pattern])
    count, diagonal = int(np.searchsorted(rows, 1)), np.arange(n + m)
    analysis = analyse(n + m, *np.hstack([places[:, count:], [diagonal, diagonal]]))
    return analysis and KKTPattern(places, count, analysis)


class Workspace:
    """Owns the arrays behind the record `ip`. All that they hold is scaled, by powers of two."""

    def __init__(self, nlp: NonlinearProgram, pattern: KKTPattern) -> None:
        self.nlp, self.pattern, self.factorisation = nlp, pattern, Factorisation(pattern.analysis)
        self.n, self.m = n, m = nlp.bounds.shape[1], nlp.limits.shape[1]
        count, self._width = pattern.places.shape[1], n + 3 * m + 2
        self.entries, self.entry_scales = np.zeros(count + n + m), np.empty(count)
        self.vectors = np.zeros((state.VECTOR_ROWS, self._width))
        self._points = np.zeros((6, state.POINT_ROWS, self._width))
        self._filters = np.empty((2, state.FILTER_LENGTH, 2))
        self.ip = self._blank_record()

    def _blank_record(self) -> state.Interior:
        n, m, nlp, pattern = self.n, self.m, self.nlp, self.pattern
        starts = pattern.gradient_count, len(nlp.jacobian_pattern.rows), len(self.entry_scales)
        arrays = self.entries, pattern.places, self.entry_scales, self.vectors, self._filters
        return state.Interior(
            *(n, m, self._width, n + m, *starts),
            *(array.ctypes.data for array in (*arrays, *self._points)),
            *(address_of_evaluate(), addressof(nlp.calls), self.factorisation.address, nlp.is_lifted),
            leeway=LEEWAY,
            least_mu=max(LAST_MU, nlp.accuracy**2),
            accuracy=nlp.accuracy,
            best_error=math.inf,
            length=math.inf,
        )

    @property
    def point(self) -> Floats:
        return self._points[(self.ip.point - self._points.ctypes.data) // self._points[0].nbytes]

    @property
    def scales(self) -> Floats:
        """What each variable has been divided by."""
        return self.vectors[SCALE, : self.n]

    @property
    def row_scales(self) -> Floats:
        """What the objective and each constraint has been multiplied by."""
        return self.vectors[ROW_SCALE, : self.m + 1]

    @property
    def variables(self) -> Floats:
        return np.clip(self.point[U, : self.n] * self.scales, *self.nlp.bounds)

    @property
    def duals(self) -> Floats:
        """The multipliers y, unscaled."""
        return self.point[Y, : self.m] * self.row_scales[1:] / self.row_scales[0]

    @property
    def objective(self) -> float:
        return float(self.point[state.C, 0] / self.row_scales[0])

    @property
    def row_terms(self) -> Floats:
        return self.vectors[state.ROW_TERMS, : self.m] / self.row_scales[1:]

    @property
    def unit_curvature(self) -> float:
        """A second derivative of the objective that is of its own order over the variables' sizes."""
        size = max(np.abs(self.variables).mean(), LEAST * self.scales.mean())
        return float(self._height / self.row_scales[0] / min(size, MOST * self.scales.mean()) / self.scales.mean())

    def has_outgrown_scales(self) -> bool:
        """Whether x or the objective's slopes have moved so far that the tolerances mean little."""
        n, ip, (rows, columns) = self.n, self.ip, self.nlp.hessian_pattern
        sizes, slopes = np.abs(self.point[U, :n]), np.abs(self.vectors[state.GRADIENT, :n])
        curvatures = np.abs(self.entries[ip.hessian_start : ip.diagonal_start][rows == columns])
        height = slopes.sum() + curvatures.sum()
        return bool(sizes.max() > MOST**3 or 0 < height < min(LEAST**2, self._height * LEAST))

    def prepare(self, z: Floats, duals: Floats | None = None, mu: float = FIRST_MU) -> bool:
        """Scale the program at z and make a first point near it. Return whether that is defined.

        With `duals` it is a warm start, whose barrier parameter is at most `mu`.
        """
        n, m, V, nlp = self.n, self.m, self.vectors, self.nlp
        self.ip, self.factorisation.pivoting.threshold = self._blank_record(), THRESHOLD
        self.entries[:], V[state.UNSCALED, n], self.ip.mu = 0.0, nlp.penalty, mu
        values, jacobian = nlp.values(z), _finite(nlp.jacobian(z))
        self._scale(z, _finite(values), jacobian)
        bounds, P = V[BOUND : BOUND + 2, : n + m], self.point
        bounds[:, :n], bounds[:, n:] = nlp.bounds / self.scales, nlp.limits * self.row_scales[1:]
        V[BOUND + 1, n + m :] = math.inf
        u, gaps, multipliers = P[U, : n + m], P[GAP : GAP + 2, : n + m], P[Z : Z + 2, : n + m]
        u[:n], u[n:], P[Y], pushes = z / self.scales, values[1:] * self.row_scales[1:], 0.0, PUSH
        if duals is not None:
            pushes = self._warm_start(u, bounds, jacobian, duals)
        pushed = _within(u[:n], bounds[:, :n], np.broadcast_to(pushes, bounds.shape)[:, :n])
        if duals is None and (pushed != u[:n]).any():
            values = nlp.values(pushed * self.scales)
            u[n:] = values[1:] * self.row_scales[1:]
        u[:] = _within(u, bounds, pushes)
        gaps[:] = np.where(bounds[0] < bounds[1], np.abs(u - bounds), math.inf)
        multipliers[:] = gaps < math.inf if duals is None else self.ip.mu / gaps
        return bool(np.isfinite(values).all())

    def _scale(self, z: Floats, values: Floats, jacobian: Floats) -> None:
        nlp, (rows, columns), places = self.nlp, self.nlp.jacobian_pattern, self.pattern.places
        weights = np.zeros(self.m + 1)
        weights[0] = 1.0
        a, b = nlp.hessian_pattern
        curvatures = np.bincount(a, (a == b) * np.abs(_finite(nlp.hessian(z, weights))), self.n)
        self.scales[:] = _excess(_typical_sizes(nlp, z, values, jacobian, curvatures))
        sizes = np.where(nlp.bounds[0] < nlp.bounds[1], self.scales, 0.0)
        slopes, changes = np.zeros(self.m + 1), np.abs(jacobian) * sizes[columns]
        np.maximum.at(slopes, rows, changes)
        # A slope may be small by chance, or as one of many. So all of a row must be, to be raised.
        extents = np.append(curvatures @ sizes**2, _violations(nlp, values))
        extents += np.bincount(rows, changes, self.m + 1)
        self.row_scales[:] = 1 / _excess(np.maximum(slopes, np.minimum(extents, LEAST)))
        count, self._height = len(rows), max(slopes[0], min(extents[0], LEAST)) * self.row_scales[0] or 1.0
        self.entry_scales[:count] = self.row_scales[rows] * sizes[columns]
        self.entry_scales[count:] = sizes[places[0, count:]] * sizes[places[1, count:]]

    def _warm_start(self, u: Floats, bounds: Floats, jacobian: Floats, duals: Floats) -> Floats:
        """Set y, and a μ that suits the errors at u. Return the gaps at which z is then μ/gap."""
        n, m, (rows, columns) = self.n, self.m, self.nlp.jacobian_pattern
        y = self.point[Y, :m] = duals * self.row_scales[0] / self.row_scales[1:]
        terms = jacobian * self.entry_scales[: len(rows)] * np.append(1.0, y)[rows]
        slopes = np.append(np.bincount(columns, terms, n), -y)
        error = np.abs(u - np.clip(u - slopes, *bounds)).max()
        self.ip.is_warm, self.ip.mu = 1, min(max(error * error, WARM_MU), self.ip.mu)
        root = math.sqrt(self.ip.mu)
        return np.minimum(self.ip.mu / np.maximum([slopes, -slopes], root), PUSH)


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _violations(nlp: NonlinearProgram, values: Floats) -> Floats:
    return np.abs(values[1:] - np.clip(values[1:], *nlp.limits))


def _excess(sizes: Floats) -> Floats:
    """Return the power of two by which each size lies beyond the usual range. Zero has none."""
    sizes = np.where(sizes > 0, sizes, 1.0)
    return np.exp2(np.rint(np.log2(sizes / np.clip(sizes, LEAST, MOST))))


def _typical_sizes(
    nlp: NonlinearProgram, z: Floats, values: Floats, jacobian: Floats, curvatures: Floats
) -> Floats:
    """Return a magnitude for each variable. One that is small by chance gets that of its kind."""
    (rows, columns), magnitudes, widths = nlp.jacobian_pattern, np.abs(z), nlp.bounds[1] - nlp.bounds[0]
    reaches = np.bincount(rows, np.abs(jacobian), len(values))[1:]
    slopes = np.bincount(columns, (rows == 0) * np.abs(jacobian), len(z))
    usual = max(_median(magnitudes[: nlp.n]), _median(_violations(nlp, values) / reaches))
    usual = usual or _median(slopes / curvatures)  # The length of a Newton step.
    usual = usual or _median(np.abs(values[1:] - nlp.limits).min(axis=0) / reaches)
    sizes = np.maximum(magnitudes, usual or _median(widths) or 1.0)
    for part in nlp.parts:
        sizes[part] = np.maximum(magnitudes[part], _median(magnitudes[part]) or sizes[part])
    return np.minimum(sizes, widths)


def _median(values: Floats) -> float:
    """Return the median of those that are positive and finite, or 0."""
    kept = values[(values > 0) & (values < math.inf)]
    return float(np.partition(kept, len(kept) // 2)[len(kept) // 2]) if len(kept) else 0.0


def _within(u: Floats, bounds: Floats, pushes: Floats | float) -> Floats:
    """Return u, pushed within its bounds as in section 3.6."""
    depths = pushes * np.minimum(np.maximum(np.abs(_finite(bounds)), 1.0), bounds[1] - bounds[0])
    return np.clip(u, bounds[0] + depths[0], bounds[1] - depths[1])
