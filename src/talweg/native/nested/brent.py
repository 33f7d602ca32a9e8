"""Brent's method for a bracketed root, by reverse communication.

    bracket = open_bracket(space, a, f(a), b, f(b))
    while narrow(bracket, tolerance):
        bracket.fb = f(bracket.b)

The best point is then b, and the root lies between b and c. Zero counts as positive.
"""

import math
from ctypes import Structure, c_double, sizeof

from talweg.native.kernel import helper
from talweg.native.pointers import record_at, zeroed_space
from talweg.native.vectors import EPS


class Bracket(Structure):
    """The latest point b, the one before it a, the far end c, and the last two steps."""

    _fields_ = tuple((name, c_double) for name in "a fa b fb c fc step earlier".split())


bracket_space = zeroed_space(sizeof(Bracket))
_bracket_at = record_at(Bracket)


@helper
def open_bracket(space: int, a: float, fa: float, b: float, fb: float) -> Bracket:
    s = _bracket_at(space)
    s.a, s.fa, s.b, s.fb, s.c, s.fc = a, fa, b, fb, b, fb
    return s


@helper
def narrow(s: Bracket, absolute: float) -> bool:
    """Move b to the next point to evaluate, unless the bracket is as narrow as rounding allows."""
    if (s.fb < 0) == (s.fc < 0):
        s.c, s.fc = s.a, s.fa
        s.step = s.earlier = s.b - s.a
    if abs(s.fc) < abs(s.fb):
        s.a, s.b, s.c = s.b, s.c, s.b
        s.fa, s.fb, s.fc = s.fb, s.fc, s.fb
    least, half = 2 * EPS * abs(s.b) + absolute, (s.c - s.b) / 2
    if abs(half) <= least:
        return False
    step = _interpolated(s) if abs(s.earlier) >= least and abs(s.fb) < abs(s.fa) else math.nan
    is_trusted = 0 <= step / half < 1.5 and abs(step) < abs(s.earlier) / 2
    s.earlier, s.step = (s.step, step) if is_trusted else (half, half)
    s.a, s.fa = s.b, s.fb
    s.b += s.step if abs(s.step) > least else math.copysign(least, half)
    return True


@helper
def _interpolated(s: Bracket) -> float:
    """Return the step to the zero of the secant, or of the inverse parabola through all three."""
    along_a = (s.a - s.b) / (s.fa - s.fb)
    if s.a == s.c:
        return -s.fb * along_a
    along_c = (s.c - s.b) / (s.fc - s.fb)
    return -s.fb * (along_a - s.fa * (along_c - along_a) / (s.fc - s.fa))
