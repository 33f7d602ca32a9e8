"""A primal-dual interior-point method, for many constraints with sparse derivatives.

The barrier's schedule and the filter follow Wächter and Biegler (2006). Each row gives way a little
to a change in its multiplier. That leaves a positive definite system in the variables alone, even
if constraints are redundant. All constants are for variables, rows and an objective of size 1.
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

LEAST_BARRIER = 1e-20
LEAST_GIVE, MOST_GIVE = 1e-11, 1e-8
"""How far a row gives way to a unit change in its multiplier."""
STIFF = 1e-7
"""The barrier at which rows that started soft cease to be."""
LEAST_SHIFT = 1e-13
"""What is always added to the curvature, for directions that have none."""
CLEAR = 1e-8
"""A curvature, a force or a step that is clearly more than rounding."""
SETTLED = 1e-9
"""An error in the conditions of optimality that need not be less for the barrier to fall."""
BOUNDLESS = 1e12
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
        """The scale of each variable."""

    @property
    def leverage(self) -> float:
        """The objective's first-order change over those scales."""


class Step(NamedTuple):
    x: Floats
    slacks: Floats
    forces: Floats


class InteriorPoint:
    """Steps from a point within its bounds, by `move(x, multipliers)`, which returns the next.

    Each side has a slack, which is its margin once it holds, and a force, which is its multiplier.
    Both are positive for an inequality, whose slack starts no lower than the root of the `barrier`.
    An equation has no slack.

    With `is_soft`, the rows start as springs that stiffen as the barrier falls. That is slower, but
    copes with a start at which their linear models mislead.
    """

    is_bent = False
    """Whether the last step met negative curvature."""
    has_outgrown = False
    """Whether the steps were given up because the variables have left their sizes behind."""

    def __init__(
        self,
        start: PrimalDualPoint,
        move: Callable[[Floats, Floats], PrimalDualPoint],
        derivatives: tuple[Jacobian, Hessian],
        barrier: float,
        is_soft: bool,
    ) -> None:
        self.here, self.move, (self.jacobian, self.hessian) = start, move, derivatives
        self.run, self.sizes, box = start.run, start.sizes, start.evaluator.function.box
        self._differentiate()
        self.systems = SparseSystems(self.J, self.H)
        self.sides = sides = Sides(start.constraints, box, abs(self.J) @ self.sizes, self.sizes)
        slopes, bends = self.run.gradient * self.sizes, self.H.diagonal() * self.sizes**2
        self.height = float(max(np.abs(slopes).max(), np.abs(bends).mean())) or 1.0
        self.margins, k = sides.margins(start.values, self.run.x), sides.inequalities
        self.slacks = np.maximum(self.margins[:k], math.sqrt(barrier) * ~sides.is_bound[:k])
        self.forces = sides.forces(start.multipliers / self.height)
        self.forces[:k] = barrier / self.slacks
        self.barrier, self.is_soft, self.give = barrier, is_soft, LEAST_GIVE
        self.caution, self.last_shift, self.length = barrier, 0.0, math.inf
        self.filter: list[tuple[float, float]] = []
        self.most_miss = 10 * max(1.0, np.abs(_residuals(self.margins, self.slacks)).sum())

    def solve(self) -> bool:
        """Take steps, and return whether they have converged."""
        setbacks, earlier = 0, math.inf
        for _ in range(MAX_STEPS * (1 + 2 * self.is_soft)):
            extent = max(float(np.abs(self.run.x / self.sizes).max()), CLEAR)
            is_settled, self.has_outgrown = self._lower_barrier(extent), extent > 1e4
            if self.has_outgrown or (step := self._newton_step()) is None:
                return False
            self.length = float(np.abs(step.x / self.sizes).max()) / extent
            if is_settled and not 1e-12 < self.length < 0.9 * earlier:
                self._fix_active_set()
                return True
            earlier = self.length if is_settled else math.inf
            t = self._filter_line_search(step)
            is_setback = t < 1e-3 or self.last_shift * self.is_bent > 1e6
            setbacks = setbacks + 1 if is_setback else max(setbacks - 1, 0)
            if not t or setbacks > MAX_SETBACKS or (np.abs(self.forces) > BOUNDLESS).any():
                return False
            self._differentiate()
        return False

    def is_second_order_sufficient(self) -> bool:
        """Whether the steps have ended where the reduced Hessian is positive definite."""
        sides, is_firm = self.sides, self.forces > CLEAR
        is_firm[sides.inequalities :] = True
        if self.length > CLEAR:
            return False
        # Springs that are any stiffer would drown the curvature in their rounding.
        return self._factor(is_firm * CLEAR / (10 * EPS), -CLEAR) is not None

    @property
    def _gives(self) -> Floats:
        return np.where(self.sides.is_bound, 0.0, self.barrier if self.is_soft else self.give)

    def _yielded(self) -> Floats:
        """Return the margins, with what the rows have given way if they are springs."""
        return self.margins + self._gives * self.forces if self.is_soft else self.margins.copy()

    def _differentiate(self) -> None:
        x = self.run.x.copy()
        self.J, self.H = self.jacobian(x), self.hessian(x, self.here.multipliers)

    def _lagrangian_gradient(self, forces: Floats) -> Floats:
        """Return the gradient of the Lagrangian with these forces."""
        rows, bounds = self.sides.pulls(forces)
        slopes = self.run.gradient / self.height - self.J.T @ rows - bounds
        return np.where(self.sides.is_free, slopes, 0.0)

    def _lower_barrier(self, extent: float) -> bool:
        """Lower the barrier while its problem counts as solved, and return whether the last is."""
        k, strength = (
            self.sides.inequalities,
            max(1.0, float(np.abs(self.forces).sum()) / max(len(self.forces), 1)),
        )
        error = max(
            np.abs(self._lagrangian_gradient(self.forces) * self.sizes).max() / strength,
            np.abs(_residuals(self._yielded(), self.slacks)).max(initial=0.0) / max(extent, 1.0),
        )
        product = (self.slacks * self.forces[:k]).max(initial=0.0)
        least = LEAST_BARRIER * min(extent, 1.0) ** 2
        # Each inequality raises the value by about the barrier, which must not show.
        least = min(max(EPS * abs(self.run.value) / self.height / (k + 1), 1e-8 * least), least)
        while error <= max(10 * self.barrier, SETTLED) and product <= 11 * self.barrier:
            if self.barrier <= 2 * least:
                return self.caution == LEAST_SHIFT
            self.barrier = max(self.barrier * min(max(self.barrier**0.5, 0.01), 0.2), least)
            self.filter.clear()
            if self.is_soft:
                self.is_soft = self.barrier > STIFF
                break
        return False

    def _newton_step(self) -> Step | None:
        """Return Newton's step towards the solution for the present barrier."""
        sides, k, s, z = self.sides, self.sides.inequalities, self.slacks, self.forces
        give, lack, shift = self._gives, self._yielded(), self.caution
        give[:k] += s / z[:k]
        lack[:k] -= self.barrier / z[:k]
        while (inverse := self._factor(1 / give, shift)) is None:
            shift = max(8 * shift, self.last_shift / 3) if self.last_shift else 100 * shift
            if shift > BOUNDLESS:
                return None
        self.is_bent = shift > max(self.caution, 50 * EPS / self.give)
        if shift > self.caution:
            self.last_shift = shift
            if not self.is_bent:  # The rounding of stiff rows has drowned a slight curvature.
                self.give, self.last_shift = min(10 * self.give, MOST_GIVE), 0.0
        dx = inverse(-self._lagrangian_gradient(z - lack / give)) * sides.is_free
        dz = -(lack + sides.changes(self.J @ dx, dx)) / give
        ds = (self.barrier - s * (z[:k] + dz[:k])) / z[:k]
        return Step(dx, ds, dz) if np.isfinite(dz).all() and np.isfinite(dx).all() else None

    def _factor(self, springs: Floats, shift: float) -> Inverse | None:
        """Factorise the Hessian with a spring on each side, and a `shift` of its diagonal."""
        if (watch := self.here.evaluator.watch) is not None:
            watch.check(1)
        if not self.systems.suits(self.J, self.H):
            self.systems = SparseSystems(self.J, self.H)
        rows, bounds = self.sides.stiffnesses(springs)
        diagonal = np.where(self.sides.is_free, bounds + shift / self.sizes**2, 1e300)
        return self.systems.factor(self.J, rows, diagonal, self.H / self.height)

    def _filter_line_search(self, step: Step) -> float:
        """Go as far along `step` as the filter accepts, and return that share of it."""
        here, sides, k, z = self.here, self.sides, self.sides.inequalities, self.forces
        now = self._filter_entry(self.run.value, self.margins, self.slacks)
        blur = 100 * EPS * (here.leverage + abs(self.run.value)) / self.height
        t = room = _fraction_to_boundary(self.slacks, step.slacks)
        while True:
            x, slacks = sides.inside(self.run.x + t * step.x), self.slacks + t * step.slacks
            margins = sides.margins(here.constraints.values(x), x)
            miss, merit = self._filter_entry(here.evaluator.value(x), margins, slacks)
            is_better = self.length < 10 * CLEAR or all(
                merit <= other + blur or miss < (1 - 1e-5 * t) * missed - EPS * len(margins)
                for missed, other in (now, *self.filter)
            )
            if is_better and math.isfinite(merit) and miss < max(self.most_miss, now[0]):
                break
            if (t := t / 2) * self.length < 1e-14:
                return 0.0
        if merit > now[1] + blur:
            self.filter.append(now)
        self.caution = max(self.caution * (0.1 if t == room else room / t / 2), LEAST_SHIFT)
        z[:k] += _fraction_to_boundary(z[:k], step.forces[:k]) * step.forces[:k]
        z[k:] = -margins[k:] / self._gives[k:] if self.is_soft else z[k:] + t * step.forces[k:]
        self.margins, self.slacks = margins, slacks
        self.here = self.move(x, self.height * sides.pulls(z)[0])
        return t

    def _filter_entry(self, value: float, margins: Floats, slacks: Floats) -> tuple[float, float]:
        """Return how far a point misses the rows, and its merit. Springs count towards that."""
        merit = value / self.height - self.barrier * float(np.log(slacks).sum())
        misses = _residuals(margins, slacks)
        if self.is_soft:
            return 0.0, merit + float(np.sum(misses * misses)) / (2 * self.barrier)
        return float(np.abs(misses).sum()), merit

    def _fix_active_set(self) -> None:
        """Put variables on the bounds that hold them, and free the sides that hold nothing."""
        sides, z = self.sides, self.forces
        z[np.flatnonzero(z[: sides.inequalities] < self.slacks)] = 0.0
        x = sides.landed(self.run.x, z)
        if not np.isfinite(self.here.evaluator.value(x)):  # As x log x is at zero.
            x = self.run.x.copy()
        self.here = self.move(x, self.height * sides.pulls(z)[0])


def _fraction_to_boundary(positive: Floats, step: Floats) -> float:
    """Return the longest share of `step`, up to all, that stops short of zero."""
    return 1 / max(1.0, float((-step / positive).max(initial=0.0)) / 0.999)


def _residuals(margins: Floats, slacks: Floats) -> Floats:
    return np.concatenate([margins[: len(slacks)] - slacks, margins[len(slacks) :]])
