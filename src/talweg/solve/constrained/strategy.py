"""The strategy for a problem with constraints.

SQP solves a small problem, and the interior-point method a larger one or one with kinks. The
augmented Lagrangian is for what is too dense or too rough for either. Where a run ends short of a
confirmed minimum, the solve restarts from a lower point that the tests found, or after feasibility
restoration, or with the next of these methods.
"""

import math

import numpy as np

from talweg.methods.constrained.sqp import MAX_GROWTH, SQP
from talweg.methods.derivative_free.scipy_methods import SciPyMethod
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.budget import OutOfSteps
from talweg.problem.constraints.blocks import Constraints
from talweg.solve.constrained.feasible import is_spurious_descent, is_strict_minimum, judge_feasible
from talweg.solve.constrained.infimum import (
    is_feasible_far_out,
    judge_decayed_point,
    judge_far_point,
    levelling_off,
)
from talweg.solve.constrained.iterates import Ending
from talweg.solve.constrained.search import ConstrainedSearch
from talweg.solve.sizes import FEW_KINKED, MAX_RESTORED, patience_with_sqp
from talweg.solve.solving import CUT_SHORT, Solve, at_most, cut_short
from talweg.solve.tolerance import DIGITS, SOLVERS_ROUNDING, is_early
from talweg.verdict.constrained import ConstrainedFinding
from talweg.verdict.finding import UNJUDGED, Finding
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.thresholds import CLEAR
from talweg.verdict.verdict import Test, Verdict

MAX_ROUNDS = 12
"""A safeguard against cycling among restarts. The best feasible point is then judged as it is."""

_NO_ANSWER = (Ending.FAILED, Ending.UNSUITED)
_REFUTED = (Verdict.STALLED, Verdict.SADDLE)


def find_constrained_minimum(
    constraints: Constraints, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    """Search from x0 for a minimum under the `constraints`, and judge where the search ends."""
    search, method = ConstrainedSearch(solve, constraints, x0), solve.settings.method
    try:
        if isinstance(method, SciPyMethod) and method.takes_constraints:
            return _search_by_scipy(search, method)
        return _search_from(search, x0)
    except CUT_SHORT as limit:
        search.note_end()
        reason = cut_short(search.latest.run, limit)
        run, finding = _conclude(search, reason.verdict)
        finding.stop = reason.stop
        return run, finding


def _search_from(search: ConstrainedSearch, x: Floats) -> tuple[Run, ConstrainedFinding]:
    """Run the first choice of method, then the second if there is one, and then recover."""
    tolerances, ending = search.solve.settings.tolerances, Ending.UNSUITED
    is_interior = search.uses_interior
    if is_interior:
        ending = search.search_interior(x)
    elif len(x) > FEW_KINKED and search.may_have_kinks and search.solve.settings.method is None:
        ending = search.search_interior(x, only_kinks=True)
        is_interior = ending is Ending.FAILED
    if ending in _NO_ANSWER:
        may_switch = not is_interior and search.uses_sqp
        is_hasty = may_switch and (search.suits_interior or search.may_have_kinks)
        if is_hasty:
            tolerances = at_most(tolerances, patience_with_sqp(len(x), search.may_have_kinks))
        search.search(x, tolerances)
        if is_strict_minimum(search.latest):
            return _conclude(search, Verdict.MINIMUM)
        if is_hasty:
            ending = _switch_to_interior(search, x)
    if ending is Ending.MINIMUM:
        return _conclude(search, Verdict.MINIMUM)
    with np.errstate(all="ignore"):
        if ending is Ending.UNATTAINED:
            return _conclude(search, Verdict.PLATEAU, levelling_off(search.latest, Test.PROFILE))
        if ending is Ending.UNBOUNDED:
            return _conclude_far(search)
        if ending is Ending.INFEASIBLE and not _finds_feasible_point(search):
            return _conclude(search, Verdict.INFEASIBLE)
        return _Recovery(search).carry_out()


def _switch_to_interior(search: ConstrainedSearch, x0: Floats) -> Ending:
    """Take over from a run of SQP that has ended in doubt, or else let that run finish."""
    run = search.latest.run
    with np.errstate(all="ignore"):
        is_sound = run.stop not in (Stop.UNBOUNDED, Stop.DIVERGED) and not search.latest.violated
    has_converged = is_sound and run.stop not in (Stop.STALLED, Stop.ITERATIONS)
    ending, only_kinks = Ending.UNSUITED, has_converged or not search.suits_interior
    if search.may_have_kinks or not only_kinks:
        ending = search.search_interior(x0, only_kinks)
    if ending in _NO_ANSWER and run.stop is Stop.ITERATIONS:
        search.search(run.x.copy(), search.solve.settings.tolerances)
    return ending


def _finds_feasible_point(search: ConstrainedSearch) -> bool:
    """Whether other starts disprove a local infeasibility. If so, search from the point found."""
    if len(search.x0) > MAX_RESTORED or search.has_linear_conflict():
        return False
    x, is_infeasible = search.restore_feasibility(search.latest.run.x.copy())
    if not is_infeasible:
        search.search(x)
    return not is_infeasible


def _search_by_scipy(search: ConstrainedSearch, method: SciPyMethod) -> tuple[Run, Finding]:
    """Run COBYQA or COBYLA. They give no multipliers, so a hidden run of SQP refines their end."""
    from talweg.solve.scipy_search import SciPySearch, tolerances_of  # Imports SciPy.

    solve, constraints = search.solve, search.constraints
    search.start_at(search.x0, method, at_most(tolerances_of(solve, method), 0))
    run = search.latest.run
    SciPySearch(solve, method, run, constraints).carry_out()
    if run.stop is Stop.ITERATIONS:
        raise OutOfSteps
    hidden = ConstrainedSearch(Solve.around(solve.evaluator), constraints, search.x0)
    end, finding = _search_from(hidden, run.x.copy())
    if distance := np.abs(end.x - run.x).max():
        assert finding.evidence is not None
        remark = f"The default method went on from the end of {method.name}, by {distance:.2g}."
        finding.evidence.remarks.append(remark)
    run.move(end.x, end.value, end.gradient)
    finding.run, finding.stop = run, Stop.NOT_YET
    return run, finding


def judge_constrained_point(
    constraints: Constraints, solve: Solve, x: Floats
) -> tuple[Run, Finding]:
    """Judge x under the `constraints`. The first step of a run supplies the multipliers."""
    search = ConstrainedSearch(solve, constraints, x)
    # A relative tolerance allows nothing for a variable that belongs at zero, so round it.
    rounded = np.where(np.abs(x) <= SOLVERS_ROUNDING * np.abs(x).max(), 0.0, x)
    with np.errstate(all="ignore"):
        search.search(x, Tolerances(maxiter=1))
        rounded, search.used_lagrangian = search.latest.inside(rounded), False
        for z in (x, rounded, x):
            search.start_at(z)
            here = search.latest
            here.tolerances = np.maximum(here.tolerances, DIGITS * here.terms)
            if not here.violated:
                inner = judge_feasible(here)
                return _conclude(search, inner.verdict, inner)
        run, finding = _conclude(search, Verdict.INFEASIBLE)
    finding.is_asked = True
    return run, finding


class _Recovery:
    """Restarts after a run whose end is in doubt, until the verdict is final."""

    def __init__(self, search: ConstrainedSearch) -> None:
        self.search = search
        self.restorations, self.short_descents, self.was_perturbed = 0, 0, False
        self.tried_lagrangian = not search.uses_sqp
        self.best: tuple[float, Floats, Floats] | None = None  # A feasible value, x, multipliers.

    def carry_out(self) -> tuple[Run, ConstrainedFinding]:
        search, end = self.search, self.search.latest
        if search.constraints.find_noise(end.run.x, end.values):
            search.search(end.run.x.copy())  # Now with differences that allow for it.
        for _ in range(MAX_ROUNDS):
            outcome = self._restart()
            if outcome is Verdict.STALLED:
                break
            if outcome is Verdict.UNBOUNDED:
                return _conclude_far(search)
            if isinstance(outcome, Finding):
                return _conclude(search, outcome.verdict, outcome)
            if outcome is not None:
                return _conclude(search, outcome)
            if is_strict_minimum(search.latest):
                return _conclude(search, Verdict.MINIMUM)

        latest = search.latest
        if self.best is not None and (latest.violated or not latest.run.value <= self.best[0]):
            search.move(*self.best[1:])
        if search.latest.violated:
            return _conclude(search, Verdict.STALLED)
        inner = judge_feasible(search.latest)
        return _conclude(search, inner.verdict, inner)

    def _restart(self) -> Verdict | Finding | None:
        """Search once more and return None, or return how the solve ends."""
        search, run = self.search, self.search.latest.run
        # Each run may have stayed within the range of its own start.
        is_far = np.abs(run.x).max() > MAX_GROWTH * max(np.abs(search.x0).max(), 1.0)
        is_lowest = self.best is None or run.value <= self.best[0]
        if run.stop in (Stop.UNBOUNDED, Stop.DIVERGED) or (is_far and is_lowest):
            return self._handle_divergence()
        iterate = search.latest
        if run.stop is Stop.UNDEFINED or not math.isfinite(run.value):
            if self.was_perturbed:
                return Verdict.UNDEFINED if self.best is None else Verdict.STALLED
            self.was_perturbed = True
            search.search(search.perturbed(run.x, 1e-6))  # A derivative may be infinite on a bound.
        elif iterate.violated and is_early(run.progress, run.stop):
            search.search(run.x.copy())
        elif iterate.violated:
            return self._restore(run.x.copy())
        else:
            return self._descend()
        return None

    def _handle_divergence(self) -> Verdict | None:
        """Far out, rounding hides any violation. So feasibility is settled nearer to the start."""
        search, has_diverged = self.search, self.search.latest.run.stop is Stop.DIVERGED
        if not has_diverged:
            search.project(keeps_bounds=False)  # Steps this long leave a curved constraint.
        far = search.latest
        is_unbounded = not (has_diverged or far.violated) and is_feasible_far_out(far)
        search.start_at(search.x0)
        search.latest.scales = sizes_of(search.x0, search.x0)
        if not is_unbounded or (self.best is None and search.restore_feasibility(search.x0)[1]):
            return self._restore(search.x0)
        search.latest = far
        return Verdict.UNBOUNDED

    def _restore(self, x: Floats) -> Verdict | None:
        """Restart from the best feasible point, or after feasibility restoration if it succeeds."""
        search, self.restorations = self.search, self.restorations + 1
        if self.restorations > 2:
            return Verdict.STALLED
        if self.best is not None:
            search.move(*self.best[1:])
        else:
            x, is_infeasible = search.restore_feasibility(x)
            search.move(x, np.zeros(search.constraints.size))
            if is_infeasible and search.latest.violated:
                return Verdict.INFEASIBLE
        if self.tried_lagrangian or (self.restorations == 1 and self.best is None):
            search.search(search.latest.run.x.copy())
        else:
            self._run_lagrangian()
        return None

    def _descend(self) -> Verdict | Finding | None:
        """Judge a feasible point, and go on from it if the tests find a lower one."""
        search, iterate = self.search, self.search.latest
        run, inner = iterate.run, judge_feasible(iterate)
        is_minimum = inner.verdict is Verdict.MINIMUM
        is_strict = is_minimum and not len(inner.flat)
        if not (is_strict or inner.cause or inner.is_fading):
            if (plateau := judge_decayed_point(iterate)) is not None:
                return plateau
        rounding = CLEAR * EPS * (abs(run.value) + iterate.leverage)
        is_rough = inner.nearest is not None and inner.remaining > rounding
        has_tried_all = self.best is not None and self.tried_lagrangian
        if is_minimum and (not is_rough or has_tried_all or is_early(run.progress, run.stop)):
            return None if inner.checked is not None and self._has_left_a_saddle() else inner
        if inner.cause or inner.is_fading:
            return inner
        is_first = self.best is None
        has_decreased = self.best is None or run.value < self.best[0] - 1e-9 * abs(run.value)
        if self.best is None or run.value <= self.best[0]:
            self.best = run.value, run.x.copy(), iterate.multipliers.copy()
        if is_minimum and is_first and inner.nearest is not None:
            moved = search.move(inner.nearest.x, iterate.multipliers)
            if (np.abs(search.constraints.excess(moved.values)) > CLEAR * EPS * moved.terms).any():
                search.search(inner.nearest.x)
            return None
        is_smooth = not (inner.is_kinked or inner.is_noisy or len(inner.cliffs))
        is_slow = self.short_descents >= 2
        may_restart = ((is_smooth or iterate.is_noisy) and not is_slow) or self.tried_lagrangian
        if inner.lower is not None and has_decreased and may_restart:
            x = run.x.copy()
            search.search(inner.lower.x)
            is_short = np.abs(search.latest.run.x - x) < 0.01 * iterate.sizes
            self.short_descents += bool(is_short.all())
        elif search.is_dense and search.suits_interior:
            search.is_dense = False
            search.search_interior(run.x.copy())
        elif not self.tried_lagrangian:
            self._run_lagrangian(by_values=(inner.is_noisy or is_slow) and run.n <= 50)
        else:
            return inner if run.value <= self.best[0] else Verdict.STALLED
        return None

    def _has_left_a_saddle(self) -> bool:
        """Restart once with the unmoved variables perturbed, and return whether that did better.

        Symmetry may keep them on a saddle, which an unconverged Lanczos process can miss.
        """
        search, here = self.search, self.search.latest
        x, value, box = here.run.x.copy(), here.run.value, search.evaluator.function.box
        is_unmoved = x == search.x0
        if box is not None:
            is_unmoved &= (x > box.lower) & (x < box.upper)
        if self.was_perturbed or not is_unmoved.any() or not here.run.gradient.any():
            return False
        self.was_perturbed, margin = True, 1e-8 * (abs(value) + here.leverage)
        search.search(np.where(is_unmoved, search.perturbed(x, 0.01), x))
        end = search.latest
        if end.run.value < value - margin and not end.violated:
            return True
        search.move(x, here.multipliers)
        return False

    def _run_lagrangian(self, by_values: bool = False) -> None:
        self.tried_lagrangian = True
        self.search.run_lagrangian(is_robust=True, by_values=by_values)


def _conclude_far(search: ConstrainedSearch) -> tuple[Run, ConstrainedFinding]:
    """End a search that has left the range: without a limit, or towards an unattained infimum."""
    plateau = judge_far_point(search.latest)
    return _conclude(search, Verdict.UNBOUNDED if plateau is None else plateau.verdict, plateau)


def _conclude(
    search: ConstrainedSearch, verdict: Verdict, inner: Finding | None = None
) -> tuple[Run, ConstrainedFinding]:
    named, remarks = search.solve.settings.method, search.remarks
    if inner is not None and verdict in _REFUTED and is_spurious_descent(search.latest, inner):
        verdict = inner.verdict = Verdict.UNVERIFIED
        inner.lower = inner.direction = None
    ran = search.latest.run.method
    if named is not None and named.name != ran.name and verdict not in UNJUDGED:
        if type(named) is SQP or search.solve.settings.names_interior_point:
            remarks.append(f"The method {named.name} did not get there, so {ran.name} took over.")
        elif type(named) is not LBFGS:
            remarks.append(f"The method {named.name} takes no constraints, so another ran.")
    if search.used_lagrangian:
        remarks.append("The search used an augmented Lagrangian.")
    remarks.append(search.constraints.why_not_exact)
    return search.latest.run, ConstrainedFinding(verdict, search.latest, inner, remarks)
