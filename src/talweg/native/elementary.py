"""Vectorised elementary functions: exp, expm1, log, log1p, sin, cos and tanh.

Each does a range reduction and sums a Taylor series, whose coefficients are easy to check. Each
is within 4 ulp of NumPy, and equal to it at special values.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from talweg.native.lanes import DOUBLE, HALF_WORD, Lanes

_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to an integer, which then stands in the low bits of the mantissa."""


def _pieces(digits: str, count: int) -> list[float]:
    """Split a constant into floats, all but the last so short that small multiples are exact."""
    rest, pieces = Fraction(digits), []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(rest)[1] - 32)
        pieces.append(float(rest // unit * unit))
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]


_LN2 = _pieces("0.693147180559945309417232121458176568075500134360", 2)
_HALF_PI = _pieces("1.570796326794896619231321691639751442098584699687552910487472", 4)
LARGEST_REDUCED_ANGLE = 1e6
"""Up to here the count of quarter turns has 20 bits, so its products with the pieces are exact."""


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's rule on even and odd powers apart, which halves the dependency chain."""
    square = x * x
    halves = []
    for terms in (coefficients[0::2], coefficients[1::2]):
        total = x.like(terms[-1])
        for term in terms[-2::-1]:
            total = total.fma(square, term)
        halves.append(total)
    return halves[1].fma(x, halves[0])


def _reduce(x: Lanes, period: list[float]) -> tuple[Lanes, Lanes]:
    """Range reduction: return the integer k and the small r for which x = k * period + r."""
    rounded = x.fma(1 / sum(period), _ROUNDER)
    k = rounded - _ROUNDER
    for piece in period:
        x = k.fma(-piece, x)
    return rounded.bits() - rounded.like(_ROUNDER).bits(), x


def _clamp(x: Lanes, low: float, high: float) -> Lanes:
    x = (x < low).select(low, x)  # NaN fails both tests and stays.
    return (x > high).select(high, x)


def _power_of_two(k: Lanes) -> Lanes:
    return ((k + 1023) << 52).as_float()


def _reduced_expm1(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return k and p for which exp(x) = 2**k * (1 + p)."""
    k, r = _reduce(x, _LN2)
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])
    return k, (r * r).fma(series, r)


def exp(x: Lanes) -> Lanes:
    k, p = _reduced_expm1(_clamp(x, -746.0, 710.0))
    half = k >> 1  # In two factors, 2**k overflows and underflows only when the result does.
    first = _power_of_two(half)
    return p.fma(first, first) * _power_of_two(k - half)


def expm1(x: Lanes) -> Lanes:
    k, p = _reduced_expm1(_clamp(x, -50.0, 710.0))
    half = _power_of_two(k - 1)
    return (abs(x) < 1e-17).select(x, 2.0 * p.fma(half, half - 0.5))


def tanh(x: Lanes) -> Lanes:
    grown = expm1(_clamp(2.0 * abs(x), 0.0, 40.0))
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def log(x: Lanes) -> Lanes:
    subnormal = x < 2.0**-1022
    bits = subnormal.select(x * 2.0**54, x).bits()
    # x = 2**k * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> 52
    f = (bits - (exponent << 52)).as_float() - 1.0
    k = exponent.convert("trunc", HALF_WORD).convert("sitofp", DOUBLE) - subnormal.select(54.0, 0.0)
    # log(1 + f) = 2 atanh(s) = f - s * (f - series), in which the large term f is exact.
    s = f / (f + 2.0)
    series = s * s * polynomial(s * s, [2 / n for n in range(3, 23, 2)])
    result = k.fma(_LN2[0], f + s.fma(series - f, k * _LN2[1]))
    edge = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, edge)


def log1p(x: Lanes) -> Lanes:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u  # The rounding error of u, times the logarithm's derivative.
    result = log(u) + ((u > 0.0) & (u < math.inf)).select(lost, 0.0)
    return x.equals(0.0).select(x, result)


def sin(x: Lanes) -> Lanes:
    return _unless_huge(reduced_sin(x), x, "sin")


def cos(x: Lanes) -> Lanes:
    return _unless_huge(reduced_cos(x), x, "cos")


def reduced_sin(x: Lanes) -> Lanes:
    """For angles up to `LARGEST_REDUCED_ANGLE`."""
    return x.equals(0.0).select(x, _shifted_sine(x, 0))


def reduced_cos(x: Lanes) -> Lanes:
    """For angles up to `LARGEST_REDUCED_ANGLE`."""
    return _shifted_sine(x, 1)


def _unless_huge(result: Lanes, x: Lanes, name: str) -> Lanes:
    """Return the `result`, or for a huge angle that of the C library's function `name`."""
    return result.replaced_rarely(abs(x) > LARGEST_REDUCED_ANGLE, lambda _: x.intrinsic(name))


def _shifted_sine(x: Lanes, quarter_turns: int) -> Lanes:
    """Return sin(x + quarter_turns * pi / 2)."""
    k, r = _reduce(x, _HALF_PI)
    k, z = k + quarter_turns, r * r
    taylor = [(-1) ** (n // 2) / math.factorial(n) for n in range(19)]
    sine = (r * z).fma(polynomial(z, taylor[3::2]), r)
    cosine = z.fma(z.fma(polynomial(z, taylor[4::2]), -0.5), 1.0)
    unsigned = (k & 1).equals(0).select(sine, cosine)
    return (unsigned.bits() ^ ((k & 2) << 62)).as_float()
