"""The KKT and second-order conditions where the interior-point method has ended.

They are tested with the method's own sparse matrices, in its scaled units, and in all directions:

1. The KKT error is small, and central differences confirm the Jacobian.
2. The inertia shows no negative curvature in the null space of the strongly active constraints.
3. Along the flattest such direction, where the Hessian decides nothing, the Lagrangian does not
   fall at feasible points. It would at an inflection, or on the way to an unattained infimum.

Where several directions are flat, the flattest may hide an inflection in another. That has negative
curvature to one side, which `bent_neighbours` looks for. It may also hide an asymptote, to which
the Newton step points.

Once a variable has run off, far beyond its first size, the tolerances are met on an asymptote too.
Then a minimum needs clear curvature, or else the evidence of a profile.
"""

import numpy as np

from talweg.methods.constrained.interior.scaling import MOST, finite
from talweg.methods.constrained.interior.state import BOUND, GAP, ROUNDING, U, Y, Z
from talweg.methods.constrained.interior.workspace import Workspace
from talweg.methods.ldl.multifrontal import factorise, solve
from talweg.native.kernel import Floats
from talweg.verdict.iterate import FEASIBLE
from talweg.verdict.thresholds import GROWTH, SIGNIFICANT, VISIBLE

KKT_TOLERANCE = 1e-8
"""Of the scaled problem, as in Ipopt. Runs usually end near rounding."""
FLAT = 1e-8
"""A scaled curvature below this is left to the probes, whatever its sign."""
STRONG = 100.0
"""A bound is strongly active if its multiplier exceeds its gap by this factor."""
DIFFERENCE_STEP = 1e-7
"""Relative. Near √ε, so that both rounding and curvature are small beside the linear change."""
PROBES = 1e-3, 0.03, 0.9
"""Relative lengths at which a cubic term, a higher one and an asymptote stand clear of rounding."""
_FAR_PROBES = GROWTH ** np.arange(1, 5)
"""Relative lengths along a level direction, which show slopes far below `KKT_TOLERANCE`."""
_PROJECTIONS = 4
"""Newton corrections back onto the active constraints. Few, as all reuse one factorisation."""
_HELD = 1e30  # The curvature that stands for an active bound.
_DELTA_C = 1e-12  # For active constraints that are dependent.


def _random_steps(n: int) -> Floats:
    """Return numbers of either sign, with magnitudes between a half and one."""
    offsets = np.random.default_rng(0).random(n) - 0.5
    return offsets + np.copysign(0.5, offsets)


class Examiner:
    """Tests the point of a workspace whose run has converged. That overwrites its factors.

    `first_sizes` are the typical sizes of the variables where the search began, unscaled.
    """

    lower: Floats | None = None
    """A lower point that the tests have found, unscaled."""
    flat: Floats | None = None
    """A direction in which the minimum is not unique, unscaled."""
    diverging: int | None = None
    """A variable that has run off, and that no clear curvature holds. It needs a profile."""
    _is_singular = False

    def __init__(self, workspace: Workspace, first_sizes: Floats) -> None:
        self.first_sizes = first_sizes / workspace.scales
        self.workspace, self.nlp, self.ip = workspace, workspace.nlp, workspace.ip
        self.n, self.m = n, m = workspace.n, workspace.m
        P, self.bounds = workspace.point, workspace.vectors[BOUND : BOUND + 2, : n + m]
        self.x, self.y = np.clip(P[U, :n], *self.bounds[:, :n]), P[Y, :m]
        self.gaps, self.z = P[GAP : GAP + 2, : n + m], P[Z : Z + 2, : n + m]
        self.is_fixed = self.bounds[0] == self.bounds[1]
        self.is_at = self.z > STRONG * self.ip.unit * self.gaps
        self.is_active = self.is_at.any(axis=0) | self.is_fixed
        self.rows, self.columns = self.nlp.jacobian_pattern
        self.jacobian = workspace.entries[: len(self.rows)]
        self.sizes = np.maximum(
            np.abs(self.x), np.where(self.is_fixed[:n], 1.0, workspace.typical_sizes)
        )
        self.values = self._values(self.x)
        self.terms = self._reaches(np.abs(self.x)) + np.abs(self.values)
        self.spans = self._reaches(self.sizes)

    def _values(self, x: Floats) -> Floats:
        return self.nlp.values(x * self.workspace.scales) * self.workspace.row_scales

    def _reaches(self, sizes: Floats) -> Floats:
        terms = np.abs(self.jacobian) * sizes[self.columns]
        return np.bincount(self.rows, terms, self.m + 1).astype(float)

    def tolerances(self) -> Floats:
        """Return the violation that each row is allowed, scaled. Its terms may all vanish."""
        return (FEASIBLE * self.terms + 1e3 * ROUNDING * self.spans)[1:]

    def _is_feasible(self, values: Floats, tolerances: Floats) -> bool:
        limits = self.bounds[:, self.n :]
        return bool(
            (np.maximum(limits[0] - values[1:], values[1:] - limits[1]) <= tolerances).all()
        )

    @property
    def noise(self) -> float:
        """The error in the Lagrangian: its rounding, and the duality gap that is left."""
        gap = np.sum(np.where(self.z > 0, self.gaps + self.ip.shift, 0.0) * self.z)
        return float(
            VISIBLE * ROUNDING * np.linalg.norm(np.append(1.0, self.y) * self.terms) + 2 * gap
        )

    @property
    def variables(self) -> Floats:
        return self.x * self.workspace.scales

    def is_minimum(self) -> bool:
        """Apply the tests. At a minimum, `x` moves onto its active bounds if that is feasible."""
        ip = self.ip
        error = max(ip.primal_error, max(ip.dual_error, ip.mu) / ip.unit)
        if not (error <= KKT_TOLERANCE and self._is_smooth()):
            return False
        self._take_hessian(self.x)
        # The barrier's own curvature keeps the probes within the bounds.
        sigma = (self.z / self.gaps).sum(axis=0)
        # A linear program has no inflection or asymptote, and the probes only show a level face.
        is_linear = not len(self.nlp.hessian_pattern.rows)
        self.diverging = None if is_linear else self._diverging_variable(sigma)
        self._factorise(sigma, ip.delta_w)
        rises = self._rises_along_flat_directions()
        if not (rises or (is_linear and self.lower is None)) or self._is_stepped():
            return False
        if not (self._is_complementary() and (self._is_convex() or is_linear)):
            return False
        self._snap()
        return self._is_feasible(self.values, self.tolerances())

    def _is_complementary(self) -> bool:
        """Whether no slack row balances the gradient, as a steep one can with a tiny multiplier."""
        slacks = np.where(self.is_active[self.n :], 0.0, finite(self.gaps[:, self.n :].min(axis=0)))
        allowed = FEASIBLE * self.terms[0] + KKT_TOLERANCE * self.ip.unit
        return bool((np.abs(self.y) * slacks <= allowed).all())

    def _rises_along_flat_directions(self) -> bool:
        direction = self._flattest_direction()
        if direction is not None and not self._rises_along(direction):
            return False
        if (flat := self.flat) is not None and (direction := self._newton_direction()) is not None:
            if not self._rises_along(direction):
                return False
            self.flat = flat
        return True

    def _diverging_variable(self, sigma: Floats) -> int | None:
        growth = np.abs(self.x) / self.first_sizes * ~self.is_active[: self.n]
        growth[self.nlp.n :] = 0.0
        is_far = growth > MOST
        is_held = not is_far.any() or (self._factorise(sigma, 0.0) and self._is_curved(is_far))
        return None if is_held else int(growth.argmax())

    def _is_curved(self, is_far: Floats) -> bool:
        """Whether the Lagrangian is a clear parabola where the `is_far` variables move most freely.

        The Hessian must show it, since values also rise on leaving a curved valley. So must the
        values, since regularisation and rounding lend the Hessian a curvature of their own.
        """
        forces = np.where(is_far, 1 / self.x, 0.0)
        response = self._solve(forces, 0.0)
        length = np.abs(response / self.sizes).max()
        if length <= ROUNDING:  # The constraints fix them.
            return True
        step = response * (PROBES[0] / length)
        predicted = (PROBES[0] / length) ** 2 * (forces @ response) / 2
        rises = np.array([self._probe(sign * step)[1] for sign in (1, -1)])
        return bool(predicted > self.noise and not (rises <= predicted / 2).any())

    def _is_stepped(self) -> bool:
        """Whether the objective has no derivative anywhere, and yet is not constant."""
        if self.ip.jacobian_start:
            return False
        far = np.clip(self.x + self.sizes * _random_steps(self.n), *self.bounds[:, : self.n])
        return bool(self._values(far)[0] != self.values[0])

    def bent_neighbours(self) -> list[Floats]:
        """Return points beside a degenerate minimum that have negative curvature, unscaled.

        They prove nothing, since a curved valley has them too. A run from there decides.
        """
        # New scales hide that the curvature has vanished along with the slopes.
        has_shrunk = (MOST * self.sizes < self.first_sizes)[: self.nlp.n].any()
        if not (len(self.nlp.hessian_pattern.rows) and (self._is_singular or has_shrunk)):
            return []
        step = PROBES[1] * np.maximum(self.sizes, self.first_sizes) * _random_steps(self.n)
        step = np.clip(step, *(self.gaps[:, : self.n].min(axis=0) * [[-0.5], [0.5]]))
        step[self.is_active[: self.n]], bent = 0.0, []
        for x in (self.x + step, self.x - step):
            self._take_hessian(x)
            if not self._is_convex():
                bent.append(x * self.workspace.scales)
        return bent

    def _take_hessian(self, x: Floats) -> None:
        ip, workspace = self.ip, self.workspace
        weights = np.append(1.0, self.y) * workspace.row_scales
        hessian = self.nlp.hessian(x * workspace.scales, weights)
        hessian = finite(hessian * workspace.entry_scales[ip.hessian_start :])
        workspace.entries[ip.hessian_start : ip.diagonal_start] = hessian

    def _is_convex(self) -> bool:
        """Whether the Hessian has no negative curvature along the strongly active constraints."""
        # At a weakly active bound, the barrier's curvature is no larger than the function's own.
        sigma = (self.z / self.gaps).sum(axis=0) / STRONG
        return self._factorise(np.where(self.is_active, _HELD, sigma), FLAT * self.ip.unit)

    def _rises_along(self, direction: Floats) -> bool:
        """Whether the Lagrangian rises to both sides, or is level to both."""
        noise = self.noise
        for length in PROBES:
            ends = [self._probe(sign * length * direction) for sign in (1, -1)]
            rises = np.array([rise for _, rise in ends])
            if (rises < -noise).any():
                self.lower = ends[np.nanargmin(rises)][0] * self.workspace.scales
                return False
            if not (rises <= noise).any():
                return True
            if length == PROBES[1] and not (rises > noise).any():
                self.flat = direction * self.workspace.scales
        if any(self._falls_far_out(sign * direction) for sign in np.array([1, -1])[rises <= noise]):
            return False
        is_asymptote = (rises > SIGNIFICANT * noise).any() or self._rises_inward(direction)
        is_plateau = self.ip.jacobian_start > 0 and not self.spans[0]  # As where all underflows.
        return not (is_asymptote or is_plateau)

    def _falls_far_out(self, direction: Floats) -> bool:
        """Whether a direction that seems level has a slope below the tolerance. Sets `lower`."""
        terms = np.append(1.0, self.y) * self._reaches(np.abs(direction))
        for length in _FAR_PROBES:
            x, rise = self._probe(length * direction)
            noise = self.noise + length * VISIBLE * ROUNDING * np.linalg.norm(terms)
            if rise < -noise:
                self.lower = x * self.workspace.scales
            if not abs(rise) <= noise:
                break
        return self.lower is not None

    def _rises_inward(self, direction: Floats) -> bool:
        """Whether a level direction rises where the variable that has grown most along it began."""
        i = np.argmax(np.abs(direction) / self.first_sizes)
        if not (1 - PROBES[-1]) * abs(self.x[i]) > self.first_sizes[i]:
            return False
        inward = np.copysign(self.first_sizes[i], self.x[i]) - self.x[i]
        return self._probe(inward / direction[i] * direction)[1] > SIGNIFICANT * self.noise

    def is_pulled_up(self) -> Floats:
        """Return for each variable, even a fixed one, whether the Lagrangian falls as it rises."""
        weights = np.append(1.0, self.y) * self.workspace.row_scales
        terms = self.nlp.jacobian(self.variables) * weights[self.rows]
        slopes, sizes = (np.bincount(self.columns, a, self.n) for a in (terms, np.abs(terms)))
        return slopes < -KKT_TOLERANCE * (sizes + self.ip.unit / self.workspace.scales)

    def multipliers(self) -> Floats:
        """Return the rate at which the minimum rises with each constraint's limit, unscaled.

        An equation that holds one variable on its bound shares a multiplier with it, and gets both.
        """
        n, counts = self.n, np.bincount(self.rows, self.jacobian != 0, self.m + 1)
        is_single = np.append(False, self.is_fixed[n:]) & (counts == 1)
        is_own = is_single[self.rows] & (self.jacobian != 0)
        columns, y = self.columns[is_own], self.y.copy()
        shares = np.bincount(columns, minlength=n)[columns] * self.jacobian[is_own]
        y[self.rows[is_own] - 1] -= (self.z[0] - self.z[1])[columns] / shares
        scales = self.workspace.row_scales
        is_binding = self.is_fixed[n:] | (self.z > self.ip.unit * self.gaps)[:, n:].any(axis=0)
        return -y * is_binding * scales[1:] / scales[0]

    def _is_smooth(self) -> bool:
        """Whether differences confirm the Jacobian, as they do not at a ridge or a jump."""
        v = DIFFERENCE_STEP * self.sizes * _random_steps(self.n)
        v[self.is_fixed[: self.n] | (self.gaps[:, : self.n].min(axis=0) < 1e4 * np.abs(v))] = 0.0
        change = np.bincount(self.rows, self.jacobian * v[self.columns], self.m + 1)
        reach = np.maximum(self._reaches(np.abs(v)), DIFFERENCE_STEP * self.sizes.min())
        allowed = 1e-3 * reach + VISIBLE * ROUNDING * self.terms
        ahead, behind = (self._values(self.x + sign * v) - self.values for sign in (1, -1))
        matters = np.append(True, self.is_active[self.n :])
        # A function that bends the Lagrangian upwards, however sharply, hides no descent.
        bend = (ahead + behind) * np.sign(np.append(1.0, self.y))
        misfit = np.abs(ahead - behind - 2 * change) - np.maximum(bend, 0.0) / 1e3
        is_right = (misfit <= allowed) & (bend >= -allowed)
        return bool(is_right[matters].all())

    def _factorise(self, sigma: Floats, delta_w: float) -> bool:
        """Factorise the KKT matrix for these curvatures. Return whether its inertia is right."""
        n, ip, workspace = self.n, self.ip, self.workspace
        curvatures = np.where(self.is_fixed, _HELD, np.maximum(sigma + delta_w, ip.mu * FLAT))
        diagonal = workspace.entries[ip.diagonal_start :]
        diagonal[:n], diagonal[n:] = curvatures[:n], -1 / curvatures[n:] - _DELTA_C
        factorise(workspace.factorisation.address, workspace.entries[ip.jacobian_start :])
        pivoting = workspace.factorisation.pivoting
        return pivoting.negatives == self.m and not pivoting.zeros

    def _solve(self, forces: Floats | float, gaps: Floats | float) -> Floats:
        right, solution = np.empty((2, self.n + self.m))
        right[: self.n], right[self.n :] = forces, gaps
        solve(self.workspace.factorisation.address, right, solution)
        return np.where(self.is_fixed[: self.n], 0.0, solution[: self.n])

    def _flattest_direction(self) -> Floats | None:
        """Return it by inverse iteration, at the size of the variables, unless all are steep."""
        v = np.asarray(np.random.default_rng(1).standard_normal(self.n))
        for _ in range(2):
            v = self._solve(v / np.abs(v).max(), 0.0)
            if not (growth := np.abs(v).max()) > 0:
                return None
        self._is_singular = bool(FLAT * growth * self.ip.unit > 1)
        # Along a steep direction, the quadratic term outweighs a cubic one.
        is_steep = SIGNIFICANT * PROBES[0] * growth * self.ip.unit < 1
        return None if is_steep else v / np.abs(v / self.sizes).max()

    def _newton_direction(self) -> Floats | None:
        """Return it at the size of the variables, if the step is long, as along an asymptote."""
        gradient = np.bincount(self.columns, self.jacobian * (self.rows == 0), self.n)
        step = self._solve(-gradient.astype(float), 0.0)
        length = np.abs(step / self.sizes).max()
        return step / length if length > PROBES[0] else None

    def _project(self, x: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Return a point near x whose active rows have these values, and all its values."""
        is_active = self.is_active[self.n :]
        for left in range(_PROJECTIONS, -1, -1):
            values = self._values(x := np.clip(x, *self.bounds[:, : self.n]))
            gaps = np.where(is_active, targets - values[1:], 0.0)
            is_met = (np.abs(gaps) <= ROUNDING * self.terms[1:]).all()
            if is_met or not (left and np.isfinite(gaps).all()):
                break
            x = x + np.where(self.is_active[: self.n], 0.0, self._solve(0.0, gaps))
        return x, values

    def _probe(self, step: Floats) -> tuple[Floats, float]:
        """Return a feasible point near x + step with the rise of the Lagrangian, or else NaN."""
        x, values = self._project(self.x + step, self.values[1:])
        # The barrier's damping gives inactive rows multipliers that can cancel a slow descent.
        multipliers = self.y * self.is_active[self.n :]
        rise = values[0] - self.values[0] + multipliers @ (values - self.values)[1:]
        # What is left of a violation changes the Lagrangian only in the second order.
        left = self.is_active[self.n :] @ np.abs(values - self.values)[1:]
        rise -= np.clip(rise, *(VISIBLE * left * np.abs(step).max() * np.array([-1, 1])))
        has_moved = np.abs(x - self.x).max() > np.abs(step).max() / 2
        tolerances = self.tolerances() + PROBES[0] ** 3 * self.spans[1:]
        return x, rise if has_moved and self._is_feasible(values, tolerances) else np.nan

    def _snap(self) -> None:
        edges = np.where(self.is_at[1], self.bounds[1], self.bounds[0])
        kept = np.append(self.nlp.radii, self.nlp.splits if self.nlp.has_ties else self.nlp.radii)
        edges[kept] = self.x[kept]
        n, start = self.n, np.where(self.is_active[: self.n], edges[: self.n], self.x)
        x, values = self._project(start, np.where(self.is_active[n:], edges[n:], 0.0))
        if self.nlp.is_lifted:  # A variable at a kink, as in a lasso, is to be exactly zero.
            is_zero = np.abs(x) <= VISIBLE * ROUNDING * self.sizes
            is_zero[self.nlp.n :] = False
            values = self._values(x := np.clip(np.where(is_zero, 0.0, x), *self.bounds[:, :n]))
        is_as_low = values[0] <= self.values[0] + self.noise
        if is_as_low and self._is_feasible(values, self.tolerances()):
            self.x, self.values = x, values
