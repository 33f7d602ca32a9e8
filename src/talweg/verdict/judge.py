"""The verdict on the point at which a search stopped: the quickest test that can settle it."""

import math
import time
from contextlib import suppress
from ctypes import addressof

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.verdict import bowl
from talweg.verdict.bowl import DIGITS, Bowl, Mode
from talweg.verdict.examine import examine
from talweg.verdict.finding import BowlFinding, Finding, Point
from talweg.verdict.probe import Probe, hushed, sizes_of
from talweg.verdict.tolerance import (
    FAINT,
    Tolerance,
    allowed_slack,
    is_out_of_range,
    stopped_by_tolerance,
)
from talweg.verdict.verdict import Verdict
from talweg.verdict.wide import Krylov, directions_from_values

SMALL = 12
"""Up to this many variables, the whole Hessian is measured unless the function is slow."""
SLOW = 0.002
"""The seconds that a call of a slow function takes."""
SHARE = 1 / 3
"""The most that a routine check of the whole Hessian may add to the solve's evaluations."""
LONG = 500
"""The steps after which a search that has not ended is examined."""
DENSE = 400
DENSE_BY_VALUES = 150
"""Up to this many variables, any doubt is settled in all directions."""

_BY_STOP = {
    Stop.UNBOUNDED: Verdict.UNBOUNDED,
    Stop.DIVERGED: Verdict.DIVERGED,
    Stop.UNDEFINED: Verdict.UNDEFINED,
    Stop.ITERATIONS: Verdict.BUDGET,
    Stop.EVALUATIONS: Verdict.BUDGET,
    Stop.TIME: Verdict.BUDGET,
    Stop.CALLBACK: Verdict.INTERRUPTED,
    Stop.INTERRUPTED: Verdict.INTERRUPTED,
}
# Plain names, as each look-up in an enum costs a tenth of the whole check.
_MINIMUM, _BOTTOM, _SIDE = Verdict.MINIMUM, Bowl.BOTTOM.value, Bowl.SIDE.value
_GRADIENTS, _POLISH = Mode.GRADIENTS.value, Mode.POLISH.value


def judge(evaluator: Evaluator, run: Run, x0: Floats | None = None, mend: bool = False) -> Finding:
    """Return the verdict on the end of `run`, in a solve that started at x0.

    With `mend`, the caller will go on from any lower point that is found, and `run` may be moved
    by a last Newton step. Nothing is evaluated after a limit of evaluations or time, or an
    interruption.
    """
    x0 = run.x0 if x0 is None else x0
    if run.stop in _BY_STOP:
        finding = _judge_cut_short(evaluator, run, x0, mend)
    else:
        if run.n <= SMALL and evaluator.objective.traced:  # The common case, by the shortest way.
            work = np.empty(bowl.work_length(run.n))
            mode = _GRADIENTS | _POLISH if mend and not stopped_by_tolerance(run) else _GRADIENTS
            if _locate(evaluator, run, x0, work, mode) == _BOTTOM:
                return BowlFinding(_MINIMUM, run, work)
        with hushed():
            finding = _judge(evaluator, run, x0, mend)
    finding.run = run
    return finding


def judge_thoroughly(evaluator: Evaluator, run: Run, x0: Floats) -> Finding:
    """Do as `judge` does with `mend`, for a function that is known to have kinks or noise."""
    with hushed():
        finding = _judge_by_examining(evaluator, run, x0, True)
    finding.run = run
    return finding


def is_boundless(point: Point, x0: Floats) -> bool:
    """Whether a descent that has reached `point` is taken to go on for ever."""
    return is_out_of_range(point.value, np.abs(point.x).max(), np.abs(x0).max())


def fill_gradient(evaluator: Evaluator, run: Run) -> None:
    """Compute the gradient at the end of `run`, if it is missing. It stays NaN on an error."""
    if math.isnan(run.gradient[0]):
        with suppress(Exception):
            evaluator.value_and_gradient(run.x, run.gradient)


def _judge(evaluator: Evaluator, run: Run, x0: Floats, mend: bool) -> Finding:
    has_gradient = evaluator.derivatives is not Derivatives.DIFFERENCES
    if has_gradient or evaluator.function.box is not None:
        fill_gradient(evaluator, run)
    is_early = stopped_by_tolerance(run)
    if _can_afford_hessian(evaluator, run, has_gradient):
        work = np.empty(bowl.work_length(run.n))
        mode = _GRADIENTS * has_gradient | _POLISH * (mend and not is_early)
        before = run.value
        for _ in range(3):
            place = _locate(evaluator, run, x0, work, mode)
            if place != _SIDE or not mode & _POLISH:
                break
        if run.value != before and not has_gradient:
            run.gradient[:] = math.nan
            fill_gradient(evaluator, run)
        finding = BowlFinding(_MINIMUM, run, work)
        if place == _BOTTOM:
            return finding
        if place == _SIDE and not mode & _POLISH:
            bottom = Point(run.x + finding.step, run.value - finding.remaining)
            if Tolerance(Probe(evaluator, run.x, run.value, x0), run).covers(bottom):
                return finding
    elif has_gradient:
        with suppress(Exception):
            slack = 1e-3 if is_early else 1e-7 if mend else DIGITS
            if found := Krylov(evaluator, run, x0).check(_krylov_budget(evaluator, run), slack):
                return found
    elif run.n <= DENSE_BY_VALUES and run.nit > 1:
        with suppress(Exception):
            directions, is_benign = directions_from_values(evaluator, run, x0)
            if is_benign and (found := _judge_in_part(evaluator, run, x0, mend, directions)):
                return found
    return _judge_by_examining(evaluator, run, x0, mend)


def _judge_in_part(
    evaluator: Evaluator, run: Run, x0: Floats, mend: bool, directions: list[Floats]
) -> Finding | None:
    """Return a minimum if these directions show a smooth one, at or very near the point."""
    probe = Probe(evaluator, run.x.copy(), run.value, x0)
    finding = examine(probe, directions)
    if finding.is_kinked or finding.is_noisy or finding.flat or finding.cliffs:
        return None
    if finding.verdict is Verdict.STALLED and finding.lower is not None:
        is_slight = probe.reach(finding.lower.x - probe.x) <= 1e-7
        if is_slight or (
            (stopped_by_tolerance(run) or not mend) and Tolerance(probe, run).covers(finding.lower)
        ):
            finding.verdict, finding.is_approximate = _MINIMUM, not is_slight
    return finding if finding.verdict is _MINIMUM else None


def _judge_by_examining(evaluator: Evaluator, run: Run, x0: Floats, mend: bool) -> Finding:
    finding = _examine(evaluator, run, x0, allowed_slack(run.progress, run.stop))
    if finding.lower is None or finding.verdict is _MINIMUM:
        return finding
    # Where many kinks meet at zero, a search strays from the tip by rounding, however often.
    is_stray = finding.verdict is Verdict.SADDLE and finding.remaining <= FAINT * abs(run.value)
    is_stray &= bool((np.abs(finding.lower.x - run.x) <= 1e-11 * sizes_of(run.x, x0)).all())
    if mend and not (is_stray or stopped_by_tolerance(run) or finding.wrong_slopes):
        return finding

    lowest, end = _follow_fall(evaluator, run, x0, finding, finding.lower)
    if end is not None:
        end.remaining, end.wrong_slopes = run.value - lowest.value, finding.wrong_slopes
        return end
    if finding.wrong_slopes:
        finding.verdict = Verdict.STALLED
    elif finding.verdict is Verdict.STALLED and run.stop is Stop.GRADIENT and not finding.is_kinked:
        finding.verdict = Verdict.PLATEAU
    finding.lower, finding.remaining = lowest, run.value - lowest.value
    return finding


def _follow_fall(
    evaluator: Evaluator, run: Run, x0: Floats, first: Finding, lowest: Point
) -> tuple[Point, Finding | None]:
    """Go on down without moving `run`, and return the lowest point.

    With it comes the finding there, if the way ends there and within the run's tolerance.
    """
    tolerance = Tolerance(Probe(evaluator, run.x, run.value, x0), run, first.noise)
    for _ in range(8 if run.n <= DENSE else 2):
        if not tolerance.covers(lowest, is_valley=True):
            return lowest, None
        shadow = Run(run.method, lowest.x, run.tolerances)
        shadow.progress.value, shadow.gradient[:] = lowest.value, math.nan
        end = _examine(evaluator, shadow, x0, DIGITS)
        if end.lower is None or end.verdict is _MINIMUM:
            is_valley = len(end.flat) > 0
            break
        lowest = end.lower
    else:
        if end.remaining > 1e-3 * (run.value - lowest.value):
            return lowest, None
        end.verdict, is_valley = _MINIMUM, True  # It still falls, but that is dying down.
    if end.verdict is Verdict.STALLED or not tolerance.covers(lowest, is_valley):
        return lowest, None
    end.lower, end.is_approximate = None, True
    return lowest, end


def _examine(evaluator: Evaluator, run: Run, x0: Floats, slack: float) -> Finding:
    """Examine the end of `run`: in all directions, or in a few if there are too many."""
    directions = None
    if evaluator.derivatives is Derivatives.DIFFERENCES:
        if run.n > DENSE_BY_VALUES:
            directions = []
            with suppress(Exception):
                directions = directions_from_values(evaluator, run, x0)[0]
    elif run.n > DENSE:
        fill_gradient(evaluator, run)
        directions = []
        with suppress(Exception):
            directions = Krylov(evaluator, run, x0).directions(2 * _krylov_budget(evaluator, run))
    if directions is not None and not directions:
        return Finding(Verdict.STALLED)
    return examine(Probe(evaluator, run.x.copy(), run.value, x0), directions, slack)


def _judge_cut_short(evaluator: Evaluator, run: Run, x0: Floats, mend: bool) -> Finding:
    """Return the verdict on a search that did not end by its own tests."""
    finding, stop = Finding(_BY_STOP[run.stop]), run.stop
    if stop is Stop.ITERATIONS and mend and run.nit >= LONG and run.n <= DENSE:
        # So long a search may be crawling, or jittering at a kink.
        with hushed():
            finding = _examine(evaluator, run, x0, DIGITS)
        if finding.verdict is not _MINIMUM and not finding.is_fading:
            finding.verdict = Verdict.BUDGET
    elif stop is Stop.ITERATIONS and run.n <= SMALL:
        has_gradient = evaluator.derivatives is not Derivatives.DIFFERENCES
        work = np.empty(bowl.work_length(run.n))
        work[0] = math.nan
        with hushed():
            if has_gradient:
                fill_gradient(evaluator, run)
            place = _locate(evaluator, run, x0, work, _GRADIENTS * has_gradient)
        if not math.isnan(work[0]):
            is_exact = place == _BOTTOM and work[0] == 0
            return BowlFinding(_MINIMUM if is_exact else Verdict.BUDGET, run, work)
    elif stop is Stop.UNBOUNDED and not is_boundless(Point(run.x, run.value), x0):
        # A line search that never sees a rise may be on its way to a plateau instead.
        with hushed():
            finding = _examine(evaluator, run, x0, DIGITS)
        if finding.lower is not None and finding.verdict is not _MINIMUM:
            finding.verdict = Verdict.UNBOUNDED
    elif stop is Stop.DIVERGED:
        from talweg.methods.stability import safe_rate

        with hushed(), suppress(Exception):
            finding.safe_rate = safe_rate(evaluator, run)
    elif stop is Stop.UNDEFINED:
        from talweg.methods.stability import refused_point

        with hushed():
            if math.isfinite(run.value) and not np.isfinite(run.gradient).all():
                # Only the gradient is undefined, as it is at the tip of a cone.
                found = _examine(evaluator, run, x0, DIGITS)
                if found.verdict is _MINIMUM or (mend and found.lower is not None):
                    return found
            finding.cause = evaluator.explain_undefined(refused_point(run))
    return finding


def _locate(evaluator: Evaluator, run: Run, x0: Floats, work: Floats, mode: int) -> int:
    try:
        objective, progress = addressof(evaluator.objective), addressof(run.progress)
        return bowl.run(objective, progress, run.memory, x0, work, mode)
    except Exception:  # The user's function objects to a probe.
        return Bowl.UNKNOWN.value


def _can_afford_hessian(evaluator: Evaluator, run: Run, has_gradient: bool) -> bool:
    n, spent = run.n, evaluator.counts()[0]
    if n > (DENSE if has_gradient else DENSE_BY_VALUES):
        return False
    is_asked = run.stop is Stop.NOT_YET  # There was no search: the verdict is the whole job.
    if n <= 3 or is_asked or (2 * n if has_gradient else n * (n + 7) / 2) <= SHARE * spent:
        return True
    if evaluator.objective.traced:
        return n <= SMALL or 2 * n * evaluator.work + n**3 <= 2e6
    return n <= SMALL and not _is_slow(evaluator, run.x, spent)


def _is_slow(evaluator: Evaluator, x: Floats, spent: int) -> bool:
    """Whether calls are slow, both now and on average, as a pause or a compile upsets only one."""
    before = time.perf_counter()
    evaluator.value(x)
    after, watch = time.perf_counter(), evaluator.watch
    return after - before > SLOW and watch is not None and after - watch.started > SLOW * spent


def _krylov_budget(evaluator: Evaluator, run: Run) -> int:
    """Return how many products to spend. A search that hardly moved has ruled out little."""
    return 40 if run.nit < 2 else min(max(evaluator.counts()[1] // 12, 4), 60)
