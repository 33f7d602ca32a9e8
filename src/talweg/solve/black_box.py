"""The default strategy for a function of which only the values are known.

It starts as for any other, with forward differences. If the values prove noisy, `noisy` takes over.
Once the steps are too short for those differences, the quick test comes next: its Newton step is
more accurate than further steps by central differences, and has to be paid for anyway.
"""

import math
from functools import partial

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.differences import Interruption, Sign
from talweg.problem.blackbox.noise_level import NoiseLevel, find_noise
from talweg.solve import sizes
from talweg.solve.assessment import conclude, fill_gradient, quick_minimum
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding
from talweg.verdict.thresholds import MISFIT

_FALSE_ALARMS = 3
"""Kinks look like noise again and again, and each look takes some tens of calls."""


def minimize_by_differences(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Return the last run and the verdict on its end."""
    method, steps = sizes.general_attempt(len(x0), is_traced=False)
    awaited = set(Sign) if len(x0) <= sizes.MAX_NOISY else set()
    advance = partial(solve.try_for, steps, method, x0)
    for alarm in range(_FALSE_ALARMS + 1):
        try:
            with solve.evaluator.blackbox.interrupting(awaited if alarm < _FALSE_ALARMS else set()):
                run = advance()
            break
        except Interruption as interruption:
            sign, x, f = interruption.sign, interruption.x, interruption.f
        assert solve.run is not None
        if sign is Sign.SHORT_MOVE:
            awaited.remove(sign)
            if finding := _test_early(solve, solve.run, x0, x, f):
                return solve.run, finding
        if level := find_noise(solve.evaluator, sign, x, f, x0):
            return _minimize_with_noise(solve, level, x, f, x0)
        advance = partial(solve.follow, solve.run)
    return conclude(solve, run, x0)


def _minimize_with_noise(
    solve: Solve, level: NoiseLevel, x: Floats, f: float, x0: Floats
) -> tuple[Run, Finding]:
    from talweg.solve.noisy import NoisySolve

    return NoisySolve(solve, level, x, f, x0).carry_out()


def _test_early(solve: Solve, run: Run, x0: Floats, x: Floats, f: float) -> Finding | None:
    """End `run` if the quick test finds a minimum from x. If not, it must be able to go on."""
    evaluator, end = solve.evaluator, Run(run.method, x0, run.tolerances)
    end.move(x, f)
    finding = evaluator.confirm(x, f) and quick_minimum(evaluator, end, x0, Stop.ROUNDING, True)
    # A variable that is small, but not zero, may have been corrected in its leading digits.
    moves, own = np.abs(end.x - x), np.abs(end.x)
    if finding and ((MISFIT**2 * own < moves) & (moves < own)).any():
        finding = quick_minimum(evaluator, end, x0, Stop.ROUNDING, True)
    if not finding:
        return None
    # The point is the minimum of the test's model, which has no slope but against a bound.
    solve.jump(run, end.x, end.value, math.nan if len(finding.held) else np.zeros(len(x)))
    if run.lacks_gradient:
        fill_gradient(evaluator, run)
    run.finish(Stop.ROUNDING)
    finding.run = run
    return finding
