"""Runs of SQP, the interior-point method, the augmented Lagrangian and feasibility restoration."""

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
from talweg.solve.constrained.iterates import Ending, Iterates
from talweg.solve.policy import find_minimum
from talweg.solve.settings import Settings
from talweg.solve.sizes import (
    EASY_SQP,
    MAX_RESTORED,
    MAX_SQP,
    suits_interior_point,
    suits_lagrangian,
)
from talweg.solve.solving import Solve, at_most
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.verdict import Verdict

MAX_OUTER_STEPS = 40
"""A safeguard on the augmented Lagrangian's iterations. Each cuts the violation tenfold or raises
a penalty. When they run out, the last iterate is judged like any other."""
MAX_PENALTY_INCREASES = 10
"""Each is tenfold, and so is the growth in the condition number of the subproblem."""
NEGLIGIBLE = 1e-8
"""A violation below this fraction of a constraint's span is no evidence of infeasibility."""

_EXACTLY, _STATIONARY = Tolerances(), (Verdict.MINIMUM, Verdict.PLATEAU)
_AT_THE_FLOOR = (Stop.ROUNDING, Stop.STALLED)
_SQP, _INNER = SQP(), Tolerances(maxiter=20_000)


class ConstrainedSearch(Iterates):
    """The runs of one solve that began at x0. Each leaves its end in `latest`."""

    used_lagrangian = False

    def __init__(self, solve: Solve, constraints: Constraints, x0: Floats) -> None:
        super().__init__(solve, constraints, x0)
        named, n, m = type(solve.settings.method), len(x0), constraints.size
        # A step of SQP costs O(n³). But many equations, such as those of a discretised motion,
        # make the augmented Lagrangian slower still.
        may_use_sqp = named is not LBFGS and n <= MAX_SQP and n * m <= 5e7
        prefers_sqp = n <= EASY_SQP or np.count_nonzero(np.equal(*constraints.limits)) >= n / 4
        self.uses_sqp = named is SQP or (may_use_sqp and prefers_sqp)
        self.suits_interior = (
            suits_interior_point(n, m)
            and named is not LBFGS
            and not constraints.are_differenced
            and self.evaluator.derivatives is not Derivatives.DIFFERENCES
        )
        self.is_dense = suits_lagrangian(n, m, self.evaluator.work)
        self.uses_interior = solve.settings.names_interior_point or (
            self.suits_interior
            and named is not SQP
            and not self.is_dense
            and (n > EASY_SQP or self._is_plainly_traced)
        )
        # The inner iterations that take as long as a short run of SQP, which then takes over.
        budget = max(n * n * (n + 9 * min(m, n)) / 3e5, 5000)
        self._inner_budget = budget if may_use_sqp else math.inf

    @property
    def _is_plainly_traced(self) -> bool:
        everyone = self.evaluator, *self.constraints.evaluators
        return all(each.objective.traced and each.may_be_unrolled for each in everyone)

    @property
    def may_have_kinks(self) -> bool:
        """Whether the traces have operations that the interior-point method might lift."""
        everyone = self.evaluator, *self.constraints.evaluators
        is_allowed = type(self.solve.settings.method) is not LBFGS
        return is_allowed and any(
            e.objective.traced and e.path.translation.is_piecewise for e in everyone
        )

    def has_linear_conflict(self) -> bool:
        """Whether the rows at fault are linear, so that they contradict each other everywhere."""
        constraints, rows, x = self.constraints, self.latest.at_fault, self.latest.run.x
        is_smooth = all(
            row.objective.traced and row.is_branchless and not row.path.translation.is_piecewise
            for row in constraints.evaluators
        )
        if not (rows and is_smooth):
            return False
        here, *others = (
            constraints.jacobian(z)[rows] for z in (x, self.x0, self.perturbed(self.x0, 1))
        )
        # A row without any slope may only have underflowed.
        return bool(here.any(axis=1).all() and all((here == other).all() for other in others))

    def search_interior(self, x: Floats, only_kinks: bool = False, is_near: bool = False) -> Ending:
        """Search by the interior-point method. If that fails, the latest iterate stays as it is."""
        from talweg.solve.constrained.interior_search import search_interior

        if self.solve.run is None:
            self.start_at(x)
        before, multipliers = self.latest, self.latest.multipliers
        with np.errstate(all="ignore"):
            ending = search_interior(self, x, only_kinks, is_near)
        if ending in (Ending.FAILED, Ending.UNSUITED):
            self.latest, before.multipliers, self.uses_interior = before, multipliers, False
            self.solve.return_to(before.run)
        return ending

    def search(self, x: Floats, tolerances: Tolerances = _EXACTLY) -> None:
        """Search from x by the method that suits the problem."""
        is_near = self.solve.run is not None or tolerances.maxiter == 1
        if self.uses_interior and not (is_near and self.uses_sqp and len(x) <= EASY_SQP):
            self.search_interior(x, is_near=is_near)
            if self.uses_interior:
                return
        if not self.uses_sqp:
            self.start_at(x)
            self.run_lagrangian(is_robust=False)
            if self._inner_budget > 0 or self.latest.run.stop is Stop.UNBOUNDED:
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
        if run.stop in _AT_THE_FLOOR and self.evaluator.objective.noise and self.latest.is_noisy:
            self.project()

    def run_lagrangian(self, is_robust: bool, by_values: bool = False) -> None:
        """Run the augmented Lagrangian method (method of multipliers) from the latest point.

        If `is_robust`, each subproblem goes to the default strategy, which copes with kinks and
        noise. `by_values` ignores the derivatives, which may be those of the noise.
        """
        constraints, iterate, self.used_lagrangian = self.constraints, self.latest, True
        run, spans, penalties = iterate.run, iterate.spans, iterate.penalties(10.0)
        multipliers = np.zeros(len(spans)) if is_robust else iterate.multipliers
        method = None if is_robust else self._inner_method()
        earlier, increases = np.full(len(spans), math.inf), 0
        for _ in range(MAX_OUTER_STEPS):
            if increases > MAX_PENALTY_INCREASES:
                break
            lagrangian = Lagrangian(self.evaluator, constraints, multipliers, penalties)
            end, verdict = self._minimize(lagrangian, run.x, method, by_values)
            if self._inner_budget <= 0 and not is_robust:
                break
            values = constraints.values(end.x)
            if verdict is Verdict.UNBOUNDED:  # Perhaps only outside the constraints.
                terms = constraints.reaches(end.x, np.abs(end.x)[None])[0]
                if (np.abs(constraints.excess(values)) <= 1e-12 * terms).all():
                    self.move(end.x, multipliers)
                    run.finish(Stop.UNBOUNDED)
                    break
                penalties, increases = 100 * penalties, increases + 2
                continue
            gaps = np.abs(lagrangian.gaps(values)) / spans
            multipliers = lagrangian.next_multipliers(values)
            self.move(end.x, multipliers)
            widest = gaps.max(initial=0.0)
            lagging = (gaps > 0.1 * earlier) & (gaps > 0.01 * widest)
            is_settled = widest <= 1e-13 or (lagging.any() and widest < 1e-8)
            if not widest > 0 or (is_settled and not self.latest.violated):
                break
            penalties, earlier = np.where(lagging, 10 * penalties, penalties), gaps
            increases += bool(lagging.any())
        if not (constraints.confirm(run.x) and self.evaluator.confirm(run.x, run.value)):
            self.start_at(run.x.copy())
            self.run_lagrangian(is_robust, by_values)

    def restore_feasibility(self, x: Floats) -> tuple[Floats, bool]:
        """Feasibility restoration: minimise the sum of the squared, scaled violations.

        Return the best point, and whether the constraints are evidently infeasible. The search is
        local, so it is tried from x, from the start, and around the start.
        """
        nothing = np.zeros(self.constraints.size)
        violation = Lagrangian(None, self.constraints, nothing, self.latest.spans**-2.0)
        starts = [x, self.x0]
        if len(x) <= MAX_RESTORED:
            starts += [self.perturbed(self.x0, radius, seed=radius) for radius in (1, 2, 4, 8)]
        least, is_settled = math.inf, False
        for start in starts:
            if least > NEGLIGIBLE**2 and math.isfinite(violation.value(start)):
                end, verdict = self._minimize(violation, start, None)
                if end.value < 0.99 * least:
                    x, least, is_settled = end.x, end.value, False
                is_settled |= end.value < 1.01 * least and verdict in _STATIONARY
        # Large runs are less exact.
        slight = NEGLIGIBLE if len(x) <= EASY_SQP else 100 * NEGLIGIBLE
        return x, is_settled and least > slight**2 and not self.has_been_feasible

    def _minimize(
        self, lagrangian: Lagrangian, x: Floats, method: Method | None, by_values: bool = False
    ) -> tuple[Run, Verdict]:
        """Minimise `lagrangian` by the default strategy, or else by `method` and unjudged."""
        inner = lagrangian.evaluator(self.evaluator, x, by_values)
        solve = Solve.around(inner, Settings(method, _INNER, progress=False))
        if method is None:
            run, finding = find_minimum(solve, x.copy())
            verdict = finding.verdict
        else:
            steps = int(min(self._inner_budget, 1e9)) + 1
            run = solve.search(method, x.copy(), at_most(_INNER, steps))
            self._inner_budget -= run.nit
            verdict = Verdict.UNBOUNDED if run.stop is Stop.UNBOUNDED else Verdict.STALLED
        return run, verdict
