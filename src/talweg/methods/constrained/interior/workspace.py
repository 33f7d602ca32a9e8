"""The memory of the interior-point method for one program, its scaling and its first point."""

import math
from ctypes import addressof
from typing import NamedTuple

import numpy as np

from talweg.methods.constrained.interior import state
from talweg.methods.constrained.interior.scaling import LEAST, MOST, finite, scaling_at
from talweg.methods.constrained.interior.state import BOUND, GAP, ROW_SCALE, SCALE, U, Y, Z
from talweg.methods.ldl.analysis import Analysis, analyse
from talweg.methods.ldl.multifrontal import THRESHOLD, Factorisation
from talweg.native.kernel import Floats, Integers
from talweg.problem.nlp.program import NonlinearProgram, address_of_evaluate

FIRST_MU, PUSH = 0.1, 0.01
"""μ₀, and κ₁ = κ₂: how far the start is moved within its bounds."""
LEEWAY, CAUTIOUS_LEEWAY = 1e4, 10.0
"""θmax: by how much the violation may grow beyond that of the start."""
LAST_MU, LAST_GAP = 1e-14, 1e-12
"""A bound's gap ends at μ/z, or without a multiplier at √μ. The duality gap is μ for each bound,
and ends below this fraction of the objective's change over the sizes of the variables."""
WARM_MU = 1e-9
"""The least μ of a warm start. Below it, a change in the active set would take many steps."""


class Start(NamedTuple):
    """How a run begins. With the multipliers y as `duals` it is warm, and μ is at most `mu`.

    A run that `is_cautious` starts further from its bounds, and lets the violation grow less: an
    objective that is unbounded off the constraints can lure the usual one far away.
    """

    duals: Floats | None = None
    mu: float = FIRST_MU
    is_cautious: bool = False
    seeks_feasibility: bool = False
    keeps_scales: bool = False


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

    typical_sizes: Floats
    _height = 0.0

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
            *(
                address_of_evaluate(),
                addressof(nlp.calls),
                self.factorisation.address,
                nlp.is_lifted,
            ),
            max_multiplier=state.FIRST_MAX_MULTIPLIER,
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

    def has_outgrown_scales(self) -> bool:
        """Whether x or the objective's slopes have moved so far that the tolerances mean little."""
        ip, (rows, columns) = self.ip, self.nlp.hessian_pattern
        sizes, slopes = (
            np.abs(self.point[U, : self.n]),
            np.abs(self.vectors[state.GRADIENT, : self.n]),
        )
        curvatures = np.abs(self.entries[ip.hessian_start : ip.diagonal_start][rows == columns])
        return bool(
            sizes.max() > MOST**3 or 0 < slopes.sum() + curvatures.sum() < LEAST**2 * ip.unit
        )

    def prepare(self, z: Floats, start: Start) -> bool:
        """Scale the program at z and make a first point near it. Return whether that is defined."""
        n, m, V, nlp = self.n, self.m, self.vectors, self.nlp
        self.ip, self.factorisation.pivoting.threshold = self._blank_record(), THRESHOLD
        ip, z, P = self.ip, np.clip(z, *nlp.bounds), self.point
        ip.mu, ip.seeks_feasibility, self.entries[:] = start.mu, start.seeks_feasibility, 0.0
        ip.leeway = CAUTIOUS_LEEWAY if start.is_cautious else LEEWAY
        values, jacobian = nlp.values(z), finite(nlp.jacobian(z))
        if not (start.keeps_scales and self._height):
            scaling = scaling_at(nlp, z, finite(values), jacobian)
            self.scales[:], self.row_scales[:], self.typical_sizes, self._height = scaling
        self._scale_entries()
        height = self._height
        bounds = V[BOUND : BOUND + 2, : n + m]
        bounds[:, :n], bounds[:, n:] = nlp.bounds / self.scales, nlp.limits * self.row_scales[1:]
        V[BOUND + 1, n + m :] = math.inf
        u, gaps, multipliers = P[U, : n + m], P[GAP : GAP + 2, : n + m], P[Z : Z + 2, : n + m]
        u[:n], u[n:], P[Y] = z / self.scales, values[1:] * self.row_scales[1:], 0.0
        # Where a linear program starts does not matter, and a central point saves many steps.
        is_central = start.is_cautious or not len(nlp.hessian_pattern.rows)
        if start.duals is not None:
            pushes = self._warm_start(u, bounds, jacobian, start.duals)
        else:
            pushes = np.full((2, n + m), math.sqrt(PUSH) if is_central else PUSH)
        pushed = _within(u[:n], bounds[:, :n], pushes[:, :n])
        if start.duals is None and (pushed != u[:n]).any():
            values = nlp.values(pushed * self.scales)
            u[n:] = values[1:] * self.row_scales[1:]
        u[:] = _within(u, bounds, pushes)
        gaps[:] = np.where(bounds[0] < bounds[1], np.abs(u - bounds), math.inf)
        if start.duals is None and is_central:
            ip.mu = max(ip.mu, height / n)
        multipliers[:] = gaps < math.inf if start.duals is None and not is_central else ip.mu / gaps
        ip.unit = min(height / n, 1.0)
        last_mu = min(LAST_MU, LAST_GAP * height / max(np.count_nonzero(multipliers), 1))
        ip.least_mu = max(last_mu, nlp.accuracy**2)
        return bool(np.isfinite(values).all())

    def _scale_entries(self) -> None:
        """Set the factor of each entry of the derivatives, which is zero for a fixed variable."""
        (rows, columns), places = self.nlp.jacobian_pattern, self.pattern.places
        sizes, count = np.where(np.less(*self.nlp.bounds), self.scales, 0.0), len(rows)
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


def _within(u: Floats, bounds: Floats, pushes: Floats) -> Floats:
    """Return u, pushed within its bounds as in section 3.6."""
    depths = pushes * np.minimum(np.maximum(np.abs(finite(bounds)), 1.0), bounds[1] - bounds[0])
    return np.clip(u, bounds[0] + depths[0], bounds[1] - depths[1])
