"""Finds where a step first crosses a switch, and takes the state across it."""

import math

from talweg.native.kernel import Floats, helper, inlined
from talweg.native.nested.brent import bracket_space, narrow, open_bracket
from talweg.native.nested.ode.state import POINT, SPARE, Run, Y, evaluate, interpolate, row
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, copy

SAMPLES = 4
"""Of the margins within a step, beside those at its start."""
CROSSED = SAMPLES + 1
"""The row of the samples that holds the margins just past a switch."""
_MAX_ITERATIONS = 200


@inlined
def samples(run: Run) -> Floats:
    return floats_at(run.samples, (CROSSED + 1, run.switches))


@helper
def modes(run: Run) -> tuple[Floats, Floats, Floats]:
    """Return the modes, those that follow a switch, and the indicator of the margin crossed."""
    rows = floats_at(run.clock + 8, (3, run.switches))
    return rows[0], rows[1], rows[2]


@helper
def _sample_time(run: Run, k: int) -> float:
    return run.t + run.h * (k / SAMPLES)


@helper
def is_violated(margins: Floats) -> bool:
    for margin in margins:  # noqa: SIM110 - Numba has no generators
        if margin < 0:
            return True
    return False


@helper
def sample_margins(run: Run) -> int:
    """Sample the step just taken up to the first violation, and return its number, or else 0."""
    margins = samples(run)
    for k in range(SAMPLES + 1):
        t = _sample_time(run, k)
        if k:
            interpolate(run, t, run.states)
        evaluate(run, run.margins, t, row(run, POINT if k else Y), margins[k])
        if k and is_violated(margins[k]):
            return k
    return 0


@helper
def may_dip(run: Run, count: int) -> bool:
    """Whether a parabola through three of the first `count` samples dips towards a crossing."""
    margins = samples(run)
    for k in range(1, count - 1):
        for j in range(run.switches):
            a, b, c = margins[k - 1, j], margins[k, j], margins[k + 1, j]
            curvature, slope = a - 2 * b + c, (c - a) / 2
            if abs(slope) < curvature and b - slope * slope / (2 * curvature) < min(a, b, c) / 2:
                return True
    return False


@helper
def _least(run: Run, margins: Floats, violated: Floats) -> float:
    least = math.inf
    for j in range(run.switches):
        if violated[j] < 0:
            least = min(least, margins[j])
    return least


@helper
def locate(run: Run, k: int) -> float:
    """Return the time just past the crossing between sample k and the one before it."""
    margins = samples(run)
    violated, trial = margins[k], margins[CROSSED]
    before, after = max(0.0, _least(run, margins[k - 1], violated)), _least(run, violated, violated)
    s = open_bracket(bracket_space(), _sample_time(run, k - 1), before, _sample_time(run, k), after)
    for _ in range(_MAX_ITERATIONS):
        if not narrow(s, EPS * abs(run.h)):
            break
        interpolate(run, s.b, run.states)
        evaluate(run, run.margins, s.b, row(run, POINT), trial)
        s.fb = _least(run, trial, violated)
    return s.b if s.fb < 0 else s.c


@helper
def read_switch(run: Run, t: float) -> None:
    """Note which modes hold at POINT, which is just past a switch, and which margin it crossed."""
    margins, (_, following, crossed) = samples(run)[CROSSED], modes(run)
    evaluate(run, run.margins, t, row(run, POINT), margins)
    evaluate(run, run.right_modes, t, row(run, POINT), following)
    is_found = False
    for j in range(run.switches):
        crossed[j] = margins[j] < 0 and not is_found
        is_found |= margins[j] < 0


@helper
def cross(run: Run, t: float, y: Floats) -> None:
    """Go on from POINT in the new modes, with the jump of the sensitivities as it is at (t, y)."""
    n = run.states
    if run.size > n:
        evaluate(run, run.jump, t, y, row(run, SPARE))
        copy(row(run, SPARE)[n:], row(run, Y)[n:])
    copy(row(run, POINT)[:n], row(run, Y))
    copy(modes(run)[1], modes(run)[0])
