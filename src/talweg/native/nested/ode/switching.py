"""Finds where a step first crosses a switch, and takes the state across it."""

import math

from talweg.native.kernel import Floats, helper, inlined
from talweg.native.nested.brent import bracket_space, narrow, open_bracket
from talweg.native.nested.ode.state import (
    NEW,
    POINT,
    SPARE,
    Integration,
    Y,
    evaluate,
    interpolate,
    row,
)
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, copy, largest

SAMPLES = 4
"""Of the margins within a step, beside those at its start."""
CROSSED = SAMPLES + 1
"""The row of the samples that holds the margins just past a switch."""
_PEAKS, _FINAL_MODES, SAMPLE_ROWS = range(CROSSED + 1, CROSSED + 4)
_UNRESOLVED = 0.1
"""A fourth difference, as a share of the margin. A sine has it at a third of a period in a step."""
_NOISE = 1e-6
"""The share of its peak below which a margin may be noise, as a decayed state is."""
_MAX_ITERATIONS = 200
"""A safeguard in locating a switch: about four times the 52 bisections that reach rounding."""


@inlined
def samples(run: Integration) -> Floats:
    return floats_at(run.samples, (SAMPLE_ROWS, run.switches))


@helper
def modes(run: Integration) -> tuple[Floats, Floats, Floats]:
    """Return the modes, those that follow a switch, and the indicator of the margin crossed."""
    rows = floats_at(run.clock + 8, (3, run.switches))
    return rows[0], rows[1], rows[2]


@helper
def _sample_time(run: Integration, k: int) -> float:
    return run.t + run.h * (k / SAMPLES)


@helper
def is_violated(margins: Floats) -> bool:
    for margin in margins:  # noqa: SIM110 - Numba has no generators
        if margin < 0:
            return True
    return False


@helper
def sample_margins(run: Integration) -> int:
    """Sample the step just taken, and return the number of the first violation, or else 0."""
    margins, first = samples(run), 0
    for k in range(SAMPLES + 1):
        t = _sample_time(run, k)
        if k:
            interpolate(run, t, run.states)
        evaluate(run, run.margins, t, row(run, POINT if k else Y), margins[k])
        if not first and is_violated(margins[k]):
            first = k
    return first


@helper
def may_hide_crossings(run: Integration) -> bool:
    """Whether some margin may cross zero between its samples, so that the step is too long.

    That is so if the samples fail to resolve it, or a parabola through three of them dips.
    """
    g = samples(run)
    for j in range(run.switches):
        size = max(abs(g[0, j]), abs(g[1, j]), abs(g[2, j]), abs(g[3, j]), abs(g[4, j]))
        g[_PEAKS, j] = max(g[_PEAKS, j], size)
        if not size > _NOISE * g[_PEAKS, j]:
            continue
        if abs(g[0, j] - 4 * g[1, j] + 6 * g[2, j] - 4 * g[3, j] + g[4, j]) > _UNRESOLVED * size:
            return True
        for k in range(1, SAMPLES):
            a, b, c = g[k - 1, j], g[k, j], g[k + 1, j]
            curvature, slope, least = a - 2 * b + c, (c - a) / 2, min(a, b, c)
            if least > 0 and abs(slope) < curvature and b - slope**2 / (2 * curvature) < least / 2:
                return True
    return False


@helper
def _least(run: Integration, margins: Floats, violated: Floats) -> float:
    least = math.inf
    for j in range(run.switches):
        if violated[j] < 0:
            least = min(least, margins[j])
    return least


@helper
def locate(run: Integration, k: int) -> float:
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
def read_switch(run: Integration, t: float) -> None:
    """Note the margins at POINT, which is just past a switch, and the modes that hold there."""
    evaluate(run, run.margins, t, row(run, POINT), samples(run)[CROSSED])
    evaluate(run, run.right_modes, t, row(run, POINT), modes(run)[1])


@helper
def cross(run: Integration, t: float, y: Floats) -> None:
    """Go on from POINT in the new modes, with the jump of the sensitivities as it is at (t, y).

    Switches that fall together are crossed in turn, as each may move with other parameters.
    """
    n, (now, following, crossed) = run.states, modes(run)
    margins, final = samples(run)[CROSSED], samples(run)[_FINAL_MODES]
    copy(following, final)
    for j in range(run.switches):
        if run.size > n and margins[j] <= 0 and now[j] != final[j]:
            for i in range(run.switches):
                following[i] = now[i] if i > j and margins[i] <= 0 else final[i]
                crossed[i] = i == j
            evaluate(run, run.jump, t, y, row(run, SPARE))
            copy(row(run, SPARE)[n:], y[n:])
            copy(following, now)
    copy(y[n:], row(run, Y)[n:])
    copy(row(run, POINT)[:n], row(run, Y))
    copy(final, now)


@helper
def cross_at_start(run: Integration, span: float) -> None:
    """Cross the switches that lie at the first time, as that of a lag of zero does.

    The solution has a kink in the lag there. This gives the derivative on its sloping side.
    """
    y, point, now = row(run, Y), row(run, POINT), modes(run)[0]
    before = run.t - math.copysign(EPS * (abs(run.t) + abs(span)), span)
    evaluate(run, run.right_modes, before, y, now)
    copy(y, point)
    copy(y, row(run, NEW))
    read_switch(run, run.t)
    cross(run, run.t, point)
    if not largest(y) < math.inf:  # The slope need not be defined before the start.
        copy(row(run, NEW), y)
