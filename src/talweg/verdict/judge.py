"""The order of the optimality tests. They never move the point, but may return a lower one.

A quick test settles the common case, a smooth and strict minimum. Anything else gets the thorough
test, which first estimates the noise. A function that is stochastic, is discontinuous, or comes
with a wrong gradient is replaced by a surrogate to which the same tests apply.
"""

import time
from functools import partial

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.printed_digits import find_digits
from talweg.problem.evaluator import Evaluator
from talweg.verdict.discontinuities import Discontinuities
from talweg.verdict.examination import WITH_LOWER, Examination
from talweg.verdict.finding import Finding, Point
from talweg.verdict.gradient_check import is_gradient_random, wrong_slopes
from talweg.verdict.gradient_sampling import is_stationary
from talweg.verdict.local_model import Outcome
from talweg.verdict.local_problem import LocalProblem, unit
from talweg.verdict.piecewise_constant import PiecewiseConstant
from talweg.verdict.verdict import Test, Verdict

AVERAGED = (8, 64)
"""The sample sizes for averaging a stochastic function, once single calls show nothing lower."""
_CHEAP_MEAN = 0.01
"""Seconds. A test takes some hundreds of means, and then a few seconds in all."""


def judge(problem: LocalProblem, is_quick_done: bool = False) -> Finding:
    """Return the verdict on a point, without regard to any tolerance of the run.

    An error that the user's function raises at a probe is not passed on. It is missing evidence.
    """
    with problem.evaluator.probing() as failures:
        finding = (None if is_quick_done else _test_quickly(problem)) or _test_thoroughly(problem)
    if finding.lower is None and finding.outcome != Outcome.STRICT:
        for z, error in failures:
            if (np.abs(z - problem.x) < problem.sizes).all():  # A profile may end further out.
                finding.verdict, finding.outcome = Verdict.UNVERIFIED, Outcome.INCONCLUSIVE
                finding.cause = f"the function raised {type(error).__name__} at a probe: {error}"
                break
    return finding


def _test_quickly(problem: LocalProblem) -> Finding | None:
    effort = problem.effort
    for is_dense in [False] * (effort.products > 0) + [True] * effort.may_be_dense:
        examination = Examination(problem, is_dense, is_thorough=False)
        if (outcome := examination.test()) != Outcome.OPEN:
            return examination.finding(outcome)
    return None


def _test_thoroughly(problem: LocalProblem, may_adapt: bool = True) -> Finding:
    examination, outcome = _examine(problem)
    info, finding = examination.info, examination.finding(outcome)
    if info.is_gradient_wrong:
        is_random = is_gradient_random(problem)
        wrong = [] if is_random else wrong_slopes(problem, info.noise)
        is_useless = wrong or is_random or info.is_noisy  # If not, it jumps at a slight kink.
        other = problem.by_values() if is_useless else problem._replace(trusts_gradient=True)
        finding = _test_thoroughly(other, may_adapt)
        finding.wrong_slopes = wrong
    elif info.is_random:
        finding = _test_means(problem, examination, outcome)
    elif (info.has_jumps or info.is_noisy) and may_adapt and examination.is_dense:
        finding = _test_around_jumps(problem, examination, finding)
    elif info.has_jumps and finding.lower is None:
        finding.cause = "the function jumps here"
    return finding


def _examine(problem: LocalProblem, ignores_scatter: bool = False) -> tuple[Examination, int]:
    examination = Examination(problem, problem.effort.may_be_dense, is_thorough=True)
    outcome = examination.measure_noise(ignores_scatter) or examination.test()
    if outcome == Outcome.OPEN and Test.KINKS in examination.tests:
        outcome = is_stationary(problem, examination.model)
    return examination, outcome


def _test_means(problem: LocalProblem, examination: Examination, outcome: int) -> Finding:
    """Test ever larger sample means of a stochastic function, while that is called for.

    Unless the user asks for means, that is only where single calls are cheap and decide nothing.
    """
    budget = problem.evaluator.budget
    asked = None if budget is None else budget.average
    for count in sample_sizes(asked):
        if outcome in WITH_LOWER or (outcome == Outcome.STRICT and asked is None):
            break
        if asked is None and not is_cheap_to_average(problem.evaluator, problem.x, count):
            break
        examination, outcome = _examine(problem.by_values(partial(_mean, problem, count)))
    return examination.finding(outcome)


def sample_sizes(asked: int | None) -> list[int]:
    """Return the sizes of the means to try in turn, up to any that the user has `asked` for."""
    counts = AVERAGED if asked is None else [*(k for k in AVERAGED if k < asked), asked]
    return [count for count in counts if count > 1]


def is_cheap_to_average(evaluator: Evaluator, x: Floats, count: int) -> bool:
    """Whether so many calls for each value would cost no time that matters. It times one."""
    started = time.perf_counter()
    evaluator.value(x)
    return count * (time.perf_counter() - started) <= _CHEAP_MEAN


def _mean(problem: LocalProblem, count: int, z: Floats) -> float:
    problem.evaluator.prefetch([z] * count)
    return sum(problem.evaluator.value(z) for _ in range(count)) / count


def _test_around_jumps(
    problem: LocalProblem, examination: Examination, finding: Finding
) -> Finding:
    """Return the verdict where the values are piecewise constant, discontinuous or noisy."""
    values = partial(np.apply_along_axis, problem.value, 1)
    if digits := find_digits(values, problem.x, problem.f, problem.sizes, problem.box):
        return _test_thoroughly(problem.by_values()._replace(step=digits.unit(problem.f)), False)
    piecewise = PiecewiseConstant(problem)
    if piecewise.coarse:
        return _test_constant_piece(problem, piecewise)
    if piecewise.rounding > finding.noise and examination.info.has_jumps:
        return _test_thoroughly(problem.by_values()._replace(step=piecewise.rounding), False)
    if finding.cliffs:
        discontinuities = Discontinuities(problem, finding.cliffs, examination.model.widths)
        inner = _test_thoroughly(discontinuities.problem, False)
        inner.held, inner.cliffs = finding.held, finding.cliffs
        inner.lower = inner.lower and Point(*discontinuities.move_inward(inner.lower.x)[:2])
        inner.is_kinked = finding.is_kinked
        return inner
    if finding.outcome == Outcome.CONSTANT:  # What seemed noise may be all the shape that there is.
        examination, outcome = _examine(problem, ignores_scatter=True)
        return examination.finding(outcome)
    return finding


def _test_constant_piece(problem: LocalProblem, piecewise: PiecewiseConstant) -> Finding:
    """A constant piece is a plateau. With smooth variables too, the lowest found is a minimum."""
    finding = Finding(Verdict.PLATEAU)
    finding.outcome, finding.tests = Outcome.CONSTANT, [Test.STEPS]
    lower = piecewise.lowest_piece()
    if lower is None and not piecewise.is_everywhere:
        lower = piecewise.lowest_neighbour()
    if lower is not None:
        finding.outcome, finding.lower = Outcome.PLATEAU, lower
        finding.remaining, finding.direction = problem.f - lower.value, unit(lower.x - problem.x)
    elif not piecewise.is_everywhere:
        rest = _test_thoroughly(problem.holding(piecewise.coarse, problem.x), False)
        is_constant_too = rest.is_noisy and len(rest.flat) + len(rest.held) == len(problem.x)
        if not is_constant_too:
            finding, rest.tests = rest, [*rest.tests, Test.STEPS]
            finding.held = [i for i in rest.held if i not in piecewise.coarse]
    finding.stepped = piecewise.coarse
    return finding
