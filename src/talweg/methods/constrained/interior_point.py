"""A primal-dual interior-point method with a filter line search, for large sparse problems.

Each finite limit of a constraint or variable is a component c(x) ≥ 0 or c(x) = 0, with a multiplier
z. An inequality has a slack s > 0, and z > 0. For a decreasing barrier parameter μ, Newton's method
is applied to the perturbed KKT conditions

    ∇f - A'z = 0,    c - s = 0,    s z = μ,

where A is the Jacobian of c. The update of μ and the filter follow Wächter and Biegler (2006). With
the dual regularisation δc, eliminating ds and dz leaves a positive definite system even if
constraints are redundant. With W = 1/(δc + s/z) and r = c - μ/z, where equalities have neither
quotient, it is

    (H + δw I + A'WA) dx = -(∇f - A'(z - W r)),    dz = -W (r + A dx).

H is the Hessian of the Lagrangian, and δw the inertia correction. All constants assume that the
variables, constraints and objective are scaled to 1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from talweg.methods.run import Run
from talweg.methods.sparse_systems import Inverse, SparseSystems
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.constraints.sides import Sides
from talweg.problem.evaluator import Evaluator
from talweg.problem.sparse.derivatives import Hessian, Jacobian

MIN_BARRIER = 1e-20
MIN_DELTA_C, MAX_DELTA_C = 1e-11, 1e-8
"""The range of the dual regularisation δc."""
LAST_SOFT_BARRIER = 1e-7
"""The barrier parameter at which soft constraints become exact ones."""
MIN_DELTA_W = 1e-13
"""The least δw, which is always added for directions without curvature."""
SIGNIFICANT = 1e-8
"""A curvature, a multiplier or a step that is clearly above rounding."""
KKT_TOLERANCE = 1e-9
"""A KKT error at which the barrier parameter may always decrease."""
HUGE = 1e12
MAX_STEPS = 300
MAX_SETBACKS = 30


class PrimalDualPoint(Protocol):
    """The point of a run, with the values and the multipliers of the constraints there."""

    run: Run
    evaluator: Evaluator
    constraints: Constraints
    values: Floats
    multipliers: Floats

    @property
    def sizes(self) -> Floats:
        """The typical magnitude of each variable."""

    @property
    def leverage(self) -> float:
        """The objective's first-order change over those scales."""


class PrimalDualStep(NamedTuple):
    x: Floats
    slacks: Floats
    duals: Floats


class InteriorPoint:
    """The iteration from a start within the bounds.

    `move(x, multipliers)` accepts an iterate and returns it. `margins` is c, `duals` is z, and
    `height` is the scale of the objective. The slack of a constraint starts at √μ or more.

    With `is_soft`, δc = μ at first, which turns the constraints into a quadratic penalty that grows
    as μ decreases. That is slower, but copes with a start where their linearisation misleads.
    """

    has_negative_curvature = False
    """Whether the last step met negative curvature."""
    has_outgrown = False
    """Whether the run was abandoned because x has grown far beyond its typical magnitudes."""

    def __init__(
        self,
        start: PrimalDualPoint,
        move: Callable[[Floats, Floats], PrimalDualPoint],
        derivatives: tuple[Jacobian, Hessian],
        barrier: float,
        is_soft: bool,
    ) -> None:
        self.point, self.move, (self.jacobian, self.hessian) = start, move, derivatives
        self.run, self.sizes, box = start.run, start.sizes, start.evaluator.function.box
        self._differentiate()
        self.systems = SparseSystems(self.J, self.H)
        self.sides = sides = Sides(start.constraints, box, abs(self.J) @ self.sizes, self.sizes)
        gradient, curvatures = self.run.gradient * self.sizes, self.H.diagonal() * self.sizes**2
        self.height = float(max(np.abs(gradient).max(), np.abs(curvatures).mean())) or 1.0
        self.margins, k = sides.margins(start.values, self.run.x), sides.inequalities
        self.slacks = np.maximum(self.margins[:k], math.sqrt(barrier) * ~sides.is_bound[:k])
        self.duals = sides.duals(start.multipliers / self.height)
        self.duals[:k] = barrier / self.slacks
        self.barrier, self.is_soft, self.delta_c = barrier, is_soft, MIN_DELTA_C
        self.min_delta_w, self.last_delta_w, self.length = barrier, 0.0, math.inf
        self.filter: list[tuple[float, float]] = []
        self.max_violation = 10 * max(1.0, np.abs(_residuals(self.margins, self.slacks)).sum())

    def solve(self) -> bool:
        """Take steps, and return whether they have converged."""
        setbacks, earlier = 0, math.inf
        for _ in range(MAX_STEPS * (1 + 2 * self.is_soft)):
            extent = max(float(np.abs(self.run.x / self.sizes).max()), SIGNIFICANT)
            is_solved, self.has_outgrown = self._lower_barrier(extent), extent > 1e4
            if self.has_outgrown or (step := self._newton_step()) is None:
                return False
            self.length = float(np.abs(step.x / self.sizes).max()) / extent
            if is_solved and not 1e-12 < self.length < 0.9 * earlier:
                self._fix_active_set()
                return True
            earlier = self.length if is_solved else math.inf
            t = self._filter_line_search(step)
            is_setback = t < 1e-3 or self.last_delta_w * self.has_negative_curvature > 1e6
            setbacks = setbacks + 1 if is_setback else max(setbacks - 1, 0)
            if not t or setbacks > MAX_SETBACKS or (np.abs(self.duals) > HUGE).any():
                return False
            self._differentiate()
        return False

    def is_second_order_sufficient(self) -> bool:
        """Whether the steps have ended where the reduced Hessian is positive definite."""
        sides, is_active = self.sides, self.duals > SIGNIFICANT
        is_active[sides.inequalities :] = True
        if self.length > SIGNIFICANT:
            return False
        # A larger penalty on the active constraints would hide the curvature in its rounding.
        return self._factor(is_active * SIGNIFICANT / (10 * EPS), -SIGNIFICANT) is not None

    @property
    def _dual_regularisation(self) -> Floats:
        """The δc of each component. Bounds have none."""
        return np.where(self.sides.is_bound, 0.0, self.barrier if self.is_soft else self.delta_c)

    def _regularised_margins(self) -> Floats:
        """Return c, or c + δc z while the constraints are soft."""
        if self.is_soft:
            return self.margins + self._dual_regularisation * self.duals
        return self.margins.copy()

    def _differentiate(self) -> None:
        x = self.run.x.copy()
        self.J, self.H = self.jacobian(x), self.hessian(x, self.point.multipliers)

    def _lagrangian_gradient(self, duals: Floats) -> Floats:
        """Return ∇f - A'z for z = `duals`."""
        rows, bounds = self.sides.weighted_gradient(duals)
        gradient = self.run.gradient / self.height - self.J.T @ rows - bounds
        return np.where(self.sides.is_free, gradient, 0.0)

    def _lower_barrier(self, extent: float) -> bool:
        """Decrease μ while the barrier problem counts as solved. Return whether the last one is."""
        k = self.sides.inequalities
        dual_scale = max(1.0, float(np.abs(self.duals).sum()) / max(len(self.duals), 1))
        gradient = self._lagrangian_gradient(self.duals) * self.sizes
        residuals = _residuals(self._regularised_margins(), self.slacks)
        dual_error = np.abs(gradient).max() / dual_scale
        error = max(dual_error, np.abs(residuals).max(initial=0.0) / max(extent, 1.0))
        sz = (self.slacks * self.duals[:k]).max(initial=0.0)  # Complementarity.
        least = MIN_BARRIER * min(extent, 1.0) ** 2
        # The duality gap is about μ for each inequality, and must end below the rounding of f.
        least = min(max(EPS * abs(self.run.value) / self.height / (k + 1), 1e-8 * least), least)
        while error <= max(10 * self.barrier, KKT_TOLERANCE) and sz <= 11 * self.barrier:
            if self.barrier <= 2 * least:
                return self.min_delta_w == MIN_DELTA_W
            self.barrier = max(self.barrier * min(max(self.barrier**0.5, 0.01), 0.2), least)
            self.filter.clear()
            if self.is_soft:
                self.is_soft = self.barrier > LAST_SOFT_BARRIER
                break
        return False

    def _newton_step(self) -> PrimalDualStep | None:
        """Return the primal-dual step, with δw increased until the system is positive definite."""
        sides, k, s, z = self.sides, self.sides.inequalities, self.slacks, self.duals
        inverse_weights, r = self._dual_regularisation, self._regularised_margins()
        delta_w, last = self.min_delta_w, self.last_delta_w
        inverse_weights[:k] += s / z[:k]
        r[:k] -= self.barrier / z[:k]
        while (inverse := self._factor(1 / inverse_weights, delta_w)) is None:
            delta_w = max(8 * delta_w, last / 3) if last else 100 * delta_w
            if delta_w > HUGE:
                return None
        self.has_negative_curvature = delta_w > max(self.min_delta_w, 50 * EPS / self.delta_c)
        if delta_w > self.min_delta_w:
            self.last_delta_w = delta_w
            if not self.has_negative_curvature:
                # The rounding of A'WA has hidden a small positive curvature.
                self.delta_c, self.last_delta_w = min(10 * self.delta_c, MAX_DELTA_C), 0.0
        dx = inverse(-self._lagrangian_gradient(z - r / inverse_weights)) * sides.is_free
        dz = -(r + sides.changes(self.J @ dx, dx)) / inverse_weights
        ds = (self.barrier - s * (z[:k] + dz[:k])) / z[:k]
        return (
            PrimalDualStep(dx, ds, dz) if np.isfinite(dz).all() and np.isfinite(dx).all() else None
        )

    def _factor(self, weights: Floats, delta_w: float) -> Inverse | None:
        """Factorise H + δw I + A'WA, where W is the diagonal of `weights`."""
        if (budget := self.point.evaluator.budget) is not None:
            budget.check(1)
        if not self.systems.suits(self.J, self.H):
            self.systems = SparseSystems(self.J, self.H)
        rows, bounds = self.sides.weighted_curvature(weights)
        diagonal = np.where(self.sides.is_free, bounds + delta_w / self.sizes**2, 1e300)
        return self.systems.factor(self.J, rows, diagonal, self.H / self.height)

    def _filter_line_search(self, step: PrimalDualStep) -> float:
        """Backtrack until the filter accepts a point, move there, and return the step size or 0."""
        point, sides, k, z = self.point, self.sides, self.sides.inequalities, self.duals
        now = self._filter_entry(self.run.value, self.margins, self.slacks)
        rounding = 100 * EPS * (point.leverage + abs(self.run.value)) / self.height
        t = t_max = _fraction_to_boundary(self.slacks, step.slacks)
        while True:
            x, slacks = sides.inside(self.run.x + t * step.x), self.slacks + t * step.slacks
            margins = sides.margins(point.constraints.values(x), x)
            violation, merit = self._filter_entry(point.evaluator.value(x), margins, slacks)
            is_acceptable = self.length < 10 * SIGNIFICANT or all(
                merit <= old_merit + rounding
                or violation < (1 - 1e-5 * t) * old_violation - EPS * len(margins)
                for old_violation, old_merit in (now, *self.filter)
            )
            is_in_range = math.isfinite(merit) and violation < max(self.max_violation, now[0])
            if is_acceptable and is_in_range:
                break
            if (t := t / 2) * self.length < 1e-14:
                return 0.0
        if merit > now[1] + rounding:
            self.filter.append(now)
        factor = 0.1 if t == t_max else t_max / t / 2  # A shortened step calls for more δw.
        self.min_delta_w = max(self.min_delta_w * factor, MIN_DELTA_W)
        z[:k] += _fraction_to_boundary(z[:k], step.duals[:k]) * step.duals[:k]
        if self.is_soft:
            z[k:] = -margins[k:] / self._dual_regularisation[k:]
        else:
            z[k:] += t * step.duals[k:]
        self.margins, self.slacks = margins, slacks
        self.point = self.move(x, self.height * sides.weighted_gradient(z)[0])
        return t

    def _filter_entry(self, value: float, margins: Floats, slacks: Floats) -> tuple[float, float]:
        """Return the constraint violation and the barrier objective, with any quadratic penalty."""
        merit = value / self.height - self.barrier * float(np.log(slacks).sum())
        residuals = _residuals(margins, slacks)
        if self.is_soft:
            return 0.0, merit + float(np.sum(residuals * residuals)) / (2 * self.barrier)
        return float(np.abs(residuals).sum()), merit

    def _fix_active_set(self) -> None:
        """Put variables on their active bounds, and zero the multipliers of inactive limits."""
        sides, z = self.sides, self.duals
        z[np.flatnonzero(z[: sides.inequalities] < self.slacks)] = 0.0
        x = sides.snap_to_active(self.run.x, z)
        if not np.isfinite(self.point.evaluator.value(x)):  # As x log x is at zero.
            x = self.run.x.copy()
        self.point = self.move(x, self.height * sides.weighted_gradient(z)[0])


def _fraction_to_boundary(positive: Floats, step: Floats) -> float:
    """Return the largest t ≤ 1 with `positive + t*step ≥ (1 - τ)*positive`, for τ = 0.999."""
    return 1 / max(1.0, float((-step / positive).max(initial=0.0)) / 0.999)


def _residuals(margins: Floats, slacks: Floats) -> Floats:
    return np.concatenate([margins[: len(slacks)] - slacks, margins[len(slacks) :]])
