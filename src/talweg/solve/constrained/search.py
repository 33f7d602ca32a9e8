"""The ways to search under constraints: SQP, interior points, a Lagrangian, and least violation."""

import math

import numpy as np

from talweg.methods.constrained.sqp import SQP, read_iterate
from talweg.methods.method import Method
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import OutOfSteps
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.constraints.lagrangian import Lagrangian
from talweg.problem.evaluator import Derivatives
from talweg.solve.constrained.iterates import Iterates
from talweg.solve.policy import find_minimum
from talweg.solve.settings import Settings
from talweg.solve.sizes import EASY_SQP, MANY_ROWS, MAX_RESTORED, MAX_SQP
from talweg.solve.solving import Solve, at_most
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.verdict import Verdict

MAX_OUTER_STEPS = 40
MAX_STIFFENINGS = 10
NEGLIGIBLE = 1e-8
"""A violation below this share of a row's span is no proof that the row cannot hold."""

_EXACTLY, _BOTTOMS = Tolerances(), (Verdict.MINIMUM, Verdict.PLATEAU)
_SQP, _INNER = SQP(), Tolerances(maxiter=20_000)


class ConstrainedSearch(Iterates):
    """The searches of one solve that began at x0. Each leaves its end in `latest`."""

    used_lagrangian = False

    def __init__(self, solve: Solve, constraints: Constraints, x0: Floats) -> None:
        super().__init__(solve, constraints, x0)
        named, n, m = type(solve.settings.method), len(x0), constraints.size
        # A step of SQP costs O(n³). But many equations, such as those of a discretised motion,
        # make the augmented Lagrangian slower still.
        may_use_sqp = named is not LBFGS and n <= MAX_SQP and n * m <= 5e7
        prefers_sqp = n <= EASY_SQP or np.count_nonzero(np.equal(*constraints.limits)) >= n / 4
        self.uses_sqp = named is SQP or (may_use_sqp and prefers_sqp)
        is_smooth = not (self.evaluator.has_kinks or constraints.are_differenced)
        has_slopes = self.evaluator.derivatives is not Derivatives.DIFFERENCES
        self._may_go_inside = (
            n > EASY_SQP and is_smooth and has_slopes and named not in (SQP, LBFGS)
        )
        # The inner steps that take as long as a short search by SQP, which then takes over.
        self._credit = max(n * n * (n + 9 * min(m, n)) / 3e5, 5000) if may_use_sqp else math.inf

    def search(self, x: Floats, tolerances: Tolerances = _EXACTLY) -> None:
        """Search from x by the method that suits the problem."""
        is_near = self.solve.run is not None or tolerances.maxiter == 1
        is_worth_it = self.constraints.size >= MANY_ROWS or self.solve.run is not None
        if self._may_go_inside and is_worth_it and self._search_inside(x, is_near):
            return
        if not self.uses_sqp:
            self.stand_at(x)
            self.follow_lagrangian(with_rescues=False)
            if self._credit > 0 or self.latest.run.stop is Stop.UNBOUNDED:
                return
            self.uses_sqp, self.used_lagrangian = True, False
        constraints, is_first = self.constraints, self.solve.run is None
        while True:
            run = self.solve.search(_SQP.under(constraints.table()), x, tolerances)
            if constraints.confirm(run.x):
                break
            x = run.x.copy()
        values, multipliers, scales = read_iterate(run, constraints.size)
        if is_first and any(
            value in (0, 1) and not multiplier
            for value, multiplier in zip(values.tolist(), multipliers.tolist())
        ):
            constraints.require_margins(run.x, values)
        if run.stop is Stop.UNDEFINED or not scales[0]:  # It has not planned its first step.
            values, scales = constraints.values(run.x), sizes_of(run.x, self.x0)
            if is_first:
                self._require_defined(values)
        self._note(run, values, multipliers, scales)
        if run.stop is Stop.ITERATIONS and self.solve.is_spent:
            raise OutOfSteps

    def follow_lagrangian(self, with_rescues: bool, by_values: bool = False) -> None:
        """Minimise augmented Lagrangians, with ever better multipliers, from the latest point.

        `with_rescues` gives each to the default strategy, which copes with kinks and noise.
        `by_values` ignores the derivatives, which may be those of the noise.
        """
        constraints, iterate, self.used_lagrangian = self.constraints, self.latest, True
        run, spans, penalties = iterate.run, iterate.spans, iterate.penalties(10.0)
        multipliers = np.zeros(len(spans)) if with_rescues else iterate.multipliers
        method = None if with_rescues else self._inner_method()
        earlier, stiffenings = np.full(len(spans), math.inf), 0
        for _ in range(MAX_OUTER_STEPS):
            if stiffenings > MAX_STIFFENINGS:
                break
            lagrangian = Lagrangian(self.evaluator, constraints, multipliers, penalties)
            end, verdict = self._minimize(lagrangian, run.x, method, by_values)
            if self._credit <= 0 and not with_rescues:
                break
            values = constraints.values(end.x)
            if verdict is Verdict.UNBOUNDED:  # Perhaps only outside the constraints.
                terms = constraints.reaches(end.x, np.abs(end.x)[None])[0]
                if (np.abs(constraints.excess(values)) <= 1e-12 * terms).all():
                    self.move(end.x, multipliers)
                    run.finish(Stop.UNBOUNDED)
                    break
                penalties, stiffenings = 100 * penalties, stiffenings + 2
                continue
            gaps = np.abs(lagrangian.gaps(values)) / spans
            multipliers = lagrangian.next_multipliers(values)
            self.move(end.x, multipliers)
            widest = gaps.max(initial=0.0)
            sluggish = (gaps > 0.1 * earlier) & (gaps > 0.01 * widest)
            is_settled = widest <= 1e-13 or (sluggish.any() and widest < 1e-8)
            if not widest > 0 or (is_settled and not self.latest.broken):
                break
            penalties, earlier = np.where(sluggish, 10 * penalties, penalties), gaps
            stiffenings += bool(sluggish.any())
        if not (constraints.confirm(run.x) and self.evaluator.confirm(run.x, run.value)):
            self.stand_at(run.x.copy())
            self.follow_lagrangian(with_rescues, by_values)

    def least_violation(self, x: Floats) -> tuple[Floats, bool]:
        """Return where the constraints are violated least, and whether they evidently cannot hold.

        That is a local search too, so it is tried from x, from the start, and around the start.
        """
        nothing = np.zeros(self.constraints.size)
        violation = Lagrangian(None, self.constraints, nothing, self.latest.spans**-2.0)
        starts = [x, self.x0]
        if len(x) <= MAX_RESTORED:
            starts += [self.nudged(self.x0, reach, seed=reach) for reach in (1, 2, 4, 8)]
        least, is_settled = math.inf, False
        for start in starts:
            if least > NEGLIGIBLE**2 and math.isfinite(violation.value(start)):
                end, verdict = self._minimize(violation, start, None)
                if end.value < 0.99 * least:
                    x, least, is_settled = end.x, end.value, False
                is_settled |= end.value < 1.01 * least and verdict in _BOTTOMS
        slight = NEGLIGIBLE if len(x) <= EASY_SQP else 100 * NEGLIGIBLE  # A wide search is rougher.
        return x, is_settled and least > slight**2

    def _search_inside(self, x: Floats, is_near: bool) -> bool:
        """Search by the interior-point method, and return whether it applies and gets there."""
        from talweg.solve.constrained.interior_search import search_inside  # Imports SciPy.

        self.stand_at(x)
        start = self.latest
        with np.errstate(all="ignore"):
            self._may_go_inside = search_inside(self, is_near)
        if not self._may_go_inside:
            self.latest = start
        return self._may_go_inside

    def _minimize(
        self,
        lagrangian: Lagrangian,
        x: Floats,
        method: Method | None,
        by_values: bool = False,
    ) -> tuple[Run, Verdict]:
        """Minimise `lagrangian` by the default strategy, or else by `method` and unjudged."""
        inner = lagrangian.evaluator(self.evaluator, x, by_values)
        solve = Solve.around(inner, Settings(method, _INNER, progress=False))
        if method is None:
            run, finding = find_minimum(solve, x.copy())
            verdict = finding.verdict
        else:
            run = solve.search(method, x.copy(), at_most(_INNER, int(min(self._credit, 1e9)) + 1))
            self._credit -= run.nit
            verdict = Verdict.UNBOUNDED if run.stop is Stop.UNBOUNDED else Verdict.STALLED
        return run, verdict
