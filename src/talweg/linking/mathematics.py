"""The mathematical functions of a linked module, which has no C library, NumPy or SciPy to call.

Those of `native.elementary` serve as they are. The others stand in for the loops of ufuncs, and are
composed from them, or are series whose coefficients are easy to check. They are accurate to about
ten units in the last place, except where a docstring says otherwise.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from talweg.linking.angles import reduced_angle
from talweg.native.elementary import (
    exp,
    expm1,
    log,
    log1p,
    polynomial,
    reduced_cos,
    reduced_sin,
    tanh,
)
from talweg.native.lanes import Lanes

_HUGE = 2.0**28  # From here on, x² + 1 rounds to x².
_ONE_SIDED = 20.0  # From here on, exp(-x) is lost beside exp(x).
_ERFCX_CENTRE, _ERFCX_DEGREE = 3.75, 24
_STIRLING_FROM = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
"""From `_STIRLING_FROM` on, the next term of Stirling's series is below the rounding."""


def _root(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


def _signed(magnitude: Lanes, sign: Lanes) -> Lanes:
    return magnitude.intrinsic("copysign", sign)


def sin(x: Lanes) -> Lanes:
    return reduced_sin(reduced_angle(x))


def cos(x: Lanes) -> Lanes:
    return reduced_cos(reduced_angle(x))


def power(x: Lanes, y: Lanes) -> Lanes:
    """Return exp(y log |x|), with C's special cases. Its error is that of an ulp or two in y."""
    magnitude, is_fraction = exp(y * log(abs(x))), y.intrinsic("floor").differs(y)
    is_odd = y.intrinsic("floor").equals(y) & (0.5 * y).intrinsic("floor").differs(0.5 * y)
    result = is_odd.select(_signed(magnitude, x), magnitude)
    result = (is_fraction & (x < 0.0) & (x > -math.inf)).select(math.nan, result)
    is_one = y.equals(0.0) | x.equals(1.0) | (x.equals(-1.0) & abs(y).equals(math.inf))
    return is_one.select(1.0, result)


def cbrt(x: Lanes) -> Lanes:
    rough = _signed(exp(log(abs(x)) / 3.0), x)
    refined = rough - (rough - x / (rough * rough)) / 3.0  # By one Newton step.
    return (x.equals(0.0) | abs(x).equals(math.inf)).select(x, refined)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    a, b = abs(x), abs(y)
    large, small = (a > b).select(a, b), (a > b).select(b, a)
    ratio = small / large
    finite = small.equals(0.0).select(large, large * _root(1.0 + ratio * ratio))
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, finite)


def sinh(x: Lanes) -> Lanes:
    is_large = abs(x) > _ONE_SIDED  # There it is a square, which overflows only if the result does.
    grown = expm1(is_large.select(0.5, 1.0) * abs(x))
    square = 0.5 * (grown + 1.0) * (grown + 1.0)
    return _signed(is_large.select(square, 0.5 * (grown + grown / (grown + 1.0))), x)


def cosh(x: Lanes) -> Lanes:
    is_large = abs(x) > _ONE_SIDED
    grown = exp(is_large.select(0.5, 1.0) * abs(x))
    return is_large.select(0.5 * grown * grown, 0.5 * grown + x.like(0.5) / grown)


def arcsinh(x: Lanes) -> Lanes:
    a, is_huge = abs(x), abs(x) > _HUGE
    excess = is_huge.select(a - 1.0, a + a * a / (1.0 + _root(1.0 + a * a)))
    return _signed(log1p(excess) + is_huge.select(math.log(2), 0.0), x)


def arccosh(x: Lanes) -> Lanes:
    t, is_huge = x - 1.0, x > _HUGE
    excess = is_huge.select(t, t + _root(t) * _root(t + 2.0))
    return log1p(excess) + is_huge.select(math.log(2), 0.0)


def arctanh(x: Lanes) -> Lanes:
    return _signed(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """Reduce the angle to within π/8 of zero, where 22 terms of the Taylor series suffice."""
    a, b = abs(y), abs(x)
    is_steep = a > b
    t = is_steep.select(b, a) / is_steep.select(a, b)
    t = a.equals(b).select(a.equals(0.0).select(0.0, 1.0), t)
    is_turned = t > math.tan(math.pi / 8)
    r = is_turned.select((t - 1.0) / (t + 1.0), t)
    angle = r * polynomial(r * r, [(-1) ** k / (2 * k + 1) for k in range(22)])
    angle += is_turned.select(math.pi / 4, 0.0)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return _signed((x.bits() < 0).select(math.pi - angle, angle), y)


def _cosine_from(sine: Lanes) -> Lanes:
    return _root((1.0 - sine) * (1.0 + sine))


@cache
def _erfcx_series() -> list[float]:
    """Return the Chebyshev coefficients of (1 + 2x) erfcx(x), in t = (x - K) / (x + K).

    The map is Shepherd and Laframboise's (1981). The coefficients interpolate SciPy's function.
    """
    from scipy import fft, special

    nodes = 4 * _ERFCX_DEGREE  # More than are needed, so that their rounding errors average out.
    t = np.cos(math.pi * (np.arange(nodes) + 0.5) / nodes)
    x = _ERFCX_CENTRE * (1 + t) / (1 - t)
    first, *others = (fft.dct((1 + 2 * x) * special.erfcx(x)) / nodes)[: _ERFCX_DEGREE + 1].tolist()
    return [first / 2, *others]


def _positive_erfcx(x: Lanes) -> Lanes:
    """Sum the series by Clenshaw's recurrence."""
    t, (first, *others) = 1.0 - x.like(2 * _ERFCX_CENTRE) / (x + _ERFCX_CENTRE), _erfcx_series()
    latest = before = x.like(0.0)
    for coefficient in reversed(others):
        latest, before = (t + t).fma(latest, coefficient - before), latest
    return 0.5 * t.fma(latest, first - before) / (0.5 + x)


def _exp_of_square(x: Lanes, sign: float) -> Lanes:
    """Return exp(±x²), without the rounding of x²: the square of x's first 26 bits is exact."""
    a = (abs(x) > 40.0).select(40.0, abs(x))  # The result has long been 0 or infinite.
    head = (a.bits() & -(1 << 27)).as_float()
    rest = sign * (a - head) * (a + head)
    return exp(sign * head * head) * polynomial(rest, [1 / math.factorial(k) for k in range(4)])


def erfcx(x: Lanes) -> Lanes:
    tail = _positive_erfcx(abs(x))
    return (x < 0.0).select(2.0 * _exp_of_square(x, 1.0) - tail, tail)


def erfc(x: Lanes) -> Lanes:
    tail = _positive_erfcx(abs(x)) * _exp_of_square(x, -1.0)
    return (x < 0.0).select(2.0 - tail, tail)


def erf(x: Lanes) -> Lanes:
    factor = 2 / math.sqrt(math.pi)
    taylor = [factor * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19)]
    return (abs(x) < 1.0).select(x * polynomial(x * x, taylor), _signed(1.0 - erfc(abs(x)), x))


def ndtr(x: Lanes) -> Lanes:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def log_ndtr(x: Lanes) -> Lanes:
    far = log(0.5 * _positive_erfcx(abs(x) * math.sqrt(0.5))) - 0.5 * x * x
    return (x < 0.0).select(far, log1p(-ndtr(-x)))


def _shifted(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return whether x is too small for Stirling's series, a z that is not, and 1/z."""
    is_small = x < float(_STIRLING_FROM)
    z = is_small.select(x + float(_STIRLING_FROM), x)
    return is_small, z, x.like(1.0) / z


def gammaln(x: Lanes) -> Lanes:
    """For positive x. Below 10 its error is absolute, and about 1e-14."""
    is_small, z, inverse = _shifted(x)
    series = polynomial(inverse * inverse, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])
    stirling = (z - 0.5) * (log(z) - 1.0) + (inverse * series + (math.log(2 * math.pi) - 1) / 2)
    rising = x
    for k in range(1, _STIRLING_FROM):
        rising *= x + float(k)
    return stirling - log(is_small.select(rising, 1.0))


def psi(x: Lanes) -> Lanes:
    """For positive x. Near its zero the error is absolute, and about 1e-15."""
    is_small, z, inverse = _shifted(x)
    series = polynomial(inverse * inverse, [b / k for k, b in _BERNOULLI.items()])
    steps = x.like(0.0)
    for k in reversed(range(_STIRLING_FROM)):
        steps += x.like(1.0) / (x + float(k))
    return log(z) - inverse * (0.5 + inverse * series) - is_small.select(steps, 0.0)


FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, sin, cos, tanh, power, cbrt, hypot)},
    **{f.__name__: f for f in (sinh, cosh, arcsinh, arccosh, arctanh, arctan2)},
    **{f.__name__: f for f in (erf, erfc, erfcx, ndtr, log_ndtr, gammaln, psi)},
    "sqrt": _root,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "tan": lambda x: sin(x) / cos(x),
    "arctan": lambda x: arctan2(x, x.like(1.0)),
    "arcsin": lambda x: arctan2(x, _cosine_from(x)),
    "arccos": lambda x: arctan2(_cosine_from(x), x),
}
"""By the names of their ufuncs."""

C_NAMES = {
    "pow": "power",
    "atan": "arctan",
    "atan2": "arctan2",
    "asinh": "arcsinh",
    "_hypot": "hypot",  # On Windows.
}
"""Those that kernels know by another name."""

BEYOND_RANGE: dict[str, Callable[[Lanes], Lanes]] = dict.fromkeys(
    ("gammaln", "psi"), lambda x: x <= 0.0
)
"""Where a function does not hold. A program declines to answer there, as when a guard fails."""
