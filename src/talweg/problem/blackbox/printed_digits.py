"""Recognises the values of a smooth function that were printed to a few decimal digits.

Such values are constant over short distances, as those of a count or an error rate are. Unlike
those, they stay within half a unit of their last digit of a smooth curve.
"""

import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import line_direction
from talweg.problem.bounds import Box, clip

_MOST_DIGITS = 12
"""A float64 has 15 to 17, so one in a thousand is this short by chance."""
_SHORTEST, _LONGEST = 1e-4, 0.5
"""Of the line, relative to the variables. The longest leaves their signs as they are."""
_LEVELS = 100 / math.sqrt(12)
"""The units of the last digit in a change that is a hundred times the rounding error."""
_PLACES, _DEGREE = np.linspace(0, 1, 14)[1:], 4
"""These leave eight degrees of freedom, which tell rounding from the random walk of a count."""


def is_short(value: float) -> bool:
    """Whether a value has so few digits that it may have been printed."""
    return math.isfinite(value) and float(f"{value:.{_MOST_DIGITS}g}") == value


class PrintedDigits:
    """The format of the values seen so far, be it a number of decimals or of significant digits."""

    significant = decimals = 0

    def note(self, *values: float) -> None:
        for value in filter(math.isfinite, values):
            _, digits, exponent = Decimal(repr(float(value))).normalize().as_tuple()
            self.significant = max(self.significant, len(digits))
            self.decimals = max(self.decimals, -int(exponent))

    def unit(self, value: float) -> float:
        """Return the unit of the last digit in values of this size."""
        exponent = math.floor(math.log10(abs(value))) + 1 - self.significant if value else -math.inf
        return 10.0 ** max(exponent, -self.decimals)

    def noise(self, value: float) -> float:
        """Return the standard deviation of the rounding error."""
        return self.unit(value) / math.sqrt(12)


def find_digits(
    values: Callable[[Floats], Floats], x: Floats, f: float, sizes: Floats, box: Box | None
) -> PrintedDigits | None:
    """Return the format, if the values along a line from x are those of a smooth curve, rounded.

    The line is no longer than it takes to cross some tens of levels. Whole numbers count as exact.
    """
    direction, digits, length = line_direction(x, sizes, box), PrintedDigits(), _SHORTEST
    digits.note(f)
    while is_short(f) and is_short(end := values(clip(x + length * direction, box)[None]).item()):
        digits.note(end)
        if (levels := abs(end - f) / digits.unit(max(abs(end), abs(f)))) >= _LEVELS:
            break
        if length == _LONGEST:
            return None
        length = min(length * max(math.sqrt(_LEVELS / max(levels, 1.0)), 2.0), _LONGEST)
    else:
        return None
    line = np.append(values(clip(x + length * _PLACES[:-1, None] * direction, box)), end)
    digits.note(*line)
    if not (digits.decimals and all(map(is_short, line))):
        return None
    residuals = line - f - np.polyval(np.polyfit(_PLACES, line - f, _DEGREE), _PLACES)
    scatter = np.linalg.norm(residuals) / math.sqrt(len(line) - _DEGREE - 1)
    return digits if scatter <= digits.unit(np.abs(line).max()) / 2 else None
