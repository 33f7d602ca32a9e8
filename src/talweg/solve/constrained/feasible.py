"""The KKT and second-order conditions at a feasible point, tested on the augmented Lagrangian.

That function has only bounds, with a slack variable for each active inequality. At any feasible
point it is at most the objective, and at this one they are equal. So its minimum is one of the
problem. Any other verdict may only mean that the penalty parameters are too small.
"""

import math
from copy import copy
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
from talweg.solve.constrained.noisy import judge_on_tangent
from talweg.solve.sizes import MAX_BFGS
from talweg.solve.solving import Solve
from talweg.solve.tolerance import DIGITS
from talweg.verdict import augmented_lagrangian
from talweg.verdict.constrained_derivatives import wrong_derivative
from talweg.verdict.finding import Finding, Point
from talweg.verdict.iterate import Iterate
from talweg.verdict.local_model import Outcome, work_length
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.piecewise_constant import PiecewiseConstant
from talweg.verdict.thresholds import CLEAR, SIGNIFICANT, TINY, VISIBLE
from talweg.verdict.verdict import Test, Verdict

SOFT, STIFF = 1e2, 1e5
"""The penalties' curvature relative to the objective's, in a first test and in a second."""

_CONVERGED = frozenset((Stop.GRADIENT, Stop.STEP, Stop.VALUE, Stop.ROUNDING))


def is_strict_minimum(iterate: Iterate) -> bool:
    """Whether the iterate is already verified, or ends a run of SQP and passes the quick test."""
    if iterate.is_strict_minimum:
        return True
    run, evaluator, constraints = iterate.run, iterate.evaluator, iterate.constraints
    if not (run.stop in _CONVERGED and type(run.method) is SQP):
        return False
    if any(row.objective.noise for row in constraints.evaluators):
        return False
    if not (evaluator.is_branchless and all(row.is_branchless for row in constraints.evaluators)):
        return False
    slack = DIGITS / 1000 if run.stop is Stop.ROUNDING else DIGITS
    n, records = run.n, (addressof(evaluator.objective), addressof(run.progress))
    terms = np.empty(augmented_lagrangian.terms_length(n, constraints.size))
    arrays = run.memory, run.method.packed, iterate.x0, np.empty(work_length(n, n)), terms
    return bool(augmented_lagrangian.run(*records, *arrays, *_kernels(), slack))


@cache
def _kernels() -> tuple[int, int]:
    floats = np.empty(0)
    add_terms = address_of_kernel(augmented_lagrangian.add_terms, 0, floats, floats, 0)
    return address_of_quadratic(), add_terms


def judge_feasible(iterate: Iterate) -> Finding:
    """Return the verdict on a feasible point, with a `cause` if a given derivative is wrong."""
    run, evaluator = iterate.run, iterate.evaluator
    if iterate.is_noisy and run.n <= MAX_BFGS and (finding := judge_on_tangent(iterate)):
        return finding
    with evaluator.probing():
        descent = abs(evaluator.value(iterate.x0) - run.value)
        piecewise = None
        if not run.gradient.any():
            piecewise = PiecewiseConstant(local_problem_at(evaluator, run, iterate.x0))
    # Penalties would give a piecewise constant objective a false curvature.
    if piecewise and piecewise.coarse and piecewise.is_everywhere:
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
        if here - there > max(finding.remaining / 2, SIGNIFICANT * finding.noise):
            return finding
    return stiff


def is_spurious_descent(iterate: Iterate, finding: Finding) -> bool:
    """Whether a finding's lower point is feasible and yet no lower, but for the Lagrangian.

    That shows only that the multipliers are inexact, as they are far out on an asymptote.
    """
    if finding.lower is None:
        return False
    constraints, z = iterate.constraints, finding.lower.x
    with iterate.evaluator.probing():
        is_feasible = not constraints.excess(constraints.values(z)).any()
        return is_feasible and iterate.evaluator.value(z) >= iterate.run.value


def judge_at_scale(iterate: Iterate, height: float) -> Finding:
    """Return the verdict in the units of the start, which for the objective is `height`."""
    run, x0 = iterate.run, iterate.x0
    coarse = copy(iterate)
    coarse.sizes = sizes_of(run.x, x0)
    coarse.spans = np.maximum(iterate.spans, iterate.constraints.reaches(x0, coarse.sizes[None])[0])
    coarse.least_height = height
    finding = _judge_lagrangian(coarse, SOFT, height, EPS * height)
    return finding if finding.is_fading else _judge_lagrangian(coarse, STIFF, height, EPS * height)


def _judge_with_next_multipliers(iterate: Iterate, z: Floats, descent: float) -> Finding | None:
    """Return a minimum, if the multipliers that the Lagrangian's lower point z implies show one.

    A decrease that shrinks as the penalties grow is a sign of wrong multipliers, as at a kink.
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
    """Return the augmented Lagrangian, with multipliers only for strongly active constraints.

    Complementarity zeroes those of inactive ones. Any within the gradients' error are zeroed too.
    """
    penalties, evaluator = iterate.penalties(stiffness), iterate.evaluator
    constraints, multipliers = iterate.constraints, iterate.multipliers
    is_differenced = constraints.are_differenced or evaluator.derivatives is Derivatives.DIFFERENCES
    rtol = math.sqrt(EPS) * (VISIBLE if is_differenced else 1) / stiffness
    is_strong = iterate.is_active & (np.abs(multipliers) > rtol * penalties * iterate.spans)
    return Lagrangian(evaluator, constraints, np.where(is_strong, multipliers, 0.0), penalties)


def _judge_lagrangian(
    iterate: Iterate, stiffness: float, descent: float, least_noise: float = 0.0
) -> Finding:
    run, constraints, n = iterate.run, iterate.constraints, iterate.run.n
    plain = _lagrangian(iterate, stiffness)
    rows = np.flatnonzero(iterate.is_active & np.less(*constraints.limits))
    function = SlackLagrangian(plain, rows, iterate.values, iterate.spans)
    x, x0 = np.append(run.x, function.start), np.append(iterate.x0, 0 * function.start)
    inner = function.evaluator(iterate.evaluator, x)
    # The run's counts set what a test may cost.
    inner.blackbox.nfev, inner.blackbox.njev, _ = iterate.evaluator.counts()
    inner_run = Run(LBFGS(memory=1), x, Tolerances())
    inner_run.move(x, inner.value(x))
    inner_run.progress.nit = run.nit
    if stiffness > SOFT:  # Such penalties could hide a kink from the quick test.
        least_noise = max(least_noise, TINY)
    finding = assess(Solve.around(inner), inner_run, x0, Stop.NOT_YET, False, descent, least_noise)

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
    if finding.is_pole and not _has_pole(iterate):  # The penalty of a constraint that jumps.
        finding.verdict, finding.is_pole = Verdict.UNVERIFIED, False
    if finding.outcome == Outcome.CONSTANT and not finding.stepped and not run.gradient.any():
        finding.verdict = Verdict.MINIMUM  # A constant objective asks only for feasibility.
    return finding


def _has_pole(iterate: Iterate) -> bool:
    """Whether the last digits of the variables account for much of the objective's own value."""
    run, evaluator = iterate.run, iterate.evaluator
    with evaluator.probing():
        values = [evaluator.value(iterate.inside(run.x * (1 + t * CLEAR * EPS))) for t in (1, -1)]
    return not np.abs(np.subtract(values, run.value)).max() <= math.sqrt(EPS) * abs(run.value)
