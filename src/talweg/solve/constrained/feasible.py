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
from talweg.solve.policy import address_of_quadratic, assess, subject_at
from talweg.solve.solving import Solve
from talweg.solve.tolerance import DIGITS
from talweg.verdict import lagrangian
from talweg.verdict.candidate import Candidate
from talweg.verdict.constrained import wrong_derivative
from talweg.verdict.finding import Finding, Point
from talweg.verdict.site import Outcome, work_length
from talweg.verdict.stairs import Stairs
from talweg.verdict.thresholds import MATTERS, TINY, VISIBLE
from talweg.verdict.verdict import Test, Verdict

SOFT, STIFF = 1e2, 1e5
"""How much more than the objective the penalties curve, in a first verdict and in a second."""

_CONVERGED = frozenset((Stop.GRADIENT, Stop.STEP, Stop.VALUE, Stop.ROUNDING))


def is_strict_minimum(candidate: Candidate) -> bool:
    """Whether the candidate is known for one, or ends an SQP search and the quick test agrees."""
    if candidate.is_strict_minimum:
        return True
    run, evaluator, constraints = candidate.run, candidate.evaluator, candidate.constraints
    if not (run.stop in _CONVERGED and type(run.method) is SQP):
        return False
    if not (evaluator.is_branchless and all(row.is_branchless for row in constraints.evaluators)):
        return False
    slack = DIGITS / 1000 if run.stop is Stop.ROUNDING else DIGITS
    n, records = run.n, (addressof(evaluator.objective), addressof(run.progress))
    spaces = np.empty(work_length(n, n)), np.empty(lagrangian.terms_length(n, constraints.size))
    arrays = run.memory, run.method.packed, candidate.x0, *spaces
    return bool(lagrangian.run(*records, *arrays, *_kernels(), slack))


@cache
def _kernels() -> tuple[int, int]:
    floats = np.empty(0)
    return address_of_quadratic(), address_of_kernel(lagrangian.add_terms, 0, floats, floats, 0)


def judge_feasible(candidate: Candidate) -> Finding:
    """Return the verdict on a feasible point, with a `cause` if a given derivative is wrong."""
    run, evaluator = candidate.run, candidate.evaluator
    with evaluator.probing():
        descent = abs(evaluator.value(candidate.x0) - run.value)
        stairs = None if run.gradient.any() else Stairs(subject_at(evaluator, run, candidate.x0))
    if stairs and stairs.coarse and stairs.is_everywhere:  # Penalties would lend it a curvature.
        finding = Finding(Verdict.PLATEAU, run)
        finding.stepped, finding.tests = stairs.coarse, [Test.STEPS]
        return finding
    descent = descent if descent < math.inf else 0.0
    finding = _judge_lagrangian(candidate, SOFT, descent)
    if finding.wrong_slopes:
        with evaluator.probing():
            finding.wrong_slopes, finding.cause = (), wrong_derivative(candidate)
    if finding.verdict is Verdict.MINIMUM or finding.cause:
        return finding
    stiff = _judge_lagrangian(candidate, STIFF, descent)
    stiff.wrong_slopes = ()
    if stiff.lower is not None and VISIBLE * stiff.remaining < finding.remaining:
        stiff = _judge_with_next_multipliers(candidate, stiff.lower.x, descent) or stiff
    if stiff.verdict is not Verdict.MINIMUM:
        return finding if stiff.lower is None else stiff
    if finding.lower is not None:  # It may be lower under the stiff penalties too.
        with evaluator.probing():
            here, there = map(_lagrangian(candidate, STIFF).value, (run.x, finding.lower.x))
        if here - there > max(finding.remaining / 2, MATTERS * finding.noise):
            return finding
    return stiff


def _judge_with_next_multipliers(candidate: Candidate, z: Floats, descent: float) -> Finding | None:
    """Return a minimum, if the multipliers that the Lagrangian's lower point z implies show one.

    A fall that shrinks as the penalties grow is the mark of wrong multipliers, as at a kink.
    """
    given, stiff = candidate.multipliers, _lagrangian(candidate, STIFF)
    with candidate.evaluator.probing():
        candidate.multipliers = stiff.next_multipliers(candidate.constraints.values(z))
    finding = _judge_lagrangian(candidate, STIFF, descent)
    if finding.verdict is Verdict.MINIMUM:
        return finding
    candidate.multipliers = given
    return None


def _lagrangian(candidate: Candidate, stiffness: float) -> Lagrangian:
    """Return it without the multipliers that are within the error of the slopes."""
    penalties, evaluator = candidate.penalties(stiffness), candidate.evaluator
    constraints, multipliers = candidate.constraints, candidate.multipliers
    is_differenced = constraints.are_differenced or evaluator.derivatives is Derivatives.DIFFERENCES
    share = math.sqrt(EPS) * (VISIBLE if is_differenced else 1) / stiffness
    is_strong = candidate.is_tight & (np.abs(multipliers) > share * penalties * candidate.spans)
    return Lagrangian(evaluator, constraints, np.where(is_strong, multipliers, 0.0), penalties)


def _judge_lagrangian(candidate: Candidate, stiffness: float, descent: float) -> Finding:
    run, constraints, n = candidate.run, candidate.constraints, candidate.run.n
    plain = _lagrangian(candidate, stiffness)
    rows = np.flatnonzero(candidate.is_tight & np.less(*constraints.limits))
    function = SlackLagrangian(plain, rows, candidate.values, candidate.spans)
    x, x0 = np.append(run.x, function.start), np.append(candidate.x0, 0 * function.start)
    inner = function.evaluator(candidate.evaluator, x)
    # The search's counts set what a test may cost.
    inner.blackbox.nfev, inner.blackbox.njev, _ = candidate.evaluator.counts()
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
