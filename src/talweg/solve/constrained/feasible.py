"""The verdict on a feasible point: that on its augmented Lagrangian, which has bounds alone.

At a feasible point that function is at most the objective, and here they are equal. So its minimum
is one of the problem. Any other verdict may only mean that its penalties are too soft.
"""

import math
from ctypes import addressof
from functools import cache

import numpy as np

from talweg.methods.constrained.sqp import SQP
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.constraints.lagrangian import Lagrangian, SlackLagrangian
from talweg.problem.evaluator import Derivatives
from talweg.solve.assessment import address_of_quadratic, assess, local_problem_at
from talweg.solve.solving import Solve
from talweg.solve.tolerance import DIGITS
from talweg.verdict import lagrangian
from talweg.verdict.constrained_derivatives import wrong_derivative
from talweg.verdict.finding import Finding, Point
from talweg.verdict.iterate import Iterate
from talweg.verdict.local_model import Outcome, work_length
from talweg.verdict.piecewise_constant import PiecewiseConstant
from talweg.verdict.thresholds import MATTERS, TINY, VISIBLE
from talweg.verdict.verdict import Test, Verdict

SOFT, STIFF = 1e2, 1e5
"""How much more than the objective the penalties curve, in a first verdict and in a second."""

_CONVERGED = frozenset((Stop.GRADIENT, Stop.STEP, Stop.VALUE, Stop.ROUNDING))


def is_strict_minimum(iterate: Iterate) -> bool:
    """Whether the iterate is known for one, or ends an SQP search and the quick test agrees."""
    if iterate.is_strict_minimum:
        return True
    run, evaluator, constraints = iterate.run, iterate.evaluator, iterate.constraints
    if not (run.stop in _CONVERGED and type(run.method) is SQP):
        return False
    if not (evaluator.is_branchless and all(row.is_branchless for row in constraints.evaluators)):
        return False
    slack = DIGITS / 1000 if run.stop is Stop.ROUNDING else DIGITS
    n, records = run.n, (addressof(evaluator.objective), addressof(run.progress))
    spaces = np.empty(work_length(n, n)), np.empty(lagrangian.terms_length(n, constraints.size))
    arrays = run.memory, run.method.packed, iterate.x0, *spaces
    return bool(lagrangian.run(*records, *arrays, *_kernels(), slack))


@cache
def _kernels() -> tuple[int, int]:
    floats = np.empty(0)
    return address_of_quadratic(), address_of_kernel(lagrangian.add_terms, 0, floats, floats, 0)


def judge_feasible(iterate: Iterate) -> Finding:
    """Return the verdict on a feasible point, with a `cause` if a given derivative is wrong."""
    run, evaluator = iterate.run, iterate.evaluator
    with evaluator.probing():
        descent = abs(evaluator.value(iterate.x0) - run.value)
        piecewise = (
            None
            if run.gradient.any()
            else PiecewiseConstant(local_problem_at(evaluator, run, iterate.x0))
        )
    if (
        piecewise and piecewise.coarse and piecewise.is_everywhere
    ):  # Penalties would lend it a curvature.
        finding = Finding(Verdict.PLATEAU, run)
        finding.stepped, finding.tests = piecewise.coarse, [Test.STEPS]
        return finding
    descent = descent if descent < math.inf else 0.0
    finding = _judge_lagrangian(iterate, SOFT, descent)
    if finding.wrong_slopes:
        with evaluator.probing():
            finding.wrong_slopes, finding.cause = (), wrong_derivative(iterate)
    if finding.verdict is Verdict.MINIMUM or finding.cause:
        return finding
    stiff = _judge_lagrangian(iterate, STIFF, descent)
    stiff.wrong_slopes = ()
    if stiff.lower is not None and VISIBLE * stiff.remaining < finding.remaining:
        stiff = _judge_with_next_multipliers(iterate, stiff.lower.x, descent) or stiff
    if stiff.verdict is not Verdict.MINIMUM:
        return finding if stiff.lower is None else stiff
    if finding.lower is not None:  # It may be lower under the stiff penalties too.
        with evaluator.probing():
            here, there = map(_lagrangian(iterate, STIFF).value, (run.x, finding.lower.x))
        if here - there > max(finding.remaining / 2, MATTERS * finding.noise):
            return finding
    return stiff


def _judge_with_next_multipliers(iterate: Iterate, z: Floats, descent: float) -> Finding | None:
    """Return a minimum, if the multipliers that the Lagrangian's lower point z implies show one.

    A fall that shrinks as the penalties grow is the mark of wrong multipliers, as at a kink.
    """
    given, stiff = iterate.multipliers, _lagrangian(iterate, STIFF)
    with iterate.evaluator.probing():
        iterate.multipliers = stiff.next_multipliers(iterate.constraints.values(z))
    finding = _judge_lagrangian(iterate, STIFF, descent)
    if finding.verdict is Verdict.MINIMUM:
        return finding
    iterate.multipliers = given
    return None


def _lagrangian(iterate: Iterate, stiffness: float) -> Lagrangian:
    """Return it without the multipliers that are within the error of the slopes."""
    penalties, evaluator = iterate.penalties(stiffness), iterate.evaluator
    constraints, multipliers = iterate.constraints, iterate.multipliers
    is_differenced = constraints.are_differenced or evaluator.derivatives is Derivatives.DIFFERENCES
    share = math.sqrt(EPS) * (VISIBLE if is_differenced else 1) / stiffness
    is_strong = iterate.is_tight & (np.abs(multipliers) > share * penalties * iterate.spans)
    return Lagrangian(evaluator, constraints, np.where(is_strong, multipliers, 0.0), penalties)


def _judge_lagrangian(iterate: Iterate, stiffness: float, descent: float) -> Finding:
    run, constraints, n = iterate.run, iterate.constraints, iterate.run.n
    plain = _lagrangian(iterate, stiffness)
    rows = np.flatnonzero(iterate.is_tight & np.less(*constraints.limits))
    function = SlackLagrangian(plain, rows, iterate.values, iterate.spans)
    x, x0 = np.append(run.x, function.start), np.append(iterate.x0, 0 * function.start)
    inner = function.evaluator(iterate.evaluator, x)
    # The search's counts set what a test may cost.
    inner.blackbox.nfev, inner.blackbox.njev, _ = iterate.evaluator.counts()
    shadow = Run(LBFGS(memory=1), x, Tolerances())
    shadow.move(x, inner.value(x))
    shadow.progress.nit = run.nit
    least_noise = TINY * (stiffness > SOFT)  # Stiff penalties could hide a kink from a quick test.
    finding = assess(Solve.around(inner), shadow, x0, Stop.NOT_YET, False, descent, least_noise)

    # Leave out the slacks, and the curvature, which is mostly that of the penalties.
    for name in ("held", "undetermined", "cliffs", "stepped"):
        setattr(finding, name, [i for i in getattr(finding, name) if i < n])
    finding.run, finding.root, finding.work = run, None, None
    finding.flat = [v[:n] / np.linalg.norm(v[:n]) for v in finding.flat if v[:n].any()]
    if finding.lower is not None:
        finding.lower = Point(finding.lower.x[:n], finding.lower.value)
    if finding.nearest is not None:
        finding.nearest = Point(finding.nearest.x[:n], finding.nearest.value)
    if finding.direction is not None:
        finding.direction = finding.direction[:n]
    if finding.outcome == Outcome.CONSTANT and not finding.stepped and not run.gradient.any():
        finding.verdict = Verdict.MINIMUM  # A constant objective asks only for feasibility.
    return finding
