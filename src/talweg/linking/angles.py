"""The reduction of huge angles in a linked module, by the method of Payne and Hanek (1983).

A float is m * 2**e, with an integer m. Its fraction of a turn depends only on the bits of 1/(2π)
from place e on, and integer overflow discards the whole turns.
"""

import math
from functools import cache

from talweg.native.elementary import LARGEST_REDUCED_ANGLE
from talweg.native.lanes import DOUBLE, WORD, Lanes

_MANTISSA, _BIAS = 52, 1023
_WORDS = 19
"""One word before the point, 971 bits up to the largest e, and the 128 bits that are used."""


def reduced_angle(x: Lanes) -> Lanes:
    """Return x, or if it is huge an equivalent angle within ±π, to an absolute error of 1e-15."""
    return x.replaced_rarely(abs(x) > LARGEST_REDUCED_ANGLE, _without_whole_turns)


def _without_whole_turns(x: Lanes) -> Lanes:
    bits = abs(x).bits()
    m = (bits & (2**_MANTISSA - 1)) | 2**_MANTISSA
    place = (bits >> _MANTISSA) + (64 - _BIAS - _MANTISSA)
    first, second, third = (_word_at((place >> 6) + k) for k in range(3))
    high, low = _window(first, second, place & 63), _window(second, third, place & 63)
    # The low word is read as signed, which the high one makes up for.
    carry = m.convert("sitofp", DOUBLE) * low.convert("sitofp", DOUBLE) * 2.0**-64
    turns = m * (high - (low >> 63)) + carry.convert("fptosi", WORD)
    # The factor is ±1, or NaN for an infinite x.
    return turns.convert("sitofp", DOUBLE) * (math.tau / 2**64) * (x / abs(x))


def _window(left: Lanes, right: Lanes, shift: Lanes) -> Lanes:
    """Return the 64 bits that begin `shift` bits into two words."""
    return (left << shift) | ((right >> (63 - shift) >> 1) & ((shift.like(1) << shift) - 1))


def _word_at(index: Lanes) -> Lanes:
    found = index.like(0)
    for k, word in enumerate(_inverse_turn()):
        found = index.equals(k).select(index.like(word), found)
    return found


@cache
def _inverse_turn() -> list[int]:
    """Return the words of 1/(2π), by Machin's formula: π/4 = 4 atan(1/5) - atan(1/239)."""
    one = 1 << 64 * (_WORDS + 1)  # Two words beyond the last take up the errors of truncation.

    def arccot(q: int) -> int:
        odd = range(1, math.ceil(math.log(one, q)) + 1, 2)
        return sum((-1) ** (k // 2) * (one // (k * q**k)) for k in odd)

    inverse = (one << 64 * (_WORDS - 1)) // (8 * (4 * arccot(5) - arccot(239)))
    return [inverse >> 64 * k & (2**64 - 1) for k in reversed(range(_WORDS))]
